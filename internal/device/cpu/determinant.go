package cpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindDet, "Det") }

// bindDet eliminates with partial pivoting, in float64.
func bindDet(b *binder) {
	shape := b.In[0].Layout.Shape
	n := shape[len(shape)-1]
	buffer := b.reserve(2*n*n, 1)
	b.serialRowMajor(func(c *target.Call, in, out []*tensor.Dense) error {
		m, t := tensor.As[float64](buffer.bytes(c, 0))[:n*n], in[0].Type
		for i := range out[0].Shape.Len() {
			tensor.Convert(tensor.Float64, tensor.Raw(m), t, in[0].Data[i*n*n*t.Size():][:n*n*t.Size()])
			tensor.Convert(t, out[0].Data[i*t.Size():], tensor.Float64, tensor.Raw([]float64{determinant(m, n)}))
		}
		return nil
	})
}

func determinant(m []float64, n int) float64 {
	product := 1.0
	for col := 0; col < n && product != 0; col++ {
		pivot := m[col*n:][:n]
		for row := range slices.Chunk(m[(col+1)*n:], n) {
			if math.Abs(row[col]) > math.Abs(pivot[col]) {
				for k := range row {
					row[k], pivot[k] = -pivot[k], row[k]
				}
			}
			for k, factor := col+1, row[col]/pivot[col]; k < n && row[col] != 0; k++ {
				row[k] -= factor * pivot[k]
			}
		}
		product *= pivot[col]
	}
	return product
}
