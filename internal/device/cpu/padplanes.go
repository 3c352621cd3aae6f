package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindPadPlanes, "PadPlanes") }

// bindPadPlanes interleaves the planes of each image as it pads them, since a convolution reads channels last.
func bindPadPlanes(b *binder) {
	b.rowMajor(0)
	shape := b.In[0].Layout.Shape
	planes, pixels := shape[1], shape[2:].Len()
	b.output(tensor.LastOrder(len(shape), 1))
	b.ranges(shape[0]*pixels, b.width(2*shape[0]*pixels), func(c *target.Call, first, end, _ int) {
		// Where there are fewer than three planes the last is read again, and the mask drops it.
		mask := uint32(1)<<(8*planes) - 1
		padding := uint32(scalar(c, 1)) * 0x01010101 &^ mask
		for first < end {
			n := min(end-first, pixels-first%pixels)
			in, out := c.In[0][first/pixels*planes*pixels+first%pixels:], tensor.As[uint32](c.Out[0])[first:][:n]
			interleavePlanes(out, in, in[min(1, planes-1)*pixels:], in[(planes-1)*pixels:], mask, padding)
			first += n
		}
	})
}

// interleavePlanes is not inlined, since its loop would then spill registers.
//
//go:noinline
func interleavePlanes(out []uint32, first, second, third []byte, mask, padding uint32) {
	first, second, third = first[:len(out)], second[:len(out)], third[:len(out)]
	for i := range out {
		out[i] = (uint32(first[i])|uint32(second[i])<<8|uint32(third[i])<<16)&mask | padding
	}
}
