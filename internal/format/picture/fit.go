package picture

import (
	"image"
	"image/color"

	"golang.org/x/image/draw"
)

// Fit says how a picture becomes an array.
type Fit struct {
	// Channels is 1 for grey, or 3 for red, green and blue.
	Channels int
	Size     image.Point
	// Crop keeps the picture's proportions by cropping its sides. Without it the picture is stretched.
	Crop bool
}

// Bytes estimates the memory that Each takes for a picture.
func (f Fit) Bytes(h *Header) int64 {
	to, from := h.orientation.swapped(f.Size), h.orientation.swapped(h.Size)
	scaled := 4 * int64(to.X) * int64(to.Y)
	if h.Deep {
		scaled *= 2
	}
	if to == from {
		return scaled
	}
	return scaled + 32*int64(to.X)*int64(from.Y) // the scaler keeps each row in double precision
}

// White is the largest value that Each gives.
const White = 0xffff

// Each resizes a picture, puts white behind its transparent parts, and passes each channel of each pixel to a callback.
// A picture of 8 bits gives multiples of 257, so the high byte of each is its 8-bit value.
func (f Fit) Each(picture image.Image, give func(channel, pixel int, value uint16)) {
	source, is := picture.(uprightImage)
	if !is {
		source.Image = picture
	}
	size, part := source.swapped(f.Size), source.Image.Bounds()
	if f.Crop {
		kept := image.Pt(min(part.Dx(), max(part.Dy()*size.X/size.Y, 1)), min(part.Dy(), max(part.Dx()*size.Y/size.X, 1)))
		part = image.Rectangle{Max: kept}.Add(part.Min.Add(part.Size().Sub(kept).Div(2)))
	}
	var scaled draw.RGBA64Image
	deep := isDeep(picture.ColorModel())
	if deep {
		scaled = image.NewRGBA64(image.Rectangle{Max: size})
	} else {
		scaled = image.NewRGBA(image.Rectangle{Max: size})
	}
	draw.Draw(scaled, scaled.Bounds(), image.White, image.Point{}, draw.Src)
	if part.Size() == size {
		draw.Draw(scaled, scaled.Bounds(), source.Image, part.Min, draw.Over)
	} else {
		draw.BiLinear.Scale(scaled, scaled.Bounds(), source.Image, part, draw.Over, nil)
	}
	for i := range size.X * size.Y {
		at := source.stored(image.Pt(i%f.Size.X, i/f.Size.X), size)
		if c := scaled.RGBA64At(at.X, at.Y); f.Channels == 1 {
			give(0, i, luma(c, deep))
		} else {
			give(0, i, c.R)
			give(1, i, c.G)
			give(2, i, c.B)
		}
	}
}

// luma returns a colour's grey by the weights of BT.601, rounded to the picture's own depth.
func luma(c color.RGBA64, deep bool) uint16 {
	if deep {
		return uint16((19595*uint32(c.R) + 38470*uint32(c.G) + 7471*uint32(c.B) + 1<<15) >> 16)
	}
	y, _, _ := color.RGBToYCbCr(uint8(c.R>>8), uint8(c.G>>8), uint8(c.B>>8))
	return 257 * uint16(y)
}
