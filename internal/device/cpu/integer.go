package cpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindIntegerMatMul, "IntegerMatMul")
	register(bindIntegerConv, "IntegerConv")
}

// The int8 kernels treat four packed bytes (a quad) as one element, so they reuse the float32
// kernels' panels, windows and blocking.

// dotPacking packs 8-bit weights into panels of quads, converting them to signed bytes. The source is
// stored as [group][cols][channel][tap], or as [channel][cols] if byRow is set.
type dotPacking struct {
	panels
	groups, channels, taps int
	byRow                  bool
	flip                   byte
}

func (p dotPacking) Len() int { return p.groups * p.size() }

func (p dotPacking) Rows() (count, length, together int) {
	if p.byRow {
		return p.channels, p.cols, 16
	}
	return p.groups * p.cols, p.channels * p.taps, p.isa.Panel
}

func (p dotPacking) Pack(dst, rows []byte, first int) {
	_, length, _ := p.Rows()
	for row := range slices.Chunk(rows, length) {
		if p.byRow {
			p.packRow(floats(dst), row, first)
		} else {
			p.packColumn(floats(dst)[first/p.cols*p.size():], row, first%p.cols)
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
	for tap := range p.taps {
		for quad := range quads {
			var bits uint32
			for i := range min(4, p.channels-4*quad) {
				bits |= uint32(column[(4*quad+i)*p.taps+tap]^p.flip) << (8 * i)
			}
			to.Data[(tap*quads+quad)*to.Stride] = math.Float32frombits(bits)
		}
	}
}

// integer computes a quantized product: the sum of (a - input zero point) * (b - weight zero point).
// The kernel sums only a*b, so its accumulators start at the correction for the zero points. The same
// kernel computes that correction, from a row of zero points and a column of ones.
type integer struct {
	panels
	floats  *kernel.ISA
	run     int
	jumps   []int
	weights packed
	flip    int32
	then    epilogue
	result  tensor.DType
	stride  int // of the result's rows

	sums, vectors, zeros, ones, terms scratchArea
}

func (b *binder) integer(packing dotPacking, run int, starts []int, rows, width int) *integer {
	q := &integer{panels: packing.panels, floats: b.isa, run: run, jumps: make([]int, len(starts)), then: b.epilogue(), result: b.Node.Outputs[0].Type}
	for i, start := range starts[1:] {
		q.jumps[i] = start - starts[i]
	}
	if b.Node.Inputs[1].Type == tensor.Uint8 {
		packing.flip, q.flip = 0x80, 128
	}
	b.rowMajor(op.BiasInput, op.WeightZero, op.ProductScale)
	q.weights, q.stride = b.pack(1, packing), packing.groups*q.cols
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
	q.isa.Multiply(&kernel.Product{A: kernel.Matrix{Data: q.zeros.floats(c, slot)}, Depth: q.depth, B: panel, C: kernel.Matrix{Data: dst}, Rows: 1, Cols: len(dst)})
}

// rowTerms returns the sum of a - zero for each row.
func (q *integer) rowTerms(c *target.Call, slot int, t *patch) []float32 {
	ones, terms := q.ones.floats(c, slot), q.terms.floats(c, slot)
	fill(ones, math.Float32frombits(0x01010101))
	q.zeroSums(c, slot, terms[:1], ones)
	int32s(terms)[0] *= -1
	p := t.product(0, t.rows)
	p.Depth, p.Jumps, p.B, p.Bias, p.C, p.Cols = q.run, q.jumps, ones, terms, kernel.Matrix{Data: terms[1:], Stride: 1}, 1
	q.isa.Multiply(&p)
	return terms[1:]
}

// compute computes the columns of a patch from t.col to end. The patch starts at element at of the
// output.
func (q *integer) compute(c *target.Call, slot int, t *patch, end, at int) {
	weights, vectors := q.weights.floats(c)[t.group*q.size():], q.vectors.floats(c, slot)
	fill(q.zeros.floats(c, slot), packedZeroPoint(c))
	var terms []float32
	for col := t.col; col < end; col += q.isa.Panel {
		n, channel, panel := min(q.isa.Panel, end-col), t.group*q.cols+col, q.at(weights, 0, col).Data
		start, factors, scales, bias := vectors[:n], vectors[maxPanel:][:n], vectors[2*maxPanel:], vectors[3*maxPanel:]
		clear(vectors)
		q.zeroSums(c, slot, start, panel)
		byChannel(factors, optional(c, op.WeightZero), channel)
		byChannel(scales[:n], optional(c, op.ProductScale), channel)
		byChannel(bias[:n], optional(c, op.BiasInput), channel)
		for i, zero := range factors {
			int32s(start)[i] *= -1
			int32s(factors)[i] = q.flip - int32(zero)
			if int32(zero) != q.flip && terms == nil {
				terms = q.rowTerms(c, slot, t)
			}
		}
		sums := kernel.Matrix{Data: q.sums.floats(c, slot), Stride: q.floats.Padded(n)}
		ahead := panel[q.depth*q.isa.Padded(n):]
		ahead = ahead[:min(len(ahead), q.depth*q.isa.Panel, max(q.size()-cachedB, 0))]
		for row, step := 0, evenPartSize(t.rows, shortBlock, kernel.TileRows); row < t.rows; row += step {
			p := t.product(row, step)
			p.Depth, p.Jumps, p.B, p.Cols, p.C, p.Bias, p.Factors = q.run, q.jumps, panel, n, sums, start, factors
			p.Start, p.Ahead = kernel.Matrix{Data: terms, Stride: 1}.From(row, 0), ahead[len(ahead)*row/t.rows:len(ahead)*(row+p.Rows)/t.rows]
			q.isa.Multiply(&p)
			q.store(c, sums, scales, bias, p.Rows, n, at+row*q.stride+channel)
		}
	}
}

func (q *integer) store(c *target.Call, sums kernel.Matrix, scales, bias []float32, rows, cols, at int) {
	isa := q.floats
	if q.result != tensor.Int32 {
		isa.Widen(kernel.Int32, sums, kernel.Bytes{Data: tensor.Raw(sums.Data), Stride: 4 * sums.Stride}, 0, scales, bias, rows, sums.Stride)
	}
	if residual := optional(c, op.ResidualInput); residual != nil {
		isa.Zip(kernel.Add, kernel.NoBroadcast, sums, sums, kernel.Matrix{Data: residual[at:], Stride: q.stride}, rows, cols)
	}
	q.then.apply(isa, sums, rows, cols)
	if q.result == tensor.Uint8 {
		isa.Quantize(kernel.Bytes{Data: c.Out[0][at:], Stride: q.stride}, sums, scalar(c, op.ResultScale), scalar(c, op.ResultZero), rows, cols)
	} else {
		isa.Copy(kernel.Matrix{Data: floats(c.Out[0])[at:], Stride: q.stride}, sums, rows, cols)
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
