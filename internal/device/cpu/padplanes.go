package cpu

import (
	"encoding/binary"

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
			in, out := c.In[0][first/pixels*planes*pixels+first%pixels:], c.Out[0][4*first:]
			second, third := in[min(1, planes-1)*pixels:][:n], in[(planes-1)*pixels:][:n]
			for i, x := range in[:n] {
				binary.LittleEndian.PutUint32(out[4*i:], (uint32(x)|uint32(second[i])<<8|uint32(third[i])<<16)&mask|padding)
			}
			first += n
		}
	})
}
