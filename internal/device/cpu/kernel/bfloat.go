package kernel

import "math"

// A pair is two bfloat16 numbers in the bits of one float32, with the first in the low half. A product of
// pairs has half the depth of the product of floats that it stands for, and is laid out in the same way.

var portablePairs = &ISA{Name: "generic", Lanes: 8, Panel: 16, paired: true}

// roundToBFloat16 returns the bits of the nearest bfloat16, and of the even one in a tie.
func roundToBFloat16(x float32) uint32 {
	if math.IsNaN(float64(x)) {
		return 0xffff // adding to its bits could make it a number
	}
	bits := math.Float32bits(x)
	return (bits + 0x7fff + bits>>16&1) >> 16
}

func pairOf(first, second float32) float32 {
	return math.Float32frombits(roundToBFloat16(first) | roundToBFloat16(second)<<16)
}

func halvesOf(pair float32) (first, second float32) {
	bits := math.Float32bits(pair)
	return math.Float32frombits(bits << 16), math.Float32frombits(bits &^ 0xffff)
}

// PairColumns rounds each row of src, which has an even number of columns, to half as many pairs.
// It is a method of [ISA.Pairs]. Denormals may become zero, which is how the products read them anyway.
func (isa *ISA) PairColumns(dst, src Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	dst.check(rows, cols/2)
	src.check(rows, cols)
	if src.Stride == cols && dst.Stride == cols/2 {
		rows, cols = 1, rows*cols
	}
	if isa.table == nil || cols < isa.Lanes {
		for r := range rows {
			in, out := src.row(r, cols), dst.row(r, cols/2)
			for i := range out {
				out[i] = pairOf(in[2*i], in[2*i+1])
			}
		}
		return
	}
	call(isa.table.pairColumns[0], &rowArgs{dst: dst, a: src, rows: rows, cols: cols / isa.Lanes})
	if last := cols - isa.Lanes; cols%isa.Lanes != 0 { // a vector that overlaps the others finishes each row
		call(isa.table.pairColumns[0], &rowArgs{dst: dst.From(0, last/2), a: src.From(0, last), rows: rows, cols: 1})
	}
}

// PairRows rounds each element of first, and the same element of second, to a pair. It is a method of [ISA.Pairs].
func (isa *ISA) PairRows(dst, first, second Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	dst.check(rows, cols)
	first.check(rows, cols)
	second.check(rows, cols)
	if isa.table != nil {
		call(isa.table.pairRows, &rowArgs{dst: dst, a: first, b: second, rows: rows, cols: cols})
		return
	}
	for r := range rows {
		a, b, out := first.row(r, cols), second.row(r, cols), dst.row(r, cols)
		for i := range out {
			out[i] = pairOf(a[i], b[i])
		}
	}
}

// multiplyTallTiles computes the first rows of a narrow product, and returns how many are left. The usual tile
// would have too few sums to hide the latency of the bfloat16 instructions, so it uses one twice as tall.
func (isa *ISA) multiplyTallTiles(p *Product, vectors int) (left int) {
	const tallRows = 2 * TileRows
	if p.Width != 0 && p.Width < tallRows {
		return p.Rows
	}
	p.aheadStep = 0
	ahead := p.Ahead
	for left, p.Ahead = p.Rows, p.B; left >= tallRows; {
		kernel, rows := isa.table.tallPairs[vectors-1], tallRows
		p.tiles = min(left, p.left) / tallRows
		if p.tiles == 0 { // only the usual tile can cross the end of a line
			kernel, rows, p.tiles = isa.table.product[(TileRows-1)*maxTileVectors+vectors-1], TileRows, 1
		}
		left -= p.tiles * rows
		callFlushing(kernel, p)
	}
	p.Ahead = ahead
	return left
}

// addPairProducts is addProducts for pairs.
func addPairProducts(sums *[8]float32, depth int, a, b Matrix) {
	for k := range depth {
		x0, x1 := halvesOf(a.Data[k*a.Stride])
		for i, pair := range (*[8]float32)(b.Data[k*b.Stride:]) {
			y0, y1 := halvesOf(pair)
			sums[i] = sums[i] + x1*y1 + x0*y0
		}
	}
}
