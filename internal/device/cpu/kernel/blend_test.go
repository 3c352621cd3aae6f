package kernel

import (
	"math"
	"testing"
)

func TestBlendRows(t *testing.T) {
	holdToPortable(t, 200, 0, func(r trial, isa *ISA) []float32 {
		const inputs = 9
		b := Blend{Starts: make([]int, 1+r.IntN(5)), Taps: 1 + r.IntN(5), Cols: 1 + r.IntN(100)}
		for i := range b.Starts {
			b.Starts[i] = r.IntN(inputs-b.Taps+1) * b.Cols
		}
		b.Src, b.Dst, b.Weights = r.floats(inputs*b.Cols), r.floats(len(b.Starts)*b.Cols), r.floats(len(b.Starts)*b.Taps)
		isa.BlendRows(&b)
		return b.Dst
	})
}

func TestExtremesPassOnNaNAndOrderTheZeros(t *testing.T) {
	inf := float32(math.Inf(1))
	values := []float32{0, float32(math.Copysign(0, -1)), 1, -2, inf, -inf, float32(math.NaN())}
	for _, isa := range Available() {
		for _, op := range []BinaryOp{Max, Min} {
			for i := range len(values) * len(values) {
				a, b := values[i/len(values)], values[i%len(values)]
				want, got := op.of(a, b), Matrix{Data: make([]float32, 2)}
				row := []float32{a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, b, a}
				isa.Zip(op, NoBroadcast, got, Matrix{Data: []float32{a}}, Matrix{Data: []float32{b}}, 1, 1)
				isa.Extreme(op, got.From(0, 1), Matrix{Data: row}, 1, len(row))
				if !near(got.Data[0], want, 0) || want == 0 && math.Float32bits(got.Data[0]) != math.Float32bits(want) || !near(got.Data[1], want, 0) {
					t.Errorf("%s: operation %d of %g and %g is %g, and along a row %g, want %g", isa.Name, op, a, b, got.Data[0], got.Data[1], want)
				}
			}
		}
	}
}
