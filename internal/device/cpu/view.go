package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindReshape, "Reshape", "Flatten", "Squeeze", "Unsqueeze")
	register(func(b *binder) { b.view(b.In[0].Layout.Permute(op.Permutation(b.Node)), 0) }, "Transpose")
	register(func(b *binder) { b.view(b.In[0].Layout.Broadcast(b.Out[0].Shape), 0) }, "Expand")
	register(func(b *binder) { b.view(b.In[0].Layout, 0) }, "BitCast")
	register(bindSlice, "Slice")
}

// view makes the output a view of input 0.
func (b *binder) view(l tensor.Layout, offset int) {
	b.markUnread(1)
	b.Out[0], b.View, b.Offset = l, true, offset
}

func bindReshape(b *binder) {
	l, ok := b.In[0].Layout.Reshape(b.Out[0].Shape)
	if !ok {
		b.rowMajor(0)
		l = b.Out[0]
	}
	b.view(l, 0)
}

func bindSlice(b *binder) {
	cut, from := op.SliceRangeOf(b.Node), b.In[0].Layout
	if len(cut.Step) > 0 && slices.Min(cut.Step) < 0 { // strides are never negative
		bindRemap(b)
		return
	}
	l, offset := tensor.Layout{Shape: cut.Shape, Strides: make([]int, len(cut.Shape))}, 0
	for axis, stride := range from.Strides {
		l.Strides[axis] = stride * cut.Step[axis]
		offset += stride * cut.Start[axis]
	}
	b.view(l, offset)
}
