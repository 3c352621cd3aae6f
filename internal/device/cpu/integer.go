package cpu

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

func init() {
	register(bindIntegerMatMul, "IntegerMatMul")
	register(bindIntegerConv, "IntegerConv")
}

// The int8 kernels treat four packed bytes (a quad) as one element, so they reuse the float32
// kernels' panels, windows and blocking.

// dotPacking packs 8-bit weights into panels of quads, converting them to signed bytes. The source is
// stored as [group][cols][channel][tap], or as [channel][cols] if byRow is set. Unless it is, the
// panels are followed by the sum of each column, as an int32.
type dotPacking struct {
	panels
	groups, channels, taps int
	byRow                  bool
	flip                   byte
}

func (p dotPacking) Len() int {
	if p.byRow {
		return p.groups * p.size()
	}
	return p.groups * (p.size() + p.cols)
}

func (p dotPacking) Rows() (count, length, together int) {
	if p.byRow {
		return p.channels, p.cols, 16
	}
	return p.groups * p.cols, p.channels * p.taps, p.isa.Panel
}

func (p dotPacking) Columns() (count, unit int) {
	if !p.byRow {
		return 0, 0
	}
	return p.cols, p.isa.Panel
}

func (p dotPacking) Strip(first, count int) (strip weight.Packing, offset int) {
	p.cols = count
	return p, 4 * first * p.depth
}

func (p dotPacking) Pack(dst, rows []byte, first int) {
	_, length, _ := p.Rows()
	for row := range slices.Chunk(rows, length) {
		if p.byRow {
			p.packRow(floats(dst), row, first)
		} else {
			p.packColumn(floats(dst)[first/p.cols*p.size():], row, first%p.cols)
			tensor.As[int32](dst)[p.groups*p.size()+first] = sumSigned(row, p.flip)
		}
		first++
	}
}

func (p dotPacking) packRow(dst []float32, row []byte, k int) {
	for col := 0; col < p.cols; col += p.isa.Panel {
		out := tensor.Raw(p.at(dst, k/4, col).Data)
		for i, x := range row[col:min(col+p.isa.Panel, p.cols)] {
			out[4*i+k%4] = x ^ p.flip
			if k == p.channels-1 {
				clear(out[4*i+k%4+1 : 4*i+4])
			}
		}
	}
}

func (p dotPacking) packColumn(dst []float32, column []byte, col int) {
	lane, quads := col%p.isa.Panel, p.depth/p.taps
	to := p.at(dst, 0, col-lane).From(0, lane)
	whole, flip := p.channels/4, uint32(p.flip)*0x01010101
	for tap := range p.taps {
		out, in := to.Data[tap*quads*to.Stride:], column[tap:]
		for quad := range whole {
			at := 4 * quad * p.taps
			bits := uint32(in[at]) | uint32(in[at+p.taps])<<8 | uint32(in[at+2*p.taps])<<16 | uint32(in[at+3*p.taps])<<24
			out[quad*to.Stride] = math.Float32frombits(bits ^ flip)
		}
		if whole < quads {
			var bits uint32
			for i := range p.channels % 4 {
				bits |= uint32(in[(4*whole+i)*p.taps]^p.flip) << (8 * i)
			}
			out[whole*to.Stride] = math.Float32frombits(bits)
		}
	}
}

// sumSigned returns the sum of some bytes, each read as signed once it is flipped.
func sumSigned(data []byte, flip byte) (sum int32) {
	const evenBytes = 0x00ff00ff00ff00ff
	unsign := uint64(flip^0x80) * 0x0101010101010101
	for ; len(data) >= 8; data = data[8:] {
		eight := binary.LittleEndian.Uint64(data) ^ unsign
		sum += int32((eight&evenBytes+eight>>8&evenBytes)*0x0001000100010001>>48) - 8*128
	}
	for _, x := range data {
		sum += int32(int8(x ^ flip))
	}
	return sum
}

// integer computes a quantized product: the sum of (a - input zero point) * (b - weight zero point).
// The kernel sums only a*b, so its accumulators start at the correction for the zero points. What the
// packed weight does not hold of that, the same kernel computes, from a row of zero points and a column of ones.
type integer struct {
	panels
	integerStore
	run     int
	jumps   []int
	weights packed
	flip    int32
	// columnSums is where the sums of the columns start in the packed weight, or 0 if it has none.
	columnSums int

	sums, vectors, zeros, ones, terms scratchArea
}

