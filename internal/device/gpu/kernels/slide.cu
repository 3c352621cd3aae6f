// A convolution with a thread for each element of its result, whose channels are last.
// Operands: result, image, filters, bias or null, residual or null.
//
// BACKWARDS makes it a transposed one. FOLDED means that its products are made already, and
// that the image has a channel for each of the result's channels and taps.

struct Params {
  unsigned count, channels, takes, gives; // the last two of a group
  Window w;
  Image image;
  Func f[FUNCS];
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  const unsigned i = thread, channel = i % p.channels, first = channel / p.gives * p.takes, taps = p.w.taps();
  const float *image = o.floats(1), *filters = o.floats(2);
  float x = 0;
  p.w.each<BACKWARDS>(BACKWARDS ? p.w.input(i / p.channels) : p.w.output(i / p.channels), [&](Pixel from, int tap) {
    if (FOLDED) x += image[p.image.at(from, channel * taps + tap)];
    for (unsigned k = 0; k < p.takes && !FOLDED; k++) {
      unsigned filter = BACKWARDS ? (first + k) * p.gives + channel % p.gives : channel * p.takes + k;
      x += image[p.image.at(from, first + k)] * filters[filter * taps + tap];
    }
  });
  if (o.at[3]) x += o.floats(3)[channel];
  if (o.at[4]) x += o.floats(4)[i];
  o.floats(0)[i] = THEN;
}
