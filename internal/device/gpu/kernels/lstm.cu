// Advances each sequence by a step. Operands: this step's results, the sums of the gates (input,
// output, forget, candidate), hidden state, cell state, and biases, lengths and peepholes or null.

struct Params {
  unsigned count, size;
  int step, steps, resultStride, inputForgets;
  float clip;
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  const unsigned i = thread, sequence = i / p.size, j = i % p.size;
  const int length = o.at[5] ? o.get<int>(5)[sequence] : p.steps;
  if (length < 0 || length > p.steps) o.fail(length);
  float &result = o.floats(0)[sequence * p.resultStride + j], &cell = o.floats(3)[i];
  if (p.step >= length) {
    result = 0;
    return;
  }
  auto gate = [&](int k) {
    float x = o.floats(1)[(4 * sequence + k) * p.size + j];
    if (o.at[4]) x += o.floats(4)[k * p.size + j] + o.floats(4)[(4 + k) * p.size + j];
    if (o.at[6] && k < 3) x += o.floats(6)[k * p.size + j] * cell;
    x = smaller(larger(x, -p.clip), p.clip);
    return k < 3 ? 1 / (1 + expf(-x)) : tanhf(x);
  };
  const float in = gate(0);
  cell = (p.inputForgets ? 1 - in : gate(2)) * cell + in * gate(3);
  result = o.floats(2)[i] = gate(1) * tanhf(cell);
}
