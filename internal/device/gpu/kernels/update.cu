// A step of gradient descent, in place. Operands: parameter, gradient, the chains' first and
// next positions or null, numbers, scale or null, momentum or null, mean square or null.
// With no numbers it only adds up the chained rows of the gradient, into the parameter.

struct Params {
  unsigned count, columns;
  int nesterov, late;
};

// As op.Rate and the constants after it.
struct Numbers {
  float rate, keep, penalty, clipValue, clipNorm, momentum, fresh, smoothing, freshSquare, floor, correction;
};

KERNEL {
  u64 thread = threadNumber();
  if (thread >= p.count) return;
  const unsigned i = thread;
  float *parameter = o.floats(0), *momentum = o.floats(6), *square = o.floats(7), g = 0;
  if (o.at[2]) {
    for (int j = o.get<int>(2)[i / p.columns]; j >= 0; j = o.get<int>(3)[j]) g += o.floats(1)[j * p.columns + i % p.columns];
  } else {
    g = o.floats(1)[i];
  }
  if (!o.at[4]) {
    parameter[i] = g;
    return;
  }
  const Numbers& n = *o.get<Numbers>(4);
  g = smaller(larger(o.at[5] ? g * *o.floats(5) : g, -n.clipValue), n.clipValue);
  if (n.penalty != 0) g += n.penalty * parameter[i];
  float root = 1;
  if (square) root = sqrtf(square[i] = n.smoothing * square[i] + n.freshSquare * (g * g)) * n.correction + n.floor;
  if (p.late) g /= root;
  if (momentum) {
    momentum[i] = n.momentum * momentum[i] + n.fresh * g;
    g = p.nesterov ? g + n.momentum * momentum[i] : momentum[i];
  }
  parameter[i] = n.keep * parameter[i] - n.rate * (p.late ? g : g / root);
}
