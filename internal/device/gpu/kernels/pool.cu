// Pools an image into one whose channels are last. Operands: result, image.
// With GRADIENT they are: the image's gradient, image, the result's gradient, result.

struct Params {
  unsigned count, channels;
  int countsPadding;
  Window w;
  Image image, gradient, result;
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  const unsigned i = thread, c = i % p.channels;
  const float* image = o.floats(1);
#if GRADIENT
  const Pixel pixel = p.w.input(i / p.channels);
  float sum = 0;
  p.w.each<true>(pixel, [&](Pixel to, int tap) {
    float grad = o.floats(2)[p.gradient.at(to, c)];
    if (!LARGEST) {
      sum += grad / p.w.counted(to, p.countsPadding);
      return;
    }
    float top = o.floats(3)[p.result.at(to, c)];
    bool wins = image[p.image.at(pixel, c)] == top;
    if (wins) p.w.each<false>(to, [&](Pixel from, int other) { wins = wins && (other >= tap || image[p.image.at(from, c)] != top); }); // the first of equal maxima wins
    if (wins) sum += grad;
  });
  o.floats(0)[i] = sum;
#else
  const Pixel pixel = p.w.output(i / p.channels);
  float x = LARGEST ? -INF : 0;
  p.w.each<false>(pixel, [&](Pixel from, int) { x = LARGEST ? larger(x, image[p.image.at(from, c)]) : x + image[p.image.at(from, c)]; });
  o.floats(0)[i] = LARGEST ? x : x / p.w.counted(pixel, p.countsPadding);
#endif
}
