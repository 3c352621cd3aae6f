// Computes each element of operand 0 from the elements of the others at the same index.
// STEPS leaves the result in y.

struct Params {
  unsigned count;
  Indexer<RANK, OPERANDS> indexer;
  unsigned constants[4];
  Func f[FUNCS];
};

template <typename T> __device__ inline T quotient(const Operands& o, T a, T b) {
  if (b == 0) o.fail(0);
  return b == 0 ? 0 : T(-1) < 0 && b == T(-1) ? T(0 - (u64)a) : a / b;
}

// It has the sign of the dividend if truncated, and else of the divisor.
template <typename T> __device__ inline T modulo(const Operands& o, T a, T b, bool truncated) {
  T rest = a - quotient(o, a, b) * b;
  return !truncated && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

__device__ inline bool checked(const Operands& o, float x) {
  if (!(fabsf(x) < INF)) o.fail(__float_as_int(x));
  return true;
}

// The CPU's dropout, to the bit: SplitMix64 of the key, a salt and the index.
__device__ inline u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

__device__ inline float dropped(const Params& p, float x, u64 key, u64 index) {
  const u64 golden = 0x9e3779b97f4a7c15ull, salt = p.constants[0] | (u64)p.constants[1] << 32;
  key = mix(mix(key + golden) + salt * golden);
  return x * (mix(key + index * golden) >> 32 < p.constants[2] ? 0 : __int_as_float(p.constants[3]));
}

KERNEL {
  u64 i = threadNumber();
  if (i >= p.count) return;
  int at[OPERANDS] = {};
  p.indexer.add(i, at);
  STEPS
  o.get<RESULT>(0)[at[0]] = y;
}
