package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindPackedPool, "PackedPool")
	register(bindPackedMeanGrad, "PackedMeanGrad")
}

func bindPackedPool(b *binder) {
	if !b.isFloat32() {
		return
	}
	b.rowMajor(0, 1, 2)
	rows, texts, cols := b.Node.Inputs[0].Shape[0], b.Out[0].Shape[0], b.Out[0].Shape[1]
	mode := b.Node.Attrs.Text("mode", "mean")
	b.serial(func(c *target.Call) { checkOffsets(c, tensor.As[int32](c.In[1])[:texts+1], rows, rows) })
	b.ranges(texts, b.width(rows*cols), func(c *target.Call, first, end, _ int) {
		offsets, skipped := tensor.As[int32](c.In[1]), tensor.As[int32](c.In[2])
		for text := first; text < end; text++ {
			tokens := floats(c.In[0])[int(offsets[text])*cols : int(offsets[text+1])*cols]
			poolTokens(floats(c.Out[0])[text*cols:][:cols], tokens, max(int(skipped[text]), 0), mode)
		}
	})
}

// poolTokens reduces a text's rows, from row first on, to one.
func poolTokens(out, tokens []float32, first int, mode string) {
	clear(out)
	cols := len(out)
	count := len(tokens) / cols
	switch {
	case first >= count:
	case mode == "lasttoken":
		copy(out, tokens[(count-1)*cols:])
	case mode == "max":
		copy(out, tokens[first*cols:])
		for row := first + 1; row < count; row++ {
			for i, x := range tokens[row*cols:][:cols] {
				out[i] = max(out[i], x)
			}
		}
	default:
		total := 0.0
		for row := first; row < count; row++ {
			weight := float32(1)
			if mode == "weightedmean" {
				weight = float32(row + 1)
			}
			total += float64(weight)
			for i, x := range tokens[row*cols:][:cols] {
				out[i] += weight * x
			}
		}
		if mode == "mean_sqrt_len_tokens" {
			total = math.Sqrt(total)
		}
		for i := range out {
			out[i] /= float32(total)
		}
	}
}

// The forward pass has checked the offsets.
func bindPackedMeanGrad(b *binder) {
	b.rowMajor(0, 1, 2)
	texts, rows, cols := b.Node.Inputs[0].Shape[0], b.Out[0].Shape[0], b.Out[0].Shape[1]
	b.serial(func(c *target.Call) {
		offsets, skipped, out := tensor.As[int32](c.In[1]), tensor.As[int32](c.In[2]), floats(c.Out[0])
		clear(out[:rows*cols])
		for text := range texts {
			first, end := int(offsets[text])+max(int(skipped[text]), 0), int(offsets[text+1])
			for row := first; row < end; row++ {
				for i, dy := range floats(c.In[0])[text*cols:][:cols] {
					out[row*cols+i] = dy / float32(end-first)
				}
			}
		}
	})
}
