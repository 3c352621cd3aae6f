// A convolution with a thread for each element of its result, whose channels are last.
// Operands: result, image, filters, bias or null, residual or null.
//
// TRANSPOSED selects a transposed convolution. With COL2IM, cuBLAS has already done the
// multiplications: the image has one channel per result channel and tap, and this kernel sums them.

struct Params {
  unsigned count, channels, groupInputs, groupOutputs; // the last two count the channels of one group
  Window w;
  Image image;
  Func f[FUNCS];
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  const unsigned i = thread, channel = i % p.channels, first = channel / p.groupOutputs * p.groupInputs, taps = p.w.taps();
  const float *image = o.floats(1), *filters = o.floats(2);
  float x = 0;
  p.w.each<TRANSPOSED>(TRANSPOSED ? p.w.input(i / p.channels) : p.w.output(i / p.channels), [&](Pixel from, int tap) {
    if (COL2IM) x += image[p.image.at(from, channel * taps + tap)];
    for (unsigned k = 0; k < p.groupInputs && !COL2IM; k++) {
      unsigned filter = TRANSPOSED ? (first + k) * p.groupOutputs + channel % p.groupOutputs : channel * p.groupInputs + k;
      x += image[p.image.at(from, first + k)] * filters[filter * taps + tap];
    }
  });
  if (o.at[3]) x += o.floats(3)[channel];
  if (o.at[4]) x += o.floats(4)[i];
  o.floats(0)[i] = THEN;
}