func (b *binder) integer(packing dotPacking, run int, starts []int, rows, width int) *integer {
	q := &integer{panels: packing.panels, integerStore: b.integerStore(packing.groups * packing.cols), run: run, jumps: make([]int, len(starts))}
	for i, start := range starts[1:] {
		q.jumps[i] = start - starts[i]
	}
	if b.Node.Inputs[1].Type == tensor.Uint8 {
		packing.flip, q.flip = 0x80, 128
	}
	if !packing.byRow {
		q.columnSums = packing.groups * q.size()
	}
	q.weights = b.pack(1, packing)
	q.sums, q.vectors, q.zeros = b.reserve(shortBlock*maxPanel, width), b.reserve(4*maxPanel, width), b.reserve(q.depth, width)
	if q.flip != 0 || b.has(op.WeightZero) {
		q.ones, q.terms = b.reserve(q.depth*q.isa.Lanes, width), b.reserve(1+rows, width)
	}
	b.Flops = 2 * int64(b.Out[0].Shape.Len()) * int64(packing.channels*packing.taps)
	return q
}

// packedZeroPoint returns the input's zero point, repeated in all four bytes of an element.
func packedZeroPoint(c *target.Call) float32 {
	return math.Float32frombits(uint32(scalar(c, op.InputZero)) * 0x01010101)
}

// byChannel fills dst from an input that has one value per channel, or a single value. An absent input
// gives zeros.
func byChannel(dst, input []float32, first int) {
	switch len(input) {
	case 0:
		clear(dst)
	case 1:
		fill(dst, input[0])
	default:
		copy(dst, input[first:])
	}
}

func int32s(quads []float32) []int32 { return tensor.As[int32](tensor.Raw(quads)) }

// zeroSums sets dst to the products of a row of zero points with a panel.
func (q *integer) zeroSums(c *target.Call, slot int, dst, panel []float32) {
	if int(scalar(c, op.InputZero)) == q.isa.Shift {
		clear(dst)
		return
	}
	zeros := q.zeros.floats(c, slot)
	fillBytes(tensor.Raw(zeros), byte(scalar(c, op.InputZero)))
	q.isa.Multiply(&kernel.Product{A: kernel.Matrix{Data: zeros}, Depth: q.depth, B: panel, C: kernel.Matrix{Data: dst}, Rows: 1, Cols: len(dst)})
}

// startSums sets dst to the correction for the input's zero point, for the panel that starts at a channel.
func (q *integer) startSums(c *target.Call, slot int, dst, panel []float32, channel int) {
	sums, factor := dst, int32(-1)
	if q.columnSums == 0 {
		q.zeroSums(c, slot, dst, panel)
	} else {
		sums, factor = q.weights.floats(c)[q.columnSums+channel:][:len(dst)], int32(q.isa.Shift)-int32(scalar(c, op.InputZero))
	}
	start := int32s(dst)
	for i, sum := range int32s(sums) {
		start[i] = factor * sum
	}
}

// rowTerms returns the sum of a - zero for each row.
func (q *integer) rowTerms(c *target.Call, slot int, t *patch) []float32 {
	ones, terms := q.ones.floats(c, slot), q.terms.floats(c, slot)
	fillBytes(tensor.Raw(ones), 1)
	q.zeroSums(c, slot, terms[:1], ones)
	int32s(terms)[0] *= -1
	p := t.product(0, t.rows)
	p.Depth, p.Jumps, p.B, p.Bias, p.C, p.Cols = q.run, q.jumps, ones, terms, kernel.Matrix{Data: terms[1:], Stride: 1}, 1
	q.isa.Multiply(&p)
	return terms[1:]
}

// rowFactors sets dst to the factors of rowTerms for the columns from a channel on, and reports whether any is not 0.
func (q *integer) rowFactors(c *target.Call, dst []float32, channel int) bool {
	byChannel(dst, optional(c, op.WeightZero), channel)
	if q.flip == 0 && bytes.Equal(tensor.Raw(dst), tensor.Raw(noOffsets[:len(dst)])) {
		return false
	}
	factors, set := int32s(dst), int32(0)
	for i, zero := range dst {
		factors[i] = q.flip - int32(zero)
		set |= factors[i]
	}
	return set != 0
}

