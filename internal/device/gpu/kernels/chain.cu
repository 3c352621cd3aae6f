// Builds a linked list of the indices that name each row, so that they are summed in a fixed order.
// Operands: the first position of each row (all -1 so far), the next of each position, the list.

struct Params {
  int count, rows, fromStart;
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  const INDEX* list = o.get<INDEX>(2);
  const int i = thread, row = position(o, list[i], p.rows, p.fromStart);
  auto same = [&](int j) { return list[j] == row || list[j] == row - p.rows; };
  int before = i - 1, after = i + 1;
  while (before >= 0 && !same(before)) before--;
  while (after < p.count && !same(after)) after++;
  o.get<int>(1)[i] = after < p.count ? after : -1;
  if (before < 0 && row >= 0) o.get<int>(0)[row] = i;
}
