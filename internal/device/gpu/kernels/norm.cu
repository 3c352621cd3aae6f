// A warp normalises a line. Operands: result, input, gain, offset or null.
// With GRADIENT they are: the input's gradient, input, gain, the result's gradient, and a
// mean and an inverse deviation for each line, which it writes.

struct Params {
  unsigned lines, length;
  int centre;
  float epsilon;
};

template <typename Term> __device__ inline float mean(unsigned length, Term term) {
  float sum = 0;
  for (unsigned j = threadIdx.x % 32; j < length; j += 32) sum += term(j);
  return acrossWarp<plus<float>>(sum) / length;
}

KERNEL {
  u64 line = threadNumber() / 32;
  if (line >= p.lines) return;
  float *out = o.floats(0) + line * p.length, *x = o.floats(1) + line * p.length, *gain = o.floats(2);
  float average = p.centre ? mean(p.length, [&](unsigned j) { return x[j]; }) : 0;
  float inverse = 1 / sqrtf(mean(p.length, [&](unsigned j) { return (x[j] - average) * (x[j] - average); }) + p.epsilon);
  auto normal = [&](unsigned j) { return (x[j] - average) * inverse; };
#if GRADIENT
  auto grad = [&](unsigned j) { return o.floats(3)[line * p.length + j] * gain[j]; };
  float meanGrad = p.centre ? mean(p.length, grad) : 0, meanProduct = mean(p.length, [&](unsigned j) { return grad(j) * normal(j); });
  for (unsigned j = threadIdx.x % 32; j < p.length; j += 32) out[j] = (grad(j) - meanGrad - normal(j) * meanProduct) * inverse;
  if (threadIdx.x % 32 == 0) {
    o.floats(4)[2 * line] = average;
    o.floats(4)[2 * line + 1] = inverse;
  }
#else
  for (unsigned j = threadIdx.x % 32; j < p.length; j += 32) out[j] = normal(j) * gain[j] + (o.at[3] ? o.floats(3)[j] : 0);
#endif
}
