package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A tile of a product may have one row in one budget and several in another, so the two kernels must agree exactly.
func TestMultiplyRowGivesTheBitsOfMultiply(t *testing.T) {
	for _, isa := range Available() {
		taken := 0
		compute := func(seed uint64, together bool) []float32 {
			r := trial{rand.New(rand.NewPCG(seed, 2)), t}
			panels, depth := 1+r.IntN(13), 1+r.IntN(20)
			cols, step := panels*isa.Panel, (depth+r.IntN(3))*isa.Panel
			b, c := r.floats((panels-1)*step+depth*isa.Panel), r.matrix(1, cols)
			start, bias := []Matrix{{}, c, r.matrix(1, cols)}[r.IntN(3)], Matrix{Data: r.sometimes(cols)}
			p := Product{A: r.matrix(1, depth), Depth: depth, B: b, C: c, Start: start, Bias: bias.Data, Then: r.activation(), Rows: 1, Cols: cols}
			col := 0
			if together {
				col = isa.MultiplyRow(&p, step)
				taken += col
			}
			for ; col < cols; col += isa.Panel {
				p.B, p.C, p.Start, p.Bias, p.Cols = b[col/isa.Panel*step:], c.From(0, col), start.From(0, col), bias.From(0, col).Data, isa.Panel
				isa.Multiply(&p)
			}
			return c.Data
		}
		for seed := range uint64(200) {
			if got, want := compute(seed, true), compute(seed, false); !slices.Equal(got, want) {
				t.Fatalf("%s, seed %d: got %v, want %v", isa.Name, seed, got, want)
			}
		}
		if taken == 0 && isa != Portable {
			t.Errorf("%s left every column to Multiply", isa.Name)
		}
	}
}
