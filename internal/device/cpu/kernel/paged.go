package kernel

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// These kernels compute attention over pages of float16 keys and values. Both are stored as lines of LineElements
// elements, which is one cache line. A line of keys has one element of a head for each of a page's positions. A line
// of values has LineElements elements of one position, and the lines of all positions form a strip.
//
// Lanes thus run across the results of both products, and each result is one chain of fused multiply-adds in the order
// of the lines. Its bits do not depend on how many rows are computed together.

// The size of a line.
const (
	LineElements = 32
	LineBytes    = 2 * LineElements
)

// maxWholeLineRows is the most rows whose sums for a whole line fit in the registers of AVX2 and NEON.
const maxWholeLineRows = 3

// Lines is the same part of several pages: in each, the lines from a byte offset on.
type Lines struct {
	Pages  [][]byte
	Offset int
	// Wide means that the elements are float32, as WidenLines writes them.
	Wide bool
}

// form returns 0 for float16 and 1 for float32.
func (l *Lines) form() int {
	if l.Wide {
		return 1
	}
	return 0
}

func (l *Lines) lineBytes() int { return LineBytes << l.form() }

// from returns the part that starts at a page, and at a line of each page.
func (l *Lines) from(page, line int) Lines {
	return Lines{l.Pages[page:], l.Offset + line*l.lineBytes(), l.Wide}
}

// read returns a line of a page as floats.
func (l *Lines) read(page, line int) (floats [LineElements]float32) {
	data := l.Pages[page][l.Offset+line*l.lineBytes():][:l.lineBytes()]
	if l.Wide {
		return [LineElements]float32(tensor.As[float32](data))
	}
	for i := range floats {
		floats[i] = Float16.read(data[2*i:])
	}
	return floats
}

// pageArgs is what the kernels that go through pages read.
type pageArgs struct {
	a, c     Matrix
	b, ahead Lines
	pages    int
	depth    int // lines in each page
	// The kernel counts the bytes of a row of a from negativeDepth up to zero.
	negativeDepth int
}

// finish checks that the lines are there, and completes the arguments.
func (a *pageArgs) finish() {
	_ = a.ahead.Pages[a.pages-1]
	for _, page := range a.b.Pages[:a.pages] {
		_ = page[a.b.Offset:][a.depth*a.b.lineBytes()-1]
	}
	a.negativeDepth = -4 * a.depth
}

// WidenLines sets dst to the first count lines of each page in turn. Products then give the same bits from that copy,
// and need not convert it for each tile of rows.
//
// This kernel and the products prefetch a line of ahead for each line of float16 that they read. So ahead has at least
// as many pages, but they may have any length.
func (isa *ISA) WidenLines(dst []float32, count int, lines, ahead Lines) {
	args := pageArgs{c: Matrix{Data: dst[:len(lines.Pages)*count*LineElements]}, b: lines, ahead: ahead, pages: len(lines.Pages), depth: count}
	args.finish()
	if isa.table != nil {
		call(isa.table.paged.widenLines, &args)
		return
	}
	for i := range args.pages * count {
		line := lines.read(i/count, i%count)
		copy(dst[i*LineElements:], line[:])
	}
}

// ScoreKeys sets the rows of scores to the products of the rows of queries with the keys of each page in turn. There
// are at most TileRows queries, of size elements.
func (isa *ISA) ScoreKeys(scores, queries Matrix, rows, size int, keys, ahead Lines) {
	scores.check(rows, len(keys.Pages)*LineElements)
	queries.check(rows, size)
	if isa.table != nil {
		args := pageArgs{a: queries, c: scores, b: keys, ahead: ahead, pages: len(keys.Pages), depth: size}
		isa.multiplyLines(isa.table.paged.scoreKeys[keys.form()][rows-1], args, rows)
		return
	}
	for page := range keys.Pages {
		part := scores.From(0, page*LineElements)
		for r := range rows {
			clear(part.row(r, LineElements))
		}
		for k := range size {
			addLine(part, queries.From(0, k), rows, keys.read(page, k))
		}
	}
}

// MixValues adds to the rows of sums, which have one line's elements, a strip's values at positions [from, to)
// times the weights. Positions and the columns of weights count from the start of the first page. There are at most
// TileRows rows.
func (isa *ISA) MixValues(sums, weights Matrix, rows, from, to int, values, ahead Lines) {
	sums.check(rows, LineElements)
	weights.check(rows, to)
	for from < to {
		page, line := from/LineElements, from%LineElements
		if isa.table == nil {
			addLine(sums, weights.From(0, from), rows, values.read(page, line))
			from++
			continue
		}
		args := pageArgs{a: weights.From(0, from), c: sums, b: values.from(page, line), ahead: ahead.from(page, line)}
		args.pages, args.depth = 1, min(LineElements-line, to-from)
		if args.depth == LineElements {
			args.pages = (to - from) / LineElements
		}
		from += args.pages * args.depth
		isa.multiplyLines(isa.table.paged.mixValues[values.form()][rows-1], args, rows)
	}
}

