// Each element of the result has an offset in the data, and a tuple of indices that adds to it.
// Operands: result, data, indices.

struct Params {
  unsigned count;
  Indexer<RANK, 2> indexer;
  int size[DEPTH], stride[DEPTH], fromStart;
};

KERNEL {
  u64 i = threadNumber();
  if (i >= p.count) return;
  int at[2] = {};
  p.indexer.add(i, at);
  for (int k = 0; k < DEPTH; k++) {
    int along = position(o, o.get<INDEX>(2)[at[1] + k], p.size[k], p.fromStart);
    if (along < 0) return;
    at[0] += along * p.stride[k];
  }
  o.get<BITS>(0)[i] = o.get<BITS>(1)[at[0]];
}
