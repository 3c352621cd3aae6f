package kernel

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// storedRows returns rows of a type. Quantized ones are random bytes apart from their floats, or else all one byte,
// which gives the largest sums that there can be.
func (r trial) storedRows(t quant.Type, rows, depth int) []byte {
	data, l := tensor.Aligned(t.Bytes(rows*depth)), t.Layout()
	if l == nil {
		t.Encode(data, r.floats(rows*depth))
		return data
	}
	for block := range slices.Chunk(data, l.Bytes) {
		same := r.IntN(8)
		for i := range block {
			block[i] = []byte{0, 0x7f, 0x80, 0xff, byte(r.Uint32())}[min(same, 4)]
		}
		for i := range unitsOf(t).halves {
			binary.LittleEndian.PutUint16(block[l.Floats+2*i:], float16.Fromfloat32(float32(r.NormFloat64())).Bits())
		}
	}
	return data
}

// activations returns rows whose blocks are normal, or of equal magnitudes, or have outliers, or are zero.
func (r trial) activations(rows, depth int) Matrix {
	m, kind := r.matrix(rows, depth), r.IntN(8)
	for row := range rows {
		for block := range slices.Chunk(m.row(row, depth), 32) {
			if r.IntN(2) == 0 { // the same kind for longer, so that all sums of a long block are large
				kind = r.IntN(8)
			}
			for i := range block {
				x := block[i]
				block[i] = []float32{0, 3, -3, float32(math.Copysign(3, float64(x))), x * x * x * x * x, x}[min(kind, 5)]
			}
		}
		if r.IntN(2) == 0 {
			m.row(row, depth)[r.IntN(depth)] = 500
		}
	}
	return m
}

// unrounded returns the floats that a row stands for after Round, and checks that they are near the original ones.
func unrounded(t *testing.T, s *Stored, p *StoredProduct, row int) []float32 {
	first, length, in := row-row%s.TileRows, s.Type.BlockLen(), p.A.row(row, p.Depth)
	out, steps := make([]float32, p.Depth), make([]float32, p.Depth/length)
	for blocks, next := p.Rounded[first*s.RoundedBytes(p.Depth):], 0; next >= 0; {
		i, block := next/(s.Type.BlockBytes()*s.Panel), blocks[(row-first)*s.roundedBlock():]
		scale := tensor.As[float32](block[length+roundedScale:])[0]
		for k, q := range block[:length] {
			out[i*length+k] += scale * float32(int8(q))
		}
		steps[i] = cmp.Or(scale, steps[i])
		next, blocks = tensor.As[int](blocks[length+roundedNext:])[0], blocks[min(s.TileRows, p.Rows-first)*s.roundedBlock():]
	}
	var mean float32
	for _, x := range in {
		mean += max(x, -x) / float32(len(in))
	}
	for k, x := range in {
		block, step, levels := in[k/length*length:][:length], steps[k/length], float32(127)
		if s.Type == quant.Q8_0 {
			levels = 251.0 / 8 // at worst, on AVX2
		}
		largest := max(slices.Max(block), -slices.Min(block))
		if limit := min(largest/levels, outlierRatio*mean/127); step > 1.001*limit+1e-36 || max(out[k]-x, x-out[k]) > 0.51*step {
			t.Fatalf("%v: %g is rounded to %g, in steps of %g, where the most is %g", s.Type, x, out[k], step, limit)
		}
	}
	return out
}

// storedProduct returns a product that is ready to multiply, and the rows that its panels hold.
func (r trial) storedProduct(s *Stored, rows, panels, depth int) (*StoredProduct, []byte) {
	size, cols := s.Type.Bytes(depth), panels*s.Panel
	p := &StoredProduct{A: r.activations(rows, depth), C: r.matrix(rows, cols), Rows: rows, Panels: panels, Depth: depth}
	p.Weights, p.Scratch = tensor.Raw(guarded(r.t, cols*size/4)), guarded(r.t, s.ScratchLen(rows))
	stored := r.storedRows(s.Type, cols, depth)
	for col := 0; col < cols; {
		n := 1 + r.IntN(s.Panel-col%s.Panel)
		s.Pack(p.Weights[col/s.Panel*s.Panel*size:], col%s.Panel, stored[col*size:][:n*size], size)
		col += n
	}
	if n := s.RoundedBytes(depth); n > 0 {
		p.Rounded = tensor.Raw(guarded(r.t, rows*n/4))
		s.Round(p.Rounded, p.A, rows, depth)
	}
	return p, stored
}