// multiplyLines calls a kernel for whole lines, or once for each half of them if that is all that its registers hold.
func (isa *ISA) multiplyLines(kernel uintptr, args pageArgs, rows int) {
	args.finish()
	callFlushing(kernel, &args)
	if rows > maxWholeLineRows && isa.Lanes < maxLanes {
		args.c = args.c.From(0, LineElements/2)
		args.b.Offset += args.b.lineBytes() / 2
		callFlushing(kernel, &args)
	}
}

// addLine adds to each row of sums a line times the first element of that row of factors.
func addLine(sums, factors Matrix, rows int, line [LineElements]float32) {
	for r := range rows {
		out, factor := sums.row(r, LineElements), factors.Data[r*factors.Stride]
		for i, x := range line {
			out[i] += factor * x
		}
	}
}

// A running softmax lets a query attend to its keys a span at a time. Its state is a row of floats with three parts.
const (
	// The largest score so far, in each lane of a vector, comes first. SoftmaxWeights is the offset of partial sums
	// of the weights, which are the exponentials of the scores less that largest one.
	SoftmaxWeights = maxLanes
	// SoftmaxValues is the offset of the sums of the values times their weights. There is a multiple of LineElements of them.
	SoftmaxValues = 2 * maxLanes
)

// ResetSoftmax sets rows of states to that of a query which has seen no key.
func ResetSoftmax(states Matrix, rows int) {
	clear(states.Data[:rows*states.Stride])
	for r := range rows {
		// A finite value makes a span with only hidden keys leave the state as it is.
		for i, top := 0, states.row(r, SoftmaxWeights); i < len(top); i++ {
			top[i] = -math.MaxFloat32
		}
	}
}

// softmaxArgs is what the kernels of a running softmax read. Their states are dst, whose Stride is also their length.
type softmaxArgs struct {
	rowArgs
	sums int // the floats of a state from SoftmaxWeights on
}

// ExtendSoftmax turns rows of scores into weights, and rescales each state for them. The caller then adds the weighted
// values. cols is a multiple of LineElements. Scores of minus infinity change no bit of a state.
func (isa *ISA) ExtendSoftmax(states, scores Matrix, rows, cols int) {
	states.check(rows, states.Stride)
	scores.check(rows, cols)
	if isa.table != nil {
		callFlushing(isa.table.paged.extendSoftmax, &softmaxArgs{rowArgs{dst: states, a: scores, rows: rows, cols: cols}, states.Stride - SoftmaxWeights})
		return
	}
	for r := range rows {
		state, row := states.row(r, states.Stride), scores.row(r, cols)
		raiseTop(state, slices.Max(row))
		for i, score := range row {
			row[i] = float32(math.Exp(float64(score - state[0])))
			state[SoftmaxWeights+i%maxLanes] += row[i]
		}
	}
}

// raiseTop rescales a state, if need be, so that its largest score is at least top.
func raiseTop(state []float32, top float32) {
	top = max(top, state[0])
	factor := float32(math.Exp(float64(state[0] - top)))
	for i := range state {
		state[i] *= factor
	}
	state[0] = top
}

// MergeSoftmax adds to each of states the one in others, which has seen other keys.
func (isa *ISA) MergeSoftmax(states, others Matrix, rows int) {
	states.check(rows, states.Stride)
	others.check(rows, states.Stride)
	if isa.table != nil {
		callFlushing(isa.table.paged.mergeSoftmax, &softmaxArgs{rowArgs{dst: states, a: others, rows: rows}, states.Stride - SoftmaxWeights})
		return
	}
	for r := range rows {
		state, other := states.row(r, states.Stride), others.row(r, states.Stride)
		raiseTop(state, other[0])
		factor := float32(math.Exp(float64(other[0] - state[0])))
		for i := SoftmaxWeights; i < len(state); i++ {
			state[i] += factor * other[i]
		}
	}
}

// FinishSoftmax sets the rows of dst to the weighted means of the values. It overwrites the states.
func (isa *ISA) FinishSoftmax(dst, states Matrix, rows, cols int) {
	isa.Sum(states, states.From(0, SoftmaxWeights), rows, maxLanes, 1)
	isa.Zip(Div, BroadcastB, dst, states.From(0, SoftmaxValues), states, rows, cols)
}

// Rotate sets each row of dst to src's with elements i and i+half rotated as a pair, where angles has half cosines
// and then half sines. They may be the same memory.
func (isa *ISA) Rotate(dst, src Matrix, rows int, angles []float32) {
	half := len(angles) / 2
	dst.check(rows, 2*half)
	src.check(rows, 2*half)
	if isa.table != nil {
		call(isa.table.paged.rotate, &rowArgs{dst: dst, a: src, b: Matrix{Data: angles}, rows: rows, cols: half})
		return
	}
	for r := range rows {
		in, out := src.row(r, 2*half), dst.row(r, 2*half)
		for i := range half {
			x, y, cos, sin := in[i], in[half+i], angles[i], angles[half+i]
			out[i], out[half+i] = x*cos-y*sin, y*cos+x*sin
		}
	}
}

// pagedTable is the part of a table for the kernels of this file.
type pagedTable struct {
	scoreKeys, mixValues                            [2][TileRows]uintptr // by the form of the lines
	widenLines, extendSoftmax, mergeSoftmax, rotate uintptr
}
