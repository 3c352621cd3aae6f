// A warp takes the softmax of a line. Operands: result, input (which may be the result), mask or null.
// The mask's lines go by head, from firstHead on, and by query.

struct Params {
  unsigned lines, length, queries, firstHead;
  int zeroesNaN, maskRow, maskColumn;
  Indexer<RANK, 1> heads;
};

KERNEL {
  u64 line = threadNumber() / 32;
  if (line >= p.lines) return;
  float *out = o.floats(0) + line * p.length, *in = o.floats(1) + line * p.length, *mask = o.floats(2);
  int at[1] = {(int)((unsigned)line % p.queries) * p.maskRow};
  p.heads.add(p.firstHead + (unsigned)line / p.queries, at);
  const unsigned lane = threadIdx.x % 32;

  float top = -INF, sum = 0;
  for (unsigned j = lane; j < p.length; j += 32) top = larger(top, out[j] = in[j] + (mask ? mask[at[0] + j * p.maskColumn] : 0));
  top = acrossWarp<larger<float>>(top);
  for (unsigned j = lane; j < p.length; j += 32) sum += out[j] = expf(out[j] - top);
  sum = acrossWarp<plus<float>>(sum);
  for (unsigned j = lane; j < p.length; j += 32) out[j] = p.zeroesNaN && sum != sum ? 0 : out[j] / sum;
}
