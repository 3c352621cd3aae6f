// Reduces TERM, an expression of the inputs, over some axes with the function COMBINE. Each result
// is split into parts, and LANES threads compute each part. Operand 0 receives one row of results
// per part. There are no atomics, so the order of summation is fixed.

struct Params {
  unsigned results, count, parts, each;
  float start, scale;
  Indexer<KEPT, OPERANDS> kept;
  Indexer<COMBINED, OPERANDS> combined;
};

#define X(k) o.floats(1 + k)[at[k]]

KERNEL {
  u64 task = threadNumber() / LANES;
  if (task >= (u64)p.results * p.parts) return;
  unsigned lane = threadIdx.x % LANES, part = (unsigned)task / p.results, end = smaller(p.count, (part + 1) * p.each);
  int base[OPERANDS] = {};
  p.kept.add((unsigned)task % p.results, base);
  float sum = p.start;
  for (unsigned j = part * p.each + lane; j < end; j += LANES) {
    int at[OPERANDS];
    for (int k = 0; k < OPERANDS; k++) at[k] = base[k];
    p.combined.add(j, at);
    sum = COMBINE<float>(sum, TERM);
  }
  if (LANES > 1) sum = acrossWarp<COMBINE<float>>(sum);
  if (lane == 0) o.floats(0)[task] = sum * p.scale;
}
