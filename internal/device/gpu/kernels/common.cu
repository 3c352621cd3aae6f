// The prelude of every kernel. The macros that select the kernel's variant are defined before it.
// A kernel's Params are 32-bit words, in the order in which its rule lists them.

typedef long long i64;
typedef unsigned long long u64;

struct Operands {
  void* at[16];
  template <typename T> __device__ T* get(int i) const { return (T*)at[i]; }
  __device__ float* floats(int i) const { return (float*)at[i]; }

  // The last operand of a kernel that can fail is its error flag.
  __device__ void fail(i64 value) const {
    get<i64>(15)[1] = value;
    get<i64>(15)[0] = 1;
  }
};

#define KERNEL                                                                     \
  static_assert(sizeof(Params) == 4 * WORDS, "the rule lists other parameters"); \
  extern "C" __global__ void run(const __grid_constant__ Operands o, const __grid_constant__ Params p)

#define INF __int_as_float(0x7f800000)

__device__ inline u64 threadNumber() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

// An Indexer turns a row-major index into an offset for each of N operands.
template <int Rank, int N> struct Indexer {
  unsigned size[Rank];
  int stride[N][Rank];

  __device__ void add(unsigned index, int (&at)[N]) const {
#pragma unroll
    for (int axis = Rank - 1; axis >= 0; axis--) {
      unsigned rest = axis > 0 ? index / size[axis] : 0;
      int position = index - rest * size[axis];
#pragma unroll
      for (int k = 0; k < N; k++) at[k] += position * stride[k][axis];
      index = rest;
    }
  }
};

// These propagate NaN.
template <typename T> __device__ inline T larger(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> __device__ inline T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <typename T> __device__ inline T plus(T a, T b) { return a + b; }
template <typename T> __device__ inline T times(T a, T b) { return a * b; }

// Gives each lane of a warp the combination of all their values.
template <float (*Combine)(float, float)> __device__ inline float acrossWarp(float x) {
  for (int distance = 16; distance > 0; distance /= 2) x = Combine(x, __shfl_xor_sync(0xffffffff, x, distance));
  return x;
}

// Returns an index as a position along an axis, or fails and returns -1.
__device__ inline int position(const Operands& o, i64 index, int size, bool fromStart) {
  if (index >= size || index < (fromStart ? 0 : -size)) {
    o.fail(index);
    return -1;
  }
  return index < 0 ? index + size : index;
}

// The functions of op.Func.
struct Func {
  float alpha, beta, low, high, shift;

  __device__ float Abs(float x) const { return fabsf(x); }
  __device__ float Square(float x) const { return x * x; }
  __device__ float Sqrt(float x) const { return sqrtf(x); }
  __device__ float Exp(float x) const { return expf(x); }
  __device__ float Sigmoid(float x) const { return 1 / (1 + expf(-x)); }
  __device__ float Expm1(float x) const { return expm1f(x); }
  __device__ float Tanh(float x) const { return tanhf(x); }
  __device__ float Erf(float x) const { return erff(x); }
  __device__ float Gelu(float x) const { return 0.5f * x * erfcf(-0.70710678f * x); }
  __device__ float GeluTanh(float x) const { return x * Sigmoid(1.59576912f * (x + 0.044715f * x * x * x)); }
  __device__ float Affine(float x) const { return alpha * x + beta; }
  __device__ float Clamp(float x) const { return smaller(larger(x, low), high); }
  __device__ float Ramp(float x) const { return Clamp(Affine(x)); }
  __device__ float Gate(float x) const { return x * Ramp(x) + shift; }
  __device__ float Leaky(float x) const { return x < 0 ? alpha * x : x; }
  __device__ float Swish(float x) const { return x * Sigmoid(alpha * x); }
};
