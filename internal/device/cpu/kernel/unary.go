package kernel

import "math"

// UnaryOp names a function of one float.
type UnaryOp int

// The unary functions. Products and windows apply the first three in registers.
const (
	Identity UnaryOp = iota
	Clamp            // x within Low and High
	Gate             // x*clamp(Alpha*x + Beta) + Shift
	Affine           // Alpha*x + Beta
	Ramp             // clamp(Alpha*x + Beta)
	Leaky            // x, or Alpha*x below zero
	Abs
	Square
	Sqrt
	Exp
	Expm1
	Sigmoid
	Swish // x*sigmoid(Alpha*x)
	Tanh
	Erf
	Gelu
	GeluTanh
	unaryOps
)

// Func is a unary function with its parameters. All of them pass NaN on.
type Func struct {
	Op                            UnaryOp
	Alpha, Beta, Low, High, Shift float32
}

// InRegisters reports whether products and windows apply f before they store.
func (f *Func) InRegisters() bool { return f.Op <= Gate }

// Map sets dst to f of src. They may be the same memory.
func (isa *ISA) Map(f *Func, dst, src Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	dst.check(rows, cols)
	src.check(rows, cols)
	if isa.table != nil {
		call(isa.table.unary[f.Op], &rowArgs{dst: dst, a: src, rows: rows, cols: cols, f: *f})
		return
	}
	for r := range rows {
		out := dst.row(r, cols)
		for i, x := range src.row(r, cols) {
			out[i] = f.of(x)
		}
	}
}

// Copy copies a matrix.
func (isa *ISA) Copy(dst, src Matrix, rows, cols int) {
	if isa.table != nil {
		isa.Map(&Func{}, dst, src, rows, cols)
		return
	}
	for r := 0; r < rows && cols > 0; r++ {
		copy(dst.row(r, cols), src.row(r, cols))
	}
}

func (f *Func) clamp(x float32) float32 {
	if x < f.Low {
		x = f.Low
	}
	if x > f.High {
		x = f.High
	}
	return x
}

func (f *Func) of(x float32) float32 {
	switch f.Op {
	case Identity:
		return x
	case Clamp:
		return f.clamp(x)
	case Gate:
		return x*f.clamp(f.Alpha*x+f.Beta) + f.Shift
	}
	return float32(f.Exact(float64(x)))
}

// Exact returns f(x) in double precision.
func (f *Func) Exact(x float64) float64 {
	line := float64(f.Alpha)*x + float64(f.Beta)
	clamp := func(x float64) float64 { return min(max(x, float64(f.Low)), float64(f.High)) }
	switch f.Op {
	case Clamp:
		return clamp(x)
	case Gate:
		return x*clamp(line) + float64(f.Shift)
	case Affine:
		return line
	case Ramp:
		return clamp(line)
	case Leaky:
		return max(x, 0) + float64(f.Alpha)*min(x, 0)
	case Abs:
		return math.Abs(x)
	case Square:
		return x * x
	case Sqrt:
		return math.Sqrt(x)
	case Exp:
		return math.Exp(x)
	case Expm1:
		return math.Expm1(x)
	case Sigmoid:
		return 1 / (1 + math.Exp(-x))
	case Swish:
		return x / (1 + math.Exp(-float64(f.Alpha)*x))
	case Tanh:
		return math.Tanh(x)
	case Erf:
		return math.Erf(x)
	case Gelu:
		return x / 2 * math.Erfc(-x/math.Sqrt2)
	case GeluTanh:
		return x / (1 + math.Exp(-2*math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	}
	return x
}
