package cpu

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

func TestAWideMatrixLoadedInStripsEqualsOnePackedWhole(t *testing.T) {
	const depth, cols = 38, 40_003
	for _, isa := range kernel.Available() {
		plain := panels{isa, depth, cols}
		for name, c := range map[string]struct {
			elements tensor.DType
			packing  weight.StripPacking
		}{
			"float32":  {tensor.Float32, rowPacking{plain}},
			"bfloat16": {tensor.Float32, pairRowPacking{panels{isa.Pairs, depth / 2, cols}}},
			"float16":  {tensor.Float16, narrowPacking{panels: plain, size: 2}},
			"nibbles":  {tensor.Int8, narrowPacking{panels: plain, size: 1, nibbles: true, nibbleBias: 8}},
			"quads":    {tensor.Int8, dotPacking{panels: panels{isa.Dots, ceilDiv(depth, 4), cols}, groups: 1, channels: depth, taps: 1, byRow: true}},
		} {
			source := tensor.NewDense(c.elements, tensor.Shape{depth, cols})
			_, _ = rand.NewChaCha8([32]byte{}).Read(source.Data)
			want, got := tensor.Aligned(4*c.packing.Len()), tensor.Aligned(4*c.packing.Len())
			c.packing.Pack(want, source.Data, 0)

			rows := weight.RowsOf(weight.FromDense(name, source), c.packing)
			if whole, _, _ := c.packing.Rows(); rows.Count <= whole {
				t.Fatalf("%s, %s: the matrix was not split into strips", isa.Name, name)
			}
			// These parts begin and end inside strips.
			for first := 0; first < rows.Count; first += 23 {
				if err := rows.Load(got, tensor.Aligned(rows.Staging()), first, min(first+23, rows.Count)); err != nil {
					t.Fatal(err)
				}
			}
			if !bytes.Equal(got, want) {
				t.Errorf("%s, %s: the packed bytes differ", isa.Name, name)
			}
		}
	}
}
