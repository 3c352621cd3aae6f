"""Writes the lossy WebP fixtures, and beside each a PNG of what Pillow decodes it to."""

import numpy as np
from PIL import Image

for name, shape in {"odd": (11, 13, 3), "even": (10, 18, 3), "alpha": (9, 12, 4)}.items():
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    pixels[:4, :4], pixels[-4:, -4:, :3] = 255, 0
    Image.fromarray(pixels).save(f"{name}.webp", quality=90)
    Image.open(f"{name}.webp").save(f"{name}.png")
