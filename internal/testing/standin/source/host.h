// Lets a kernel's source compile for the host. The threads of a warp take turns between shuffles.

#define __device__
#define __global__
#define __grid_constant__

#define MATH(name) static inline float name(float x) { return __builtin_##name(x); }
MATH(fabsf) MATH(sqrtf) MATH(expf) MATH(expm1f) MATH(logf) MATH(log1pf) MATH(tanhf) MATH(erff) MATH(erfcf) MATH(sinf) MATH(cosf) MATH(floorf) MATH(ceilf) MATH(rintf)
static inline float powf(float x, float y) { return __builtin_powf(x, y); }
static inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
static inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }

struct Index {
  unsigned x;
};

// The driver sets this before it lets a thread run.
struct Thread {
  Index block, size, own;
  float (*shuffle)(float value, int distance);
};

extern "C" {
Thread standinThread;
}

#define blockIdx standinThread.block
#define blockDim standinThread.size
#define threadIdx standinThread.own

static inline float __shfl_xor_sync(unsigned, float x, int distance) { return standinThread.shuffle(x, distance); }

#define STANDIN_EXPORTS                                                                                   \
  extern "C" const unsigned standinSizes[2] = {sizeof(Operands), sizeof(Params)};                        \
  extern "C" void standinRun(const void* o, const void* p) { run(*(const Operands*)o, *(const Params*)p); }
