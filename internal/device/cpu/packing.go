package cpu

import (
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/weight"
)

// panels is the right operand of a product as the kernel reads it: strips of columns,
// each with all its rows together. The last strip is padded to whole vectors.
type panels struct {
	isa         *kernel.ISA
	depth, cols int
}

func (p panels) size() int { return p.depth * p.isa.Padded(p.cols) }

// at returns the rows from k on of the panel that starts at a column.
func (p panels) at(data []float32, k, col int) kernel.Matrix {
	width := p.isa.Padded(min(p.isa.Panel, p.cols-col))
	return kernel.Matrix{Data: data[col*p.depth+k*width:], Stride: width}
}

// fill copies rows [k, k+depth) of a matrix whose elements are that far apart. One step must be 1.
func (p panels) fill(dst, src []float32, rowStep, colStep, k, depth int) {
	for col := 0; col < p.cols; col += p.isa.Panel {
		to, width := p.at(dst, k, col), min(p.isa.Panel, p.cols-col)
		if colStep == 1 {
			p.isa.Copy(to, kernel.Matrix{Data: src[col:], Stride: rowStep}, depth, width)
		} else {
			p.isa.Transpose(to, kernel.Matrix{Data: src[col*colStep:], Stride: colStep}, width, depth)
		}
	}
}

// rowPacking packs a matrix that is stored [depth][cols].
type rowPacking struct{ panels }

func (p rowPacking) Len() int { return p.size() }

func (p rowPacking) Rows() (count, length, together int) { return p.depth, p.cols, 16 }

func (p rowPacking) Columns() (count, unit int) { return p.cols, p.isa.Panel }

func (p rowPacking) Strip(first, count int) (strip weight.Packing, offset int) {
	p.cols = count
	return p, 4 * first * p.depth
}

func (p rowPacking) Pack(packed, source []byte, first int) {
	dst, rows := floats(packed), floats(source)
	p.fill(dst, rows, p.cols, 1, first, len(rows)/p.cols)
}

// filterPacking packs matrices that are stored [group][cols][channel][tap], into a
// depth that runs over taps and within them over channels.
type filterPacking struct {
	panels
	groups, taps int
}

func (p filterPacking) Len() int { return p.groups * p.size() }

func (p filterPacking) Rows() (count, length, together int) {
	return p.groups * p.cols, p.depth, p.isa.Panel
}

func (p filterPacking) Pack(packed, source []byte, first int) {
	dst, rows := floats(packed), floats(source)
	channels := p.depth / p.taps
	for len(rows) > 0 {
		group, col := first/p.cols, first%p.cols
		lane := col % p.isa.Panel
		n := min(len(rows)/p.depth, p.isa.Panel-lane, p.cols-col)
		to, from := p.at(dst[group*p.size():], 0, col-lane).From(0, lane), kernel.Matrix{Data: rows, Stride: p.depth}
		if p.taps == 1 {
			p.isa.Transpose(to, from, n, p.depth)
		}
		for c := 0; c < channels && p.taps > 1; c++ {
			p.isa.Transpose(kernel.Matrix{Data: to.From(c, 0).Data, Stride: channels * to.Stride}, from.From(0, c*p.taps), n, p.taps)
		}
		rows, first = rows[n*p.depth:], first+n
	}
}

// flippedPacking is filterPacking for matrices that are stored [group][channel][cols][tap], with the taps in reverse.
type flippedPacking filterPacking

func (p flippedPacking) Len() int { return p.groups * p.size() }

func (p flippedPacking) Rows() (count, length, together int) {
	return p.groups * p.depth / p.taps, p.cols * p.taps, 1
}

func (p flippedPacking) Pack(packed, source []byte, first int) {
	dst, rows := floats(packed), floats(source)
	for channels := p.depth / p.taps; len(rows) > 0; rows, first = rows[p.cols*p.taps:], first+1 {
		for col := 0; col < p.cols; col += p.isa.Panel {
			to, width := p.at(dst[first/channels*p.size():], first%channels, col), min(p.isa.Panel, p.cols-col)
			for tap := range p.taps {
				out, in := to.From((p.taps-1-tap)*channels, 0).Data[:width], rows[col*p.taps+tap:]
				for i := range out {
					out[i] = in[i*p.taps]
				}
			}
		}
	}
}

// tapPacking transposes a depthwise weight from [channel][tap] to [tap][channel].
type tapPacking struct {
	isa            *kernel.ISA
	channels, taps int
}

func (p tapPacking) Len() int { return p.channels * p.taps }

func (p tapPacking) Rows() (count, length, together int) { return p.channels, p.taps, 16 }

func (p tapPacking) Pack(packed, source []byte, first int) {
	dst, rows := floats(packed), floats(source)
	p.isa.Transpose(kernel.Matrix{Data: dst[first:], Stride: p.channels}, kernel.Matrix{Data: rows, Stride: p.taps}, len(rows)/p.taps, p.taps)
}

// convTransposePacking packs a transposed convolution's weight, stored [group][depth][cols][tap],
// into one matrix for each group and tap.
type convTransposePacking struct {
	panels
	groups, taps int
}

func (p convTransposePacking) Len() int { return p.groups * p.taps * p.size() }

func (p convTransposePacking) Rows() (count, length, together int) {
	return p.groups * p.depth, p.cols * p.taps, 1
}

func (p convTransposePacking) Pack(packed, source []byte, first int) {
	dst, rows := floats(packed), floats(source)
	for ; len(rows) > 0; rows, first = rows[p.cols*p.taps:], first+1 {
		for col := 0; col < p.cols; col += p.isa.Panel {
			to := p.at(dst[first/p.depth*p.taps*p.size():], first%p.depth, col)
			to.Stride = p.size()
			p.isa.Transpose(to, kernel.Matrix{Data: rows[col*p.taps:], Stride: p.taps}, min(p.isa.Panel, p.cols-col), p.taps)
		}
	}
}
