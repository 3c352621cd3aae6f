// COMBINEs a TERM of operands 1 on over some axes. LANES threads share each part of each
// result, and operand 0 gets a row of results for each part. The order is fixed, with no atomics.

struct Params {
  unsigned results, count, parts, each;
  float start, scale;
  Walk<KEPT, OPERANDS> kept;
  Walk<COMBINED, OPERANDS> combined;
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
