package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindAddLowRank, "AddLowRank") }

func bindAddLowRank(b *binder) {
	if !b.isFloat32() {
		return
	}
	isa, shapeOfA, rows, cols := b.isa, b.Node.Inputs[op.LowRankA].Shape, b.Out[0].Shape[0], b.Out[0].Shape[1]
	rank, depth := shapeOfA[0], shapeOfA[1]
	down, up := panels{isa, depth, rank}, panels{isa, rank, cols}
	packedA, packedB := b.pack(op.LowRankA, filterPacking{down, 1, 1}), b.pack(op.LowRankB, filterPacking{up, 1, 1})
	strideY, strideX := b.vectorsOf(op.LowRankResult), b.vectorsOf(op.LowRankInput)
	b.In[op.LowRankResult].Overwrite = true
	b.rowMajor(op.LowRankChoice)
	b.Flops = 2 * int64(rows*rank) * int64(depth+cols)
	adapter, scale := int32(b.Node.Attrs.Int("adapter", 0)), &kernel.Func{Op: kernel.Affine, Alpha: b.Node.Attrs.Float("scale", 1)}
	width := b.width(b.productCycles(rows, rank, depth+cols))
	block := evenPartSize(rows, min(ceilDiv(rows, width), shortBlock), kernel.TileRows)
	between := b.reserve(block*rank, width)
	b.add(ceilDiv(rows, block), width, func(c *target.Call, i, slot int) {
		x, y := kernel.Matrix{Data: floats(c.In[op.LowRankInput]), Stride: strideX}, kernel.Matrix{Data: floats(c.In[op.LowRankResult]), Stride: strideY}
		thin, out := kernel.Matrix{Data: between.floats(c, slot), Stride: rank}, kernel.Matrix{Data: floats(c.Out[0]), Stride: cols}
		choice, end := tensor.As[int32](c.In[op.LowRankChoice]), min((i+1)*block, rows)
		var count int
		for row := i * block; row < end; row += count {
			chosen := choice[row] == adapter
			for count = 1; row+count < end && (choice[row+count] == adapter) == chosen; {
				count++
			}
			switch {
			case chosen:
				down.times(kernel.Product{A: x.From(row, 0), Depth: depth, Rows: count, C: thin}, packedA.floats(c), 0, 0, rank)
				isa.Map(scale, thin, thin, 1, count*rank)
				up.times(kernel.Product{A: thin, Depth: rank, Rows: count, C: out.From(row, 0), Start: y.From(row, 0)}, packedB.floats(c), 0, 0, cols)
			case &out.Data[0] != &y.Data[0]:
				isa.Copy(out.From(row, 0), y.From(row, 0), count, cols)
			}
		}
	})
}
