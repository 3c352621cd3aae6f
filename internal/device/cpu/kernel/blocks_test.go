package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

func TestANarrowRowHasTheBitsOfAWidenedPanel(t *testing.T) {
	for _, isa := range Available()[1:] {
		for seed := range uint64(300) {
			r, cols := trial{rand.New(rand.NewPCG(seed, 1)), t}, isa.Panel
			kind, depth := []Kind{Uint8, Int8, LowNibble, Float16, BFloat16}[r.IntN(5)], 2+2*r.IntN(20)
			p := NarrowProduct{Kind: kind, Block: 2 + 2*r.IntN(9), Weights: r.bytes(depth * cols * kind.Size())}
			p.Product = Product{A: r.matrix(1, depth), Depth: depth, C: r.matrix(1, cols), Bias: r.sometimes(cols), Start: Matrix{Data: r.sometimes(cols)}, Then: r.function()}
			p.Then.Op %= Gate + 1
			if tables := (depth + p.Block - 1) / p.Block * cols; kind.Size() == 1 {
				p.Scales, p.Zeros = r.floats(tables), r.sometimes(tables)
			}
			if kind == LowNibble {
				p.Shift, p.Weights = float32(-8*r.IntN(2)), p.Weights[depth*cols/2:]
			}
			want := p.Product
			want.B, want.C, want.Rows, want.Cols = r.floats(depth*cols), r.matrix(1, cols), 1, cols
			for k := range depth {
				scales, offsets, half, src := slices.Repeat([]float32{1}, cols), make([]float32, cols), kind, k*cols*kind.Size()
				if kind == LowNibble {
					half, src = kind+Kind(k%2), k/2*cols
				}
				if p.Scales != nil {
					scales = p.Scales[k/p.Block*cols:]
				}
				for i := range offsets {
					shift := p.Shift
					if p.Zeros != nil {
						shift -= p.Zeros[k/p.Block*cols+i]
					}
					offsets[i] = shift * scales[i]
				}
				isa.Widen(half, Matrix{Data: want.B[k*cols:]}, Bytes{Data: p.Weights[src:]}, 0, scales, offsets, 1, cols)
			}
			isa.Multiply(&want)
			isa.MultiplyNarrowRow(&p)
			if !slices.Equal(p.C.Data, want.C.Data) {
				t.Fatalf("%s, seed %d: got %v, want %v", isa.Name, seed, p.C.Data, want.C.Data)
			}
		}
	}
}

func TestMultiplyBlocks(t *testing.T) {
	holdToPortable(t, 300, 1e-5, func(r trial, isa *ISA) []float32 {
		const columns = maxBlockVectors * maxLanes
		if isa.Blocks == nil {
			r.t.Skip("this processor has no products of bytes")
		}
		isa = isa.Blocks
		rows, cols, block, blocks := 1+r.IntN(14), 1+r.IntN(columns), BlockStep*(1+r.IntN(3)), 1+r.IntN(3)
		p, quads := NarrowProduct{Kind: Int8, Block: block, Shift: float32(128 * r.IntN(2))}, blocks*block/4
		if r.IntN(2) == 0 {
			p.Kind, p.Shift, quads = LowNibble, -p.Shift/16, quads/2
		}
		p.Depth, p.Rows, p.Then = blocks*(block+BlockTrailer)/4, rows, &Func{Op: UnaryOp(r.IntN(2)), Low: -50, High: 900}
		p.A = r.matrix(rows, p.Depth)
		for row := range rows {
			src := r.floats(blocks * block)
			switch r.IntN(9) {
			case 0:
				clear(src[:block])
			case 1:
				src[r.IntN(len(src))] = float32([]float64{math.NaN(), math.Inf(-1)}[r.IntN(2)])
			}
			isa.QuantizeBlocks(tensor.Raw(p.A.row(row, p.Depth)), src, block, p.Kind, p.Shift)
		}
		weights, scales, zeros := r.floats(quads*columns), r.floats(blocks*columns), r.sometimes(blocks*columns)
		for i := range weights {
			weights[i] = math.Float32frombits(r.Uint32())
		}
		out, start, bias := r.matrix(rows, cols), Matrix{r.sometimes(rows * cols), cols}, Matrix{Data: r.sometimes(cols)}
		for col := 0; col < cols; col += isa.Panel {
			p.Cols, p.C, p.Start, p.Bias = min(isa.Panel, cols-col), out.From(0, col), start.From(0, col), bias.From(0, col).Data
			panel := func(all []float32) (part []float32) {
				for row := range slices.Chunk(all, columns) {
					part = append(part, row[col:][:isa.Padded(p.Cols)]...)
				}
				return part
			}
			p.Weights, p.Scales, p.Zeros = tensor.Raw(panel(weights)), panel(scales), panel(zeros)
			isa.MultiplyBlocks(&p)
		}
		return out.Data
	})
}
