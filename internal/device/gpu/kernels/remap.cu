// Copies elements through a table of offsets for each axis, where -1 means the filler.
// Operands: result, input, the tables one after another, filler or null.

struct Params {
  unsigned count, size[RANK];
};

KERNEL {
  u64 i = threadNumber();
  if (i >= p.count) return;
  const int* table = o.get<int>(2);
  unsigned rest = i;
  int from = 0;
  bool inside = true;
  for (int axis = 0; axis < RANK; axis++) { // the innermost first
    int offset = table[rest % p.size[axis]];
    inside = inside && offset >= 0;
    from += offset;
    rest /= p.size[axis];
    table += p.size[axis];
  }
  o.get<BITS>(0)[i] = inside ? o.get<BITS>(1)[from] : o.at[3] ? *o.get<BITS>(3) : 0;
}
