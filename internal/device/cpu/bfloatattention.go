package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

// pairAttention is what attention needs to take its two products in bfloat16. The mask, the scores and
// the softmax stay in float32.
type pairAttention struct {
	keys, values panels
	rounded      scratchArea // a block's queries, and then its weights
}

func (b *binder) pairAttention(a *attention, width int) *pairAttention {
	p := &pairAttention{
		keys:   panels{b.isa.Pairs, ceilDiv(a.keys.depth, 2), a.keys.cols},
		values: panels{b.isa.Pairs, ceilDiv(a.values.depth, 2), a.values.cols},
	}
	p.rounded = b.reserve(a.block*pairStride(max(p.keys.depth, p.values.depth)), width)
	return p
}

// pairStride is an odd number of cache lines, so that the rows fall in different cache sets.
func pairStride(pairs int) int { return roundUp(pairs, 16) | 16 }

// pairInPlace turns packed panels of floats into the panels p. An odd last row is paired with zeros.
func (p panels) pairInPlace(data []float32, floats panels) {
	for col := 0; col < p.cols; col += p.isa.Panel {
		to, from, whole := p.at(data, 0, col), floats.at(data, 0, col), floats.depth/2
		even := kernel.Matrix{Data: from.Data, Stride: 2 * from.Stride}
		p.isa.PairRows(to, even, even.From(0, from.Stride), whole, to.Stride)
		if whole < p.depth {
			p.isa.PairRows(to.From(whole, 0), even.From(whole, 0), kernel.Matrix{Data: noOffsets}, 1, to.Stride)
		}
	}
}

// round returns the product of pairs that stands for p, with A rounded into scratch.
func (a *pairAttention) round(c *target.Call, slot int, p kernel.Product) kernel.Product {
	isa, whole := a.keys.isa, p.Depth/2
	pairs := kernel.Matrix{Data: a.rounded.floats(c, slot), Stride: pairStride(ceilDiv(p.Depth, 2))}
	isa.PairColumns(pairs, p.A, p.Rows, 2*whole)
	if p.Depth%2 != 0 {
		isa.PairRows(pairs.From(0, whole), p.A.From(0, 2*whole), kernel.Matrix{Data: noOffsets}, p.Rows, 1)
	}
	p.A, p.Depth = pairs, ceilDiv(p.Depth, 2)
	return p
}
