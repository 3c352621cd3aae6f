package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindCustom, op.CustomOp) }

// bindCustom runs a user's kernel. Its outputs and scratch start as zeros, since whatever
// the memory held before would depend on the budget.
func bindCustom(b *binder) {
	custom, size := op.CustomOf(b.Node), op.CustomScratch(b.Node)
	area := b.reserve(ceilDiv(size, 4), 1)
	b.serialRowMajor(func(c *target.Call, in, out []*tensor.Dense) error {
		scratch := area.bytes(c, 0)[:size:size]
		clear(scratch)
		outputs := exactly(out)
		for _, d := range outputs {
			clear(d.Data)
		}
		return custom.Run(exactly(in), outputs, scratch)
	})
}

// exactly limits each tensor's slice to its elements, so that a kernel cannot reach its neighbours in the arena.
func exactly(tensors []*tensor.Dense) []tensor.Dense {
	limited := make([]tensor.Dense, len(tensors))
	for i, d := range tensors {
		if d != nil {
			size := tensor.Bytes(d.Type, d.Shape.Len())
			limited[i] = tensor.Dense{Type: d.Type, Shape: d.Shape, Data: d.Data[:size:size]}
		}
	}
	return limited
}
