// A warp turns a line of the gradient of a softmax's result into that of its scaled input.
// Operands: the gradient, the result.

struct Params {
  unsigned lines, length;
  float scale;
};

KERNEL {
  u64 line = threadNumber() / 32;
  if (line >= p.lines) return;
  float *slope = o.floats(0) + line * p.length, *weight = o.floats(1) + line * p.length, sum = 0;
  for (unsigned j = threadIdx.x % 32; j < p.length; j += 32) sum += slope[j] * weight[j];
  sum = acrossWarp<plus<float>>(sum);
  for (unsigned j = threadIdx.x % 32; j < p.length; j += 32) slope[j] = (slope[j] - sum) * weight[j] * p.scale;
}
