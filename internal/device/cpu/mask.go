package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A block's keys are examined in spans of wideSpan, and where the mask varies over one, in spans of narrowSpan.
const wideSpan, narrowSpan = 256, 16

// A maskFormula computes attention's mask for one block of queries at a time. Most of a mask is made
// of large constant areas, which it finds by interval arithmetic, so it evaluates few elements one by one.
type maskFormula struct {
	isa         *kernel.ISA
	operands    []maskOperand
	terms       []maskTerm
	readsScores bool
	// For each thread, these hold an interval for each operand and term, and a span of elements for each term.
	intervals, spans scratchArea
}

type maskOperand struct {
	dtype            tensor.DType
	batch            tensor.Layout
	rowStep, colStep int // colStep is 0 or 1
}

type maskTerm struct {
	op.MaskTerm
	f       kernel.Func
	row     loop
	colStep int // 0 if it does not vary along the keys
}

// maskFormula prepares the node's formula for scores of the given shape, or returns nil if it has none.
func (b *binder) maskFormula(scores tensor.Shape, width int) *maskFormula {
	formula, last := op.MaskFormulaOf(b.Node), len(scores)-1
	if formula == nil {
		return nil
	}
	m := &maskFormula{isa: b.isa}
	var values []*graph.Value
	var colSteps []int
	for i := op.MaskOperands; i < len(b.In); i++ {
		l := b.rowsOf(i, scores[:last-1]).Broadcast(scores)
		m.operands = append(m.operands, maskOperand{b.Node.Inputs[i].Type, l.Sub(0, last-1), l.Strides[last-1], l.Strides[last]})
		values, colSteps = append(values, &graph.Value{Type: b.Node.Inputs[i].Type}), append(colSteps, l.Strides[last])
	}
	for _, t := range formula {
		term, n := maskTerm{MaskTerm: t}, &graph.Node{Op: t.Op, Attrs: t.Attrs, Outputs: []*graph.Value{{Type: t.Type}}}
		for _, arg := range t.Args {
			n.Inputs, term.colStep = append(n.Inputs, values[arg]), max(term.colStep, colSteps[arg])
		}
		switch t.Op {
		case op.Scores:
			term.colStep, m.readsScores = 1, true
		case "":
			term.f = kernelFunc(t.Func)
		default:
			term.row = (&binder{Binding: &target.Binding{Node: n}, isa: b.isa}).elementLoop()
		}
		m.terms, values, colSteps = append(m.terms, term), append(values, n.Outputs[0]), append(colSteps, term.colStep)
	}
	m.intervals, m.spans = b.reserve(4*len(values), width), b.reserve(2*wideSpan*len(m.terms), width)
	return m
}

// A maskBlock is the mask of some queries of one head, which it writes to out.
type maskBlock struct {
	*maskFormula
	call                  *target.Call
	head, row, rows, slot int
	out                   kernel.Matrix
	// Keys [first, end) have been written. While skipping, those before and after them that no query sees are left out.
	first, end int
	skipping   bool
}

// write computes the mask, and returns the range of keys that the queries must attend to. Keys outside
// it have zero weight, unless some query sees no key at all, in which case the range is all the keys.
func (b *maskBlock) write(keys int) (first, end int) {
	b.writeKeys(keys, true)
	if !b.eachQuerySeesAKey() {
		b.writeKeys(keys, false)
	}
	return b.first, b.end
}

func (b *maskBlock) writeKeys(keys int, skipping bool) {
	b.first, b.end, b.skipping = 0, 0, skipping
	for from := 0; from < keys; from += wideSpan {
		b.writeSpan(from, min(from+wideSpan, keys))
	}
}

func (b *maskBlock) eachQuerySeesAKey() bool {
	for r := range b.rows {
		line, col := b.out.From(r, 0).Data, b.first
		for col < b.end && !(line[col] > maskedOut/2) {
			col++
		}
		if col == b.end {
			return false
		}
	}
	return true
}

func (b *maskBlock) writeSpan(from, to int) {
	if b.writeConstant(b.bounds(from, to), from, to) {
		return
	}
	varying := from // the first of the keys that wait to be evaluated together
	for ; from < to; from += narrowSpan {
		end := min(from+narrowSpan, to)
		if x := b.bounds(from, end); x.isPoint() || b.skips(x) {
			b.evaluate(varying, from)
			b.writeConstant(x, from, end)
			varying = end
		}
	}
	b.evaluate(varying, to)
}

func (b *maskBlock) skips(x interval) bool { return b.skipping && x.high <= maskedOut }

// writeConstant writes or skips keys [from, to) if the bounds of their mask allow it, and reports whether they do.
func (b *maskBlock) writeConstant(x interval, from, to int) bool {
	if b.skips(x) {
		return true
	}
	if x.isPoint() {
		b.extend(from, to)
		b.fill(float32(x.low), from, to)
	}
	return x.isPoint()
}

// extend adds keys [from, to) to the written range, and hides the skipped keys that the range then includes.
func (b *maskBlock) extend(from, to int) {
	if b.end == 0 { // keys are packed in panels, so the range starts with one
		b.first = from / b.isa.Panel * b.isa.Panel
		b.end = b.first
	}
	b.fill(float32(math.Inf(-1)), b.end, from)
	b.end = to
}

func (b *maskBlock) fill(x float32, from, to int) {
	line := b.out.Data[from:to]
	for i := range line {
		line[i] = x
	}
	for r := 1; r < b.rows; r++ {
		copy(b.out.From(r, from).Data, line)
	}
}

// operandAt returns an operand's elements from one query and key on.
func (b *maskBlock) operandAt(i, row, col int) []byte {
	x := &b.operands[i]
	return b.call.In[op.MaskOperands+i][(x.batch.Offset(b.head)+(b.row+row)*x.rowStep+col*x.colStep)*x.dtype.Size():]
}

// evaluate computes the mask of keys [from, to) element by element, with the loops that the plain operators use.
func (b *maskBlock) evaluate(from, to int) {
	if from == to {
		return
	}
	b.extend(from, to)
	spans := b.spans.bytes(b.call, b.slot)
	for r := range b.rows {
		var result []byte
		for i := range b.terms {
			t := &b.terms[i]
			var in [3]strided
			for k, arg := range t.Args {
				if earlier := arg - len(b.operands); earlier >= 0 {
					in[k] = strided{spans[8*wideSpan*earlier:], b.terms[earlier].colStep}
				} else {
					in[k] = strided{b.operandAt(arg, r, from), b.operands[arg].colStep}
				}
			}
			count := max((to-from)*t.colStep, 1)
			result = spans[8*wideSpan*i:][:count*t.Type.Size()]
			switch t.Op {
			case op.Scores:
				copy(floats(result), b.out.From(r, from).Data)
			case "":
				b.isa.Map(&t.f, kernel.Matrix{Data: floats(result)}, kernel.Matrix{Data: floats(in[0].data)}, 1, count)
			default:
				if err := t.row(result, in); err != nil {
					fail(b.call, err)
				}
			}
		}
		line := b.out.From(r, from).Data[:to-from]
		for col := copy(line, floats(result)); col < len(line); col++ {
			line[col] = line[0]
		}
	}
}
