package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// bytes returns random ones that end at a guard page. As halves they are finite.
func (r trial) bytes(n int) []byte {
	all := tensor.Raw(guarded(r.t, n/4+1))
	all = all[len(all)-n:]
	for i := range all {
		all[i] = byte(r.Uint32()) &^ 0x40
	}
	return all
}

func TestDequantize(t *testing.T) {
	holdToPortable(t, 300, 0, func(r trial, isa *ISA) []float32 {
		kind, dst := Kind(r.IntN(int(kinds))), r.floats(1+r.IntN(70))
		isa.Dequantize(kind, dst, r.bytes(len(dst)*kind.Size()), float32(r.IntN(9)), 0.3)
		return dst
	})
}

func TestWidenByColumn(t *testing.T) {
	holdToPortable(t, 200, 1e-5, func(r trial, isa *ISA) []float32 {
		kind, rows, cols := Kind(r.IntN(int(Int32))), 1+r.IntN(5), maxLanes*(1+r.IntN(4))
		dst := r.matrix(rows, cols)
		isa.Widen(kind, dst, Bytes{r.bytes((rows-1)*(cols+3) + cols), cols + 3}, -8, r.floats(cols), r.floats(cols), rows, cols)
		return dst.Data
	})
}

func TestNarrowing(t *testing.T) {
	holdToPortable(t, 300, 0, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(3), 1+r.IntN(70)
		src, dst, halves := r.matrix(rows, cols), r.bytes((rows-1)*(cols+1)+cols), r.bytes(2*cols)
		isa.ToFloat16(halves, src.Data[:cols])
		top := isa.Largest(src.Data, -1)
		src.Data[0] = []float32{float32(math.NaN()), 2.5 / 64, 3.5 / 64, -1e30, 1e30}[r.IntN(5)]
		isa.Quantize(Bytes{dst, cols + 1}, src, 1.0/64, float32(r.IntN(256)), rows, cols)
		return append(tensor.Values[float32](tensor.Vector(slices.Concat(dst, halves)...)), top)
	})
}

func TestDotsAreExactAtTheExtremes(t *testing.T) {
	for _, isa := range Available() {
		for seed := range uint64(200) {
			r, dots := trial{rand.New(rand.NewPCG(seed, 1)), t}, isa.Dots
			rows, cols, depth := 1+r.IntN(14), 1+r.IntN(dots.Panel), 1+r.IntN(9)
			p := Product{A: r.matrix(rows, depth), Depth: depth, B: r.floats(depth * dots.Padded(cols)), C: r.matrix(rows, cols), Rows: rows, Cols: cols}
			p.Bias, p.Start, p.Factors = r.floats(cols), r.matrix(rows, 1), r.floats(cols)
			a, b, word := tensor.Raw(p.A.Data), tensor.Raw(p.B), func(x float32) int32 { return int32(math.Float32bits(x)) }
			if seed%2 == 0 {
				copy(a, bytes.Repeat([]byte{255}, len(a)))
				copy(b, bytes.Repeat([]byte{128}, len(b)))
			}
			dots.Multiply(&p)
			for i := range rows * cols {
				row, col := i/cols, i%cols
				want := word(p.Bias[col]) + word(p.Start.From(row, 0).Data[0])*word(p.Factors[col])
				for k := range 4 * depth {
					want += (int32(a[4*row*p.A.Stride+k]) - int32(dots.Shift)) * int32(int8(b[4*(k/4*dots.Padded(cols)+col)+k%4]))
				}
				if got := word(p.C.From(row, col).Data[0]); got != want {
					t.Fatalf("%s, seed %d: row %d, column %d is %d, want %d", isa.Name, seed, row, col, got, want)
				}
			}
		}
	}
}
