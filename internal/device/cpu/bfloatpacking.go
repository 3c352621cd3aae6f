package cpu

import (
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/weight"
)

// pairRowPacking is rowPacking for pairs. Each of its rows is two rows of the source.
type pairRowPacking struct{ panels }

func (p pairRowPacking) Len() int { return p.size() }

func (p pairRowPacking) Rows() (count, length, together int) { return p.depth, 2 * p.cols, 8 }

func (p pairRowPacking) Columns() (count, unit int) { return p.cols, p.isa.Panel }

func (p pairRowPacking) Strip(first, count int) (strip weight.Packing, offset int) {
	p.cols = count
	return p, 4 * first * p.depth
}

func (p pairRowPacking) Pack(packed, source []byte, first int) {
	rows := kernel.Matrix{Data: floats(source), Stride: 2 * p.cols}
	for col := 0; col < p.cols; col += p.isa.Panel {
		p.isa.PairRows(p.at(floats(packed), first, col), rows.From(0, col), rows.From(0, p.cols+col), len(rows.Data)/rows.Stride, min(p.isa.Panel, p.cols-col))
	}
}

// pairFilterPacking is filterPacking for pairs of channels.
type pairFilterPacking struct {
	panels
	floats       *kernel.ISA
	groups, taps int
}

func (p pairFilterPacking) Len() int { return p.groups * p.size() }

func (p pairFilterPacking) Rows() (count, length, together int) {
	return p.groups * p.cols, 2 * p.depth, p.isa.Panel
}

func (p pairFilterPacking) Pack(packed, source []byte, first int) {
	for rows, length := floats(source), 2*p.depth; len(rows) > 0; {
		group, col := first/p.cols, first%p.cols
		lane := col % p.isa.Panel
		n := min(len(rows)/length, p.isa.Panel-lane, p.cols-col)
		p.packFilters(p.at(floats(packed)[group*p.size():], 0, col-lane).From(0, lane), kernel.Matrix{Data: rows, Stride: length}, n)
		rows, first = rows[n*length:], first+n
	}
}

// packFilters packs n filters into neighbouring columns of a panel. It transposes them a part at a time into
// a buffer, where the two halves of a pair are then in the same column.
func (p pairFilterPacking) packFilters(to, filters kernel.Matrix, n int) {
	const maxPairs = 32
	var storage [2 * maxPairs * maxPanel]float32
	buffer := kernel.Matrix{Data: storage[:], Stride: maxPanel}
	pairs, step := p.depth/p.taps, max(maxPairs/p.taps, 1)
	byTap := func(pair, tap int) kernel.Matrix {
		return kernel.Matrix{Data: to.From(tap*pairs+pair, 0).Data, Stride: pairs * to.Stride}
	}
	for pair := 0; pair < pairs; pair += step {
		count, from := min(step, pairs-pair), filters.From(0, 2*pair*p.taps)
		switch {
		case p.taps == 1:
			p.floats.Transpose(buffer, from, n, 2*count)
			even := kernel.Matrix{Data: buffer.Data, Stride: 2 * maxPanel}
			p.isa.PairRows(to.From(pair, 0), even, even.From(0, maxPanel), count, n)
		case p.taps <= maxPairs:
			p.floats.Transpose(buffer, from, n, 2*count*p.taps)
			for i := range count {
				p.isa.PairRows(byTap(pair+i, 0), buffer.From(2*i*p.taps, 0), buffer.From((2*i+1)*p.taps, 0), p.taps, n)
			}
		default:
			for tap := 0; tap < p.taps; tap += maxPairs {
				taps, second := min(maxPairs, p.taps-tap), buffer.From(maxPairs, 0)
				p.floats.Transpose(buffer, from.From(0, tap), n, taps)
				p.floats.Transpose(second, from.From(0, p.taps+tap), n, taps)
				p.isa.PairRows(byTap(pair, tap), buffer, second, taps, n)
			}
		}
	}
}

// pairTransposePacking is convTransposePacking for pairs. Each of its rows is two rows of the source.
type pairTransposePacking pairFilterPacking

func (p pairTransposePacking) Len() int { return p.groups * p.taps * p.size() }

func (p pairTransposePacking) Rows() (count, length, together int) {
	return p.groups * p.depth, 2 * p.cols * p.taps, 1
}

func (p pairTransposePacking) Pack(packed, source []byte, first int) {
	const maxTapsTogether = 16
	var storage [maxPanel * maxTapsTogether]float32
	buffer := kernel.Matrix{Data: storage[:], Stride: maxTapsTogether}
	for rows := floats(source); len(rows) > 0; rows, first = rows[2*p.cols*p.taps:], first+1 {
		for col := 0; col < p.cols; col += p.isa.Panel {
			for tap := 0; tap < p.taps; tap += maxTapsTogether {
				cols, taps := min(p.isa.Panel, p.cols-col), min(maxTapsTogether, p.taps-tap)
				from := kernel.Matrix{Data: rows, Stride: p.taps}.From(col, tap)
				p.isa.PairRows(buffer, from, from.From(p.cols, 0), cols, taps)
				to := p.at(floats(packed)[(first/p.depth*p.taps+tap)*p.size():], first%p.depth, col)
				to.Stride = p.size()
				p.floats.Transpose(to, buffer, cols, taps)
			}
		}
	}
}
