// What the kernels of sliding windows share. Every image has three spatial axes.

struct Span {
  int in, out, kernel, stride, dilation, before, after;

  __device__ int source(int output, int tap) const { return output * stride - before + tap * dilation; }
  __device__ bool has(int at) const { return at >= 0 && at < in; }

  // Returns how many taps of an output's window an average counts.
  __device__ int counted(int output, bool padding) const {
    int count = 0;
    for (int tap = 0; tap < kernel; tap++) count += padding ? source(output, tap) < in + after : has(source(output, tap));
    return count;
  }

  // Returns the output position that reads this input through this tap, or -1 if there is none.
  __device__ int reader(int input, int tap) const {
    int at = input + before - tap * dilation;
    return at >= 0 && at % stride == 0 && at / stride < out ? at / stride : -1;
  }
};

struct Pixel {
  int n, z, y, x;
};

// The strides of an image.
struct Image {
  int n, channel, z, y, x;

  __device__ int at(Pixel p, int c) const { return p.n * n + c * channel + p.z * z + p.y * y + p.x * x; }
};

struct Window {
  Span z, y, x;

  __device__ int taps() const { return z.kernel * y.kernel * x.kernel; }
  __device__ Pixel output(unsigned i) const { return {int(i / x.out / y.out / z.out), int(i / x.out / y.out % z.out), int(i / x.out % y.out), int(i % x.out)}; }
  __device__ Pixel input(unsigned i) const { return {int(i / x.in / y.in / z.in), int(i / x.in / y.in % z.in), int(i / x.in % y.in), int(i % x.in)}; }
  __device__ int counted(Pixel p, bool padding) const { return z.counted(p.z, padding) * y.counted(p.y, padding) * x.counted(p.x, padding); }

  // Visits the inputs in the window of output p. With Backwards, visits the outputs that read input p.
  template <bool Backwards, typename Visit> __device__ void each(Pixel p, Visit visit) const {
    auto other = [](const Span& s, int at, int tap) { return Backwards ? s.reader(at, tap) : s.has(s.source(at, tap)) ? s.source(at, tap) : -1; };
    for (int i = 0; i < z.kernel; i++) {
      int oz = other(z, p.z, i);
      for (int j = 0; j < y.kernel && oz >= 0; j++) {
        int oy = other(y, p.y, j);
        for (int k = 0; k < x.kernel && oy >= 0; k++) {
          int ox = other(x, p.x, k);
          if (ox >= 0) visit(Pixel{p.n, oz, oy, ox}, (i * y.kernel + j) * x.kernel + k);
        }
      }
    }
  }
};