// compute computes the columns of a patch from t.col to end. The patch starts at element at of the
// output.
func (q *integer) compute(c *target.Call, slot int, t *patch, end, at int) {
	weights, vectors := q.weights.floats(c)[t.group*q.size():], q.vectors.floats(c, slot)
	var terms []float32
	for col := t.col; col < end; col += q.isa.Panel {
		n, channel, panel := min(q.isa.Panel, end-col), t.group*q.cols+col, q.at(weights, 0, col).Data
		start, factors, scales, bias := vectors[:n], vectors[maxPanel:][:n], vectors[2*maxPanel:], vectors[3*maxPanel:]
		clear(vectors)
		q.startSums(c, slot, start, panel, channel)
		q.channelFactors(c, int32s(start), scales, bias, channel)
		if q.rowFactors(c, factors, channel) && terms == nil {
			terms = q.rowTerms(c, slot, t)
		}
		sums := kernel.Matrix{Data: q.sums.floats(c, slot), Stride: q.floats.Padded(n)}
		ahead := panel[q.depth*q.isa.Padded(n):]
		ahead = ahead[:min(len(ahead), q.depth*q.isa.Panel, max(q.size()-cachedB, 0))]
		out, storesBytes := q.byteOutput(c, q.isa, scales, bias, n)
		maxRows := shortBlock
		if storesBytes { // the buffer of sums does not limit the rows, but a call should stay short
			maxRows = max(min(blockOfA/q.depth, 16*shortBlock), shortBlock)
		}
		for row, step := 0, evenPartSize(t.rows, maxRows, kernel.TileRows); row < t.rows; row += step {
			p, first := kernel.ByteProduct{Product: t.product(row, step), Out: out}, at+row*q.stride+channel
			p.Depth, p.Jumps, p.B, p.Cols, p.C, p.Bias, p.Factors = q.run, q.jumps, panel, n, sums, start, factors
			p.Start, p.Ahead = kernel.Matrix{Data: terms, Stride: 1}.From(row, 0), ahead[len(ahead)*row/t.rows:len(ahead)*(row+p.Rows)/t.rows]
			if storesBytes {
				p.Out.Dst.Data = c.Out[0][first:]
				q.isa.MultiplyToBytes(&p)
			} else {
				q.isa.Multiply(&p.Product)
				q.store(c, sums, scales, bias, p.Rows, n, first)
			}
		}
	}
}

func bindIntegerMatMul(b *binder) {
	x, w, byRow := b.In[0].Layout.Shape, b.In[1].Layout.Shape, !b.Node.Attrs.Flag("transB")
	last := len(x) - 1
	rows, quads, cols := x[:last].Len(), x[last]/4, b.Out[0].Shape[last]
	b.rowMajor(0)
	b.likeOutput(op.ResidualInput, tensor.Axes(len(x)))
	sized, width := product{panels: panels{b.isa.Dots, quads, cols}}, b.width(b.productCycles(rows, cols, quads+8))
	split := sized.splitBlocks(rows, min(quads, maxDepth), tasksPerProduct(width, 1))
	q := b.integer(dotPacking{panels: sized.panels, groups: 1, channels: w.Len() / cols, taps: 1, byRow: byRow}, quads, wholeRow, split.rows, width)
	b.add(split.down*split.across, width, func(c *target.Call, i, slot int) {
		down, col := split.task(i)
		first := down * split.rows
		t := patch{col: col, rows: min(split.rows, rows-first), width: split.rows, lineStride: split.rows * quads}
		t.windows = kernel.Matrix{Data: floats(c.In[0])[first*quads:], Stride: quads}
		q.compute(c, slot, &t, min(col+split.span, cols), first*cols)
	})
}

func bindIntegerConv(b *binder) {
	w, in, groups := windowOf(b), b.In[0].Layout, b.Node.Attrs.Int("group", 1)
	if w.taps() > maxTaps {
		b.reject("its kernel is over the limit of %d taps", maxTaps)
		return
	}
	order, quads := channelsLast(in), slices.Clone(in.Shape)
	b.requireLayout(0, in.Same(tensor.Ordered(in.Shape, order)), order)
	if op.ByteDepthwise(b.Node) {
		out := b.output(order)
		b.likeOutput(op.ResidualInput, order)
		bindIntegerDepthwise(b, w, b.In[0].Layout, out)
		return
	}
	quads[1] /= 4
	d := &denseConv{window: w, in: imageOf(tensor.Ordered(quads, order)), out: imageOf(b.output(order)), groups: groups, channels: quads[1] / groups}
	b.likeOutput(op.ResidualInput, order)
	tasks, width := d.prepare(b, b.isa.Dots)
	run, starts := d.runs()
	q := b.integer(dotPacking{panels: d.panels, groups: groups, channels: b.In[1].Layout.Shape[1], taps: w.taps()}, run, starts, d.tile[0]*d.tile[1], width)
	b.add(tasks, width, func(c *target.Call, i, slot int) {
		t := d.patch(c, i, slot, packedZeroPoint(c))
		q.compute(c, slot, &t, min(t.col+d.span, d.cols), d.out.offset(t.n, t.z, t.y, t.x))
	})
}
