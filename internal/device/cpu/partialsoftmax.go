package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindPartialSoftmax, "PartialSoftmax") }

func bindPartialSoftmax(b *binder) {
	if !b.isFloat32() {
		return
	}
	b.rowMajor(0, 1, 2)
	b.In[0].Overwrite = true
	isa, rows, cols := b.isa, b.Out[0].Shape[0], b.Out[0].Shape[1]
	from, exp := b.Node.Attrs.Int("from", 0), &kernel.Func{Op: kernel.Exp}
	b.ranges(rows, b.width(2*rows*cols), func(c *target.Call, first, end, _ int) {
		for row := first; row < end; row++ {
			earlier := [op.SoftmaxTotals]float32{op.SoftmaxMax: -math.MaxFloat32}
			if given := optional(c, 2); given != nil {
				copy(earlier[:], given[row*op.SoftmaxTotals:])
			}
			logits, out := kernel.Matrix{Data: floats(c.In[0])[row*cols:]}, kernel.Matrix{Data: floats(c.Out[0])[row*cols:]}
			totals := floats(c.Out[1])[row*op.SoftmaxTotals:]
			totals[op.SoftmaxTarget] = earlier[op.SoftmaxTarget]
			if right := int(tensor.As[int32](c.In[1])[row]) - from; right >= 0 && right < cols {
				totals[op.SoftmaxTarget] = logits.Data[right]
			}
			largest := kernel.Matrix{Data: totals[op.SoftmaxMax:]}
			isa.Extreme(kernel.Max, largest, logits, 1, cols)
			totals[op.SoftmaxMax] = max(totals[op.SoftmaxMax], earlier[op.SoftmaxMax])
			isa.Zip(kernel.Sub, kernel.BroadcastB, out, logits, largest, 1, cols)
			isa.Map(exp, out, out, 1, cols)
			isa.Sum(kernel.Matrix{Data: totals[op.SoftmaxSum:]}, out, 1, cols, 1)
			factor := float32(math.Exp(float64(earlier[op.SoftmaxMax]) - float64(totals[op.SoftmaxMax])))
			totals[op.SoftmaxSum] += float32(factor * earlier[op.SoftmaxSum])
			if len(c.Out) > 2 { // a loss without its gradient does not read it
				floats(c.Out[2])[row] = factor
			}
		}
	})
}
