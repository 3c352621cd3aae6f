package kernel

import (
	"math"
	"math/rand/v2"
	"testing"
)

// pairKernels returns every form of the bfloat16 kernels that this machine can run.
var pairKernels = func() (all []*ISA) {
	for _, isa := range Available() {
		all = append(all, isa.Pairs)
		if isa.table != nil && isa.Pairs.table.product != isa.table.widenedPairs {
			widened, t := *isa.Pairs, *isa.table
			t.product = t.widenedPairs
			widened.Name, widened.table, widened.tall = isa.Name+", widened", &t, false
			all = append(all, &widened)
		}
	}
	return all
}()

func TestRoundingToBFloat16(t *testing.T) {
	const nan = 0x7fc00000
	cases := [][2]uint32{
		{0x3f807fff, 0x3f800000}, {0x3f808001, 0x3f810000}, {0x3f808000, 0x3f800000}, {0xbf818000, 0xbf820000}, // the last two are ties
		{0x3fffffff, 0x40000000}, {0x7f7f7fff, 0x7f7f0000}, {0x7f7fffff, 0x7f800000}, {0xff800000, 0xff800000},
		{0x80000000, 0x80000000}, {0x7f800001, nan}, {0x7fffffff, nan}, {0xffffffff, nan}, {nan, nan},
	}
	const count = 2 * 13 * 2 // puts each case in both halves of a pair
	in := make([]float32, count)
	for i := range in {
		in[i] = math.Float32frombits(cases[i%len(cases)][0])
	}
	for _, isa := range pairKernels {
		byColumn, byRow := guarded(t, count/2), guarded(t, count-1)
		isa.PairColumns(Matrix{Data: byColumn}, Matrix{Data: in}, 1, count)
		isa.PairRows(Matrix{Data: byRow}, Matrix{Data: in}, Matrix{Data: in[1:]}, 1, count-1)
		expect := func(pair float32, first int) {
			a, b := halvesOf(pair)
			for half, got := range []float32{a, b} {
				c := cases[(first+half)%len(cases)]
				if math.Float32bits(got) != c[1] && (c[1] != nan || !math.IsNaN(float64(got))) {
					t.Errorf("%s rounds %#x to %#x, want %#x", isa.Name, c[0], math.Float32bits(got), c[1])
				}
			}
		}
		for i, pair := range byColumn {
			expect(pair, 2*i)
		}
		for i, pair := range byRow {
			expect(pair, i)
		}
	}
}

// holdPairsToPortable is holdToPortable for the bfloat16 kernels.
func holdPairsToPortable(t *testing.T, trials uint64, tolerance float64, run func(trial, *ISA) []float32) {
	if len(pairKernels) == 1 {
		t.Skip("this build has only the portable kernels")
	}
	for _, isa := range pairKernels[1:] {
		t.Run(isa.Name, func(t *testing.T) {
			for seed := range trials {
				want := run(trial{rand.New(rand.NewPCG(seed, 1)), t}, portablePairs)
				for i, got := range run(trial{rand.New(rand.NewPCG(seed, 1)), t}, isa) {
					if !near(got, want[i], tolerance) {
						t.Fatalf("seed %d: element %d is %g, want %g", seed, i, got, want[i])
					}
				}
			}
		})
	}
}

func TestPairing(t *testing.T) {
	holdPairsToPortable(t, 200, 0, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(4), 1+r.IntN(40)
		dst := r.matrix(rows, cols)
		if r.IntN(2) == 0 {
			isa.PairColumns(dst, r.matrix(rows, 2*cols), rows, 2*cols)
		} else {
			isa.PairRows(dst, r.matrix(rows, cols), r.matrix(rows, cols), rows, cols)
		}
		return dst.Data
	})
}

func TestMultiplyPairs(t *testing.T) {
	holdPairsToPortable(t, 300, 2e-5, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(50), 1+r.IntN(64)
		p := Product{Rows: rows, Depth: 1 + r.IntN(11), Then: r.activation(), Jumps: []int{1 + r.IntN(20), 0}[r.IntN(2):]}
		depth, reach := p.Depth*len(p.Jumps), p.Depth+p.Jumps[0]
		p.A.Stride = 1 + r.IntN(12)
		if r.IntN(2) == 0 {
			p.Width, p.Gap = 1+r.IntN(30), r.IntN(9)
			p.Skip = r.IntN(p.Width)
		}
		p.A.Data = r.floats(p.rowOfA(rows-1) + reach)
		isa.PairColumns(p.A, r.matrix(1, 2*len(p.A.Data)), 1, 2*len(p.A.Data))
		first, second, c, bias := r.matrix(depth, cols), r.matrix(depth, cols), r.matrix(rows, cols), r.sometimes(cols)
		start := []Matrix{{}, c, r.matrix(rows, cols)}[r.IntN(3)]
		for col := 0; col < cols; col += isa.Panel {
			p.Cols = min(isa.Panel, cols-col)
			p.B = guarded(r.t, depth*isa.Padded(p.Cols))
			isa.PairRows(Matrix{p.B, isa.Padded(p.Cols)}, first.From(0, col), second.From(0, col), depth, p.Cols)
			p.C, p.Start, p.Bias = c.From(0, col), start.From(0, col), Matrix{Data: bias}.From(0, col).Data
			isa.Multiply(&p)
		}
		return c.Data
	})
}
