// The backward pass of softmax, in place, with one warp per line. The gradient is also scaled.
// Operands: the gradient, the result.

struct Params {
  unsigned lines, length;
  float scale;
};

KERNEL {
  u64 line = threadNumber() / 32;
  if (line >= p.lines) return;
  float *grad = o.floats(0) + line * p.length, *weight = o.floats(1) + line * p.length, sum = 0;
  for (unsigned j = threadIdx.x % 32; j < p.length; j += 32) sum += grad[j] * weight[j];
  sum = acrossWarp<plus<float>>(sum);
  for (unsigned j = threadIdx.x % 32; j < p.length; j += 32) grad[j] = (grad[j] - sum) * weight[j] * p.scale;
}
