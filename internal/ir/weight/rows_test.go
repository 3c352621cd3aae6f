package weight

import (
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// transposing is a Packing that transposes a float32 matrix.
type transposing struct{ rows, columns, together int }

func (p transposing) Len() int { return p.rows * p.columns }

func (p transposing) Rows() (count, length, together int) { return p.rows, p.columns, p.together }

func (p transposing) Pack(dst, rows []byte, first int) {
	for i, v := range tensor.As[float32](rows) {
		tensor.As[float32](dst)[i%p.columns*p.rows+first+i/p.columns] = v
	}
}

func TestLoadingInPartsEqualsLoadingTheWhole(t *testing.T) {
	random := newRandom()
	for _, p := range []transposing{{1, 1, 1}, {5, 3, 8}, {700, 130, 16}, {70, 5000, 64}, {3, stepBytes/4 + 1, 1}} {
		w, plain := randomWeight[float32](random, p.rows, p.columns)
		transposed := make([]float32, len(plain))
		p.Pack(tensor.Raw(transposed), tensor.Raw(plain), 0)
		for packing, want := range map[Packing][]float32{nil: plain, p: transposed} {
			rows, got := RowsOf(w, packing), make([]float32, len(want))
			if rows.Staging() > maxStepBytes {
				t.Errorf("%v: the staging buffer has %d bytes, over the limit of %d", packing, rows.Staging(), maxStepBytes)
			}
			staging := tensor.Aligned(rows.Staging())
			// Going backwards shows up a part that writes past its end.
			for end := rows.Count; end > 0; {
				first := end / 3
				if err := rows.Load(tensor.Raw(got), staging, first, end); err != nil {
					t.Fatal(err)
				}
				end = first
			}
			if !slices.Equal(got, want) {
				t.Errorf("shape %v with packing %v: the elements differ", w.Shape, packing)
			}
		}
	}
}
