package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/boxed"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(func(b *binder) {
		attrs := b.Node.Attrs
		b.serialRowMajor(func(c *target.Call, in, _ []*tensor.Dense) error {
			return boxed.ResultShapes(attrs, in, tensor.As[int](c.Out[0]))
		})
	}, "ResultShapes")
	register(func(b *binder) {
		attrs := b.Node.Attrs
		b.serialRowMajor(func(_ *target.Call, in, out []*tensor.Dense) error { return boxed.Produce(attrs, in[1:], out) })
	}, "Produce")
}