func eachStored(t *testing.T, test func(trial, *Stored)) {
	for _, isa := range Available() {
		for _, stored := range quant.Types {
			t.Run(isa.Name+"/"+stored.String(), func(t *testing.T) {
				s := isa.Stored(stored)
				test(trial{rand.New(rand.NewPCG(uint64(stored), 1)), t}, &s)
			})
		}
	}
}

// Once A is rounded, only the float32 sums may differ from the definition, so any overflow of an integer shows.
func TestStoredProductsAreExactOnRoundedRows(t *testing.T) {
	eachStored(t, func(r trial, s *Stored) {
		for rows := 1; rows <= 2*s.TileRows+1; rows++ {
			depth := (1 + r.IntN(2)) * s.Type.BlockLen()
			if s.Type.Layout() == nil {
				depth = rows * unitsOf(s.Type).period / s.Type.BlockBytes()
			}
			p, stored := r.storedProduct(s, rows, 1+rows%2, depth)
			s.Multiply(p)
			weights := make([]float32, p.Panels*s.Panel*depth)
			s.Type.Decode(weights, stored)
			for row := range rows {
				x := p.A.row(row, depth)
				if p.Rounded != nil {
					x = unrounded(r.t, s, p, row)
				}
				for col, got := range p.C.row(row, p.Panels*s.Panel) {
					var want, size float64
					for k, w := range weights[col*depth:][:depth] {
						want, size = want+float64(w)*float64(x[k]), size+math.Abs(float64(w)*float64(x[k]))
					}
					if !(math.Abs(float64(got)-want) <= 1e-5*(size+1)) {
						r.t.Fatalf("row %d of %d, column %d, depth %d: got %g, want %g", row, rows, col, depth, got, want)
					}
				}
			}
		}
	})
}

func TestPanelsWidenToTheirRows(t *testing.T) {
	eachStored(t, func(r trial, s *Stored) {
		for _, count := range []int{1, 3, 8} {
			depth := min(count*max(s.Type.BlockLen(), 2), WidenDepth)
			p, stored := r.storedProduct(s, 1, 1, 2*depth)
			got, want := s.Widen(guarded(r.t, s.WidenLen()), p.Weights[len(p.Weights)/2:], depth), make([]float32, depth)
			for lane := range s.Panel {
				s.Type.Decode(want, stored[s.Type.Bytes((2*lane+1)*depth):])
				for k, x := range want {
					if got.Data[k*got.Stride+lane] != x {
						r.t.Fatalf("column %d of lane %d is %g, want %g", k, lane, got.Data[k*got.Stride+lane], x)
					}
				}
			}
		}
	})
}

func TestPackingRowsTogetherOrAloneGivesTheSamePanel(t *testing.T) {
	eachStored(t, func(r trial, s *Stored) {
		for _, blocks := range []int{2, 22} {
			size := blocks * s.Type.BlockBytes()
			rows, together, alone := tensor.Raw(guarded(r.t, size*s.Panel/4)), tensor.Raw(guarded(r.t, size*s.Panel/4)), make([]byte, size*s.Panel)
			for i := range rows {
				rows[i] = byte(r.Uint32())
			}
			s.Pack(together, 0, rows, size)
			for lane := range s.Panel {
				s.Pack(alone, lane, rows[lane*size:][:size], size)
			}
			if !bytes.Equal(together, alone) {
				r.t.Errorf("rows of %d bytes differ", size)
			}
		}
	})
}

func TestARowThatIsNotFiniteSpoilsOnlyItsOwnProducts(t *testing.T) {
	eachStored(t, func(r trial, s *Stored) {
		const rows, depth = 3, quant.MaxBlockLen
		p, _ := r.storedProduct(s, rows, 1, depth)
		p.A.row(0, depth)[5], p.A.row(2, depth)[70] = float32(math.NaN()), float32(math.Inf(-1))
		if p.Rounded != nil {
			s.Round(p.Rounded, p.A, rows, depth)
		}
		s.Multiply(p)
		for row := range rows {
			for _, x := range p.C.row(row, s.Panel) {
				if finite := math.Abs(float64(x)) <= math.MaxFloat32; finite != (row == 1) {
					r.t.Fatalf("row %d has %g", row, x)
				}
			}
		}
	})
}
