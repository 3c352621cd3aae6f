package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

// A gateFunc is an activation of a recurrent cell, together with the clipping of its argument.
type gateFunc struct {
	clip   float32      // 0 if the argument is not clipped
	vector *kernel.Func // nil if there is no kernel for the function
	value  func(x float64) float64
	// slope is the derivative at x, where the value is y. It is nil for sigmoid and tanh, whose slopes are vectorised.
	slope func(x, y float64) float64
}

// oneMinus computes 1 - x.
var oneMinus = kernel.Func{Op: kernel.Affine, Alpha: -1, Beta: 1}

func choose(condition bool, ifTrue, ifFalse float64) float64 {
	if condition {
		return ifTrue
	}
	return ifFalse
}

func newGateFunc(a op.Activation, clip float32) gateFunc {
	f, alpha, beta := gateFunc{clip: max(clip, 0)}, float64(a.Alpha), float64(a.Beta)
	switch a.Name {
	case "sigmoid":
		f.vector = &kernel.Func{Op: kernel.Sigmoid}
	case "tanh":
		f.vector = &kernel.Func{Op: kernel.Tanh}
	case "relu", "leakyrelu":
		f.vector = &kernel.Func{Op: kernel.Leaky, Alpha: a.Alpha}
		f.slope = func(x, _ float64) float64 { return choose(x > 0, 1, alpha) }
	case "affine":
		f.vector = &kernel.Func{Op: kernel.Affine, Alpha: a.Alpha, Beta: a.Beta}
		f.slope = func(_, _ float64) float64 { return alpha }
	case "hardsigmoid":
		f.vector = &kernel.Func{Op: kernel.Ramp, Alpha: a.Alpha, Beta: a.Beta, High: 1}
		f.slope = func(_, y float64) float64 { return choose(y > 0 && y < 1, alpha, 0) }
	case "softsign":
		f.value = func(x float64) float64 { return x / (1 + math.Abs(x)) }
		f.slope = func(x, _ float64) float64 { return 1 / ((1 + math.Abs(x)) * (1 + math.Abs(x))) }
	case "softplus":
		f.value = func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
		f.slope = func(_, y float64) float64 { return -math.Expm1(-y) }
	case "elu":
		f.value = func(x float64) float64 { return max(x, 0) + alpha*math.Expm1(min(x, 0)) }
		f.slope = func(x, y float64) float64 { return choose(x > 0, 1, y+alpha) }
	case "scaledtanh":
		f.value = func(x float64) float64 { return alpha * math.Tanh(beta*x) }
		f.slope = func(x, _ float64) float64 {
			t := math.Tanh(beta * x)
			return alpha * beta * (1 - t*t)
		}
	case "thresholdedrelu":
		f.value = func(x float64) float64 { return choose(x > alpha, x, 0) }
		f.slope = func(x, _ float64) float64 { return choose(x > alpha, 1, 0) }
	}
	if f.vector != nil {
		f.value = f.vector.Exact
	}
	return f
}

// exact returns the function of x in double precision.
func (f *gateFunc) exact(x float64) float64 {
	if limit := float64(f.clip); limit > 0 {
		x = min(max(x, -limit), limit)
	}
	return f.value(x)
}

// activate sets that many vectors of y to the group's function number i of x.
func (g *sequenceGroup) activate(i int, y, x kernel.Matrix, vectors int) {
	f, cols := &g.functions[i], vectors*g.size
	if f.vector == nil {
		for r := range g.rows {
			for k, v := range x.Data[r*x.Stride:][:cols] {
				y.Data[r*y.Stride+k] = float32(f.exact(float64(v)))
			}
		}
		return
	}
	if f.clip > 0 {
		g.isa.Map(&kernel.Func{Op: kernel.Clamp, Low: -f.clip, High: f.clip}, y, x, g.rows, cols)
		x = y
	}
	g.isa.Map(f.vector, y, x, g.rows, cols)
}

// chain multiplies one vector of each row of d by the slope of function number i at x, where its value is y.
func (g *sequenceGroup) chain(i int, d, x, y kernel.Matrix) {
	f, slopes := &g.functions[i], g.temporary
	switch {
	case f.slope != nil:
		for r := range g.rows {
			for k, v := range x.Data[r*x.Stride:][:g.size] {
				slopes.Data[r*slopes.Stride+k] = float32(f.slope(float64(v), float64(y.Data[r*y.Stride+k])))
			}
		}
	case f.vector.Op == kernel.Sigmoid:
		g.isa.Map(&oneMinus, slopes, y, g.rows, g.size)
		g.zip(kernel.Mul, slopes, slopes, y)
	default:
		g.zip(kernel.Mul, slopes, y, y)
		g.isa.Map(&oneMinus, slopes, slopes, g.rows, g.size)
	}
	for r := 0; r < g.rows && f.clip > 0; r++ {
		for k, v := range x.Data[r*x.Stride:][:g.size] {
			if v <= -f.clip || v >= f.clip {
				slopes.Data[r*slopes.Stride+k] = 0
			}
		}
	}
	g.zip(kernel.Mul, d, d, slopes)
}
