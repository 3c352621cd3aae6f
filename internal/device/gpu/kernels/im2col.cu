// Writes the window of each output pixel as a row, ordered like a filter: by channel, then by tap.
// Operands: the rows, the image.

struct Params {
  unsigned count, firstPixel, channels;
  Window w;
  Image image;
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  unsigned i = thread, tap = i % p.w.taps(), channel = i / p.w.taps() % p.channels;
  Pixel to = p.w.output(p.firstPixel + i / p.w.taps() / p.channels);
  unsigned line = tap / p.w.x.kernel;
  Pixel from = {to.n, p.w.z.source(to.z, line / p.w.y.kernel), p.w.y.source(to.y, line % p.w.y.kernel), p.w.x.source(to.x, tap % p.w.x.kernel)};
  o.floats(0)[i] = p.w.z.has(from.z) && p.w.y.has(from.y) && p.w.x.has(from.x) ? o.floats(1)[p.image.at(from, channel)] : 0;
}
