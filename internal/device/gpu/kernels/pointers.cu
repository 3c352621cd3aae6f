// Lists the addresses of some matrices of operands 1 to 3 in operand 0, for cuBLAS.
// An operand whose step is not 0 holds only these matrices, step elements apart.

struct Params {
  unsigned count, first;
  int step[3];
  Indexer<RANK, 3> batch;
};

KERNEL {
  u64 i = threadNumber();
  if (i >= p.count) return;
  int at[3] = {};
  p.batch.add(p.first + i, at);
  for (int k = 0; k < 3; k++) o.get<float*>(0)[k * p.count + i] = o.floats(1 + k) + at[k] + i * p.step[k];
}
