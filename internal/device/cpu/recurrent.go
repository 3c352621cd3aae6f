package cpu

import (
	"fmt"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxRecurrentRows is how many rows (time steps times sequences) are multiplied by the input weights in one
// product. It keeps the scratch memory independent of the number of steps.
const maxRecurrentRows = 48

// A recurrence is what the kernels of LSTM, GRU and RNN and of their gradient have in common. They run each
// direction, and each group of sequences, as a task of its own.
type recurrence struct {
	op.Cell
	isa                            *kernel.ISA
	directions, steps, batch, size int
	group, groups                  int   // sequences in a task, and tasks in a direction
	y, state                       []int // strides, with time or direction first
	reversed, inputForgets         bool
	activations                    []gateFunc // those of one direction, and then those of the other
	// productWidth is how many threads share each product. It is above 1 only if the tasks run one at a time.
	productWidth int
}

func (b *binder) newRecurrence(steps, batch int) recurrence {
	n, weights := b.Node, b.Node.Inputs[op.LSTMRecurrence].Shape
	l := recurrence{
		Cell: op.CellOf(n), isa: b.isa, directions: weights[0], steps: steps, batch: batch, size: weights[2],
		reversed: n.Attrs.Text("direction", "") == "reverse", inputForgets: n.Attrs.Flag("input_forget"),
	}
	stateOrder, yOrder := []int{0, 1, 2}, []int{0, 1, 2, 3}
	if n.Attrs.Flag("layout") {
		stateOrder, yOrder = []int{1, 0, 2}, []int{2, 0, 1, 3}
	}
	l.y = tensor.Ordered(tensor.Shape{steps, l.directions, batch, l.size}, yOrder).Strides
	l.state = tensor.Ordered(tensor.Shape{l.directions, batch, l.size}, stateOrder).Strides
	each := min(l.Gates, 1+l.States) // how many functions a direction has
	for i, a := range op.Activations(n, l.directions)[:each*l.directions] {
		clip := n.Attrs.Float("clip", 0)
		if i%each == 2 { // the function of an LSTM's cell
			clip = 0
		}
		l.activations = append(l.activations, newGateFunc(a, clip))
	}
	b.rowMajor(op.LSTMLengths, op.LSTMHidden, op.LSTMCell, op.LSTMPeepholes)
	if b.has(op.LSTMLengths) {
		b.serial(func(c *target.Call) {
			for _, length := range tensor.As[int32](c.In[op.LSTMLengths]) {
				if length < 0 || int(length) > steps {
					fail(c, fmt.Errorf("a sequence length of %d is outside 0 to %d", length, steps))
				}
			}
		})
	}
	return l
}

// split divides the work among threads, and returns how many tasks run at once. depth is the number of
// multiplications for each of a step's sums.
func (l *recurrence) split(b *binder, depth int) (width int) {
	cols, sequences := l.Gates*l.size, l.directions*l.batch
	b.Flops = 2 * int64(sequences*l.steps) * int64(cols*depth)
	width, l.productWidth = b.width(b.productCycles(sequences*l.steps, cols, depth)), 1
	// With few sequences and large weights, more threads are kept busy by sharing each step's product.
	if shared := b.width(b.productCycles(l.batch, cols, l.size)); min(shared, ceilDiv(l.size, l.isa.Panel)) > sequences {
		width, l.productWidth = 1, shared
	}
	l.group = evenPartSize(l.batch, min(ceilDiv(sequences, width), maxRecurrentRows), 1)
	l.groups = ceilDiv(l.batch, l.group)
	return min(width, l.directions*l.groups)
}

// isActive reports whether a step lies within the length of a sequence.
func isActive(c *target.Call, step, sequence int) bool {
	return len(c.In) <= op.LSTMLengths || len(c.In[op.LSTMLengths]) == 0 || step < int(tensor.As[int32](c.In[op.LSTMLengths])[sequence])
}

// isReversed reports whether a direction takes the steps from last to first.
func (l *recurrence) isReversed(direction int) bool { return l.reversed || direction == 1 }

func (l *recurrence) functionsOf(direction int) []gateFunc {
	return l.activations[direction*len(l.activations)/l.directions:]
}

// A sequenceGroup is the sequences of one task. Its methods work on matrices with a row for each of them.
type sequenceGroup struct {
	*recurrence
	call                   *target.Call
	direction, first, rows int
	functions              []gateFunc
	peepholes              kernel.Matrix // with the same row for every sequence
	free                   []float32     // the scratch memory that take has not handed out
	temporary              kernel.Matrix // for use within one method
	shared                 *sharedProduct
}

func (l *recurrence) newGroup(c *target.Call, task int, scratch []float32) sequenceGroup {
	g := sequenceGroup{recurrence: l, call: c, direction: task / l.groups, first: task % l.groups * l.group, free: scratch}
	g.rows, g.functions = min(l.group, l.batch-g.first), l.functionsOf(g.direction)
	g.peepholes = kernel.Matrix{Data: optional(c, op.LSTMPeepholes)}.From(0, 3*l.size*g.direction)
	g.temporary = g.take(1)
	if l.productWidth > 1 {
		g.shared = new(sharedProduct)
		g.shared.phase = phase{l.productWidth, l.productWidth, g.shared.compute}
	}
	return g
}

// take returns a matrix of zeros from the scratch memory. Each row has that many vectors of the hidden size.
func (g *sequenceGroup) take(vectors int) kernel.Matrix {
	m := kernel.Matrix{Data: g.free[:g.rows*vectors*g.size], Stride: vectors * g.size}
	g.free = g.free[len(m.Data):]
	clear(m.Data)
	return m
}

// vector returns the part of m that starts at the i-th vector of each row.
func (g *sequenceGroup) vector(m kernel.Matrix, i int) kernel.Matrix { return m.From(0, i*g.size) }

// stateIn returns the group's part of an initial or last state.
func (g *sequenceGroup) stateIn(data []float32) kernel.Matrix {
	return kernel.Matrix{Data: data, Stride: g.state[1]}.From(g.first, g.direction*g.state[0])
}

// stepIn returns the group's part of a saved output, whose rows have that many vectors.
func (g *sequenceGroup) stepIn(data []byte, step, vectors int) kernel.Matrix {
	return kernel.Matrix{Data: floats(data), Stride: vectors * g.size}.From((g.direction*g.steps+step)*g.batch+g.first, 0)
}

// loadStates sets the vectors of m to the inputs LSTMHidden and LSTMCell, as far as they are present.
func (g *sequenceGroup) loadStates(m kernel.Matrix) {
	for k := range g.States {
		if given := optional(g.call, op.LSTMHidden+k); given != nil {
			g.isa.Copy(g.vector(m, k), g.stateIn(given), g.rows, g.size)
		}
	}
}

// storeStates writes the vectors of m to the outputs after the first, as far as they are present.
func (g *sequenceGroup) storeStates(m kernel.Matrix) {
	for k := range min(g.States, len(g.call.Out)-1) {
		g.isa.Copy(g.stateIn(floats(g.call.Out[1+k])), g.vector(m, k), g.rows, g.size)
	}
}

// keepActive copies that many vectors for each sequence that has the step. The rows of the others stay as they are.
func (g *sequenceGroup) keepActive(step int, dst, src kernel.Matrix, vectors int) {
	for r := range g.rows {
		if isActive(g.call, step, g.first+r) {
			copy(dst.Data[r*dst.Stride:][:vectors*g.size], src.Data[r*src.Stride:])
		}
	}
}

// store is like keepActive, but writes zeros for the other sequences.
func (g *sequenceGroup) store(step int, dst, src kernel.Matrix, vectors int) {
	for r := range g.rows {
		if row := dst.Data[r*dst.Stride:][:vectors*g.size]; isActive(g.call, step, g.first+r) {
			copy(row, src.Data[r*src.Stride:])
		} else {
			clear(row)
		}
	}
}

// zip sets the first vector of each row of dst to a f b.
func (g *sequenceGroup) zip(f kernel.BinaryOp, dst, a, b kernel.Matrix) {
	g.isa.Zip(f, kernel.NoBroadcast, dst, a, b, g.rows, g.size)
}

// addProduct adds a times b to dst, element by element. It does nothing if b is absent.
func (g *sequenceGroup) addProduct(dst, a, b kernel.Matrix) {
	if b.Data != nil {
		g.zip(kernel.Mul, g.temporary, a, b)
		g.zip(kernel.Add, dst, dst, g.temporary)
	}
}

// multiply computes all columns of p, whose right operand is the index-th of the matrices packed in weights.
func (g *sequenceGroup) multiply(by *product, p *kernel.Product, weights []float32, index int) {
	operand := rightOperand{data: weights[index*by.size():]}
	if g.shared == nil {
		by.block(p, operand, 0, by.cols)
		return
	}
	g.shared.by, g.shared.operands, g.shared.weights = by, *p, operand
	g.shared.phase.run(g.call)
}

// A sharedProduct is a product whose columns are divided among threads.
type sharedProduct struct {
	phase    phase
	by       *product
	operands kernel.Product
	weights  rightOperand
}

func (s *sharedProduct) compute(_ *target.Call, task, _ int) {
	span := roundUp(ceilDiv(s.by.cols, s.phase.tasks), s.by.isa.Panel)
	if p, from := s.operands, task*span; from < s.by.cols {
		s.by.block(&p, s.weights, from, min(from+span, s.by.cols))
	}
}
