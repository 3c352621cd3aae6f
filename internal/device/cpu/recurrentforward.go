package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindRecurrent, "LSTM", "GRU", "RNN") }

// The order of the gates in the weights of an LSTM.
const (
	lstmIn = iota
	lstmOut
	lstmForget
	lstmCandidate
)

// The order of the gates in the weights of a GRU. If it resets late, its sums have one more vector.
const (
	gruUpdate = iota
	gruReset
	gruCandidate
	gruProduct
)

// A recurrentForward is the float32 kernel of LSTM, GRU and RNN.
type recurrentForward struct {
	recurrence
	input, hidden *product
	w, r          packed
	x             []int // strides, with time first
	ahead         int   // steps whose inputs are multiplied together
	saves         bool
	scratch       scratchArea
}

func bindRecurrent(b *binder) {
	n := b.Node
	b.rowMajor(op.LSTMBias)
	x := b.rowsOf(op.LSTMInput, n.Inputs[op.LSTMInput].Shape[:1])
	if n.Attrs.Flag("layout") {
		x = x.Permute([]int{1, 0, 2})
	}
	l := &recurrentForward{recurrence: b.newRecurrence(x.Shape[0], x.Shape[1]), x: x.Strides, saves: op.SavesSteps(n)}
	if n.Inputs[op.LSTMInput].Type == tensor.Float64 && l.Name != "LSTM" {
		b.recurrentFloat64(l.recurrence, x)
		return
	}
	if !b.isFloat32() {
		return
	}
	parts := 1
	if l.Name == "GRU" && !l.ResetsLate { // its last gate multiplies another state than the first two
		parts = l.Gates
	}
	l.input = newProduct(b.isa, l.Gates*l.size, x.Shape[2], wholeRow, nil)
	l.hidden = newProduct(b.isa, l.Gates/parts*l.size, l.size, wholeRow, nil)
	l.w = b.pack(op.LSTMWeights, filterPacking{l.input.panels, l.directions, 1})
	l.r = b.pack(op.LSTMRecurrence, filterPacking{l.hidden.panels, l.directions * parts, 1})

	width := l.split(b, l.size+x.Shape[2])
	l.ahead = max(min(maxRecurrentRows/l.group, l.steps), 1)
	l.scratch = b.reserve(l.group*l.size*(1+l.Saved+l.States+l.Gates+l.ahead*l.Sums), width)
	b.add(l.directions*l.groups, width, l.compute)
}

// A forwardTask takes a group of sequences through their steps. It computes each step for all of them, and keeps
// the results of those that are long enough to have it.
type forwardTask struct {
	sequenceGroup
	hidden  *product
	weights []float32     // of the recurrence
	bias    kernel.Matrix // of the recurrence
	// before has the states before the step, in the form that op.SaveSteps describes, and after has those after it.
	before, after kernel.Matrix
	gates         kernel.Matrix
}

func (l *recurrentForward) compute(c *target.Call, task, slot int) {
	t := forwardTask{sequenceGroup: l.newGroup(c, task, l.scratch.floats(c, slot)), hidden: l.hidden, weights: l.r.floats(c)}
	t.before, t.after, t.gates = t.take(l.Saved), t.take(l.States), t.take(l.Gates)
	biases := kernel.Matrix{Data: optional(c, op.LSTMBias), Stride: l.Gates * l.size}.From(2*t.direction, 0)
	t.bias = biases.From(1, 0)
	t.loadStates(t.before)
	chunk, reversed := kernel.Matrix{Data: t.free, Stride: l.Sums * l.size}, l.isReversed(t.direction)
	for done := 0; done < l.steps; done += l.ahead {
		count, from := min(l.ahead, l.steps-done), done
		if reversed {
			from = l.steps - done - count
		}
		t.multiply(l.input, &kernel.Product{
			A: kernel.Matrix{Data: floats(c.In[0])[from*l.x[0]+t.first*l.x[1]:], Stride: l.x[1]}, Width: t.rows, Gap: l.x[0] - t.rows*l.x[1],
			C: chunk, Bias: biases.Data, Rows: count * t.rows,
		}, l.w.floats(c), t.direction)
		for k := range count {
			if reversed {
				k = count - 1 - k
			}
			step, sums := from+k, chunk.From(k*t.rows, 0)
			t.step(sums)
			if l.saves {
				t.store(step, t.stepIn(c.Out[1+l.States], step, l.Sums), sums, l.Sums)
				t.store(step, t.stepIn(c.Out[2+l.States], step, l.Saved), t.before, l.Saved)
			}
			t.store(step, kernel.Matrix{Data: floats(c.Out[0]), Stride: l.y[2]}.From(t.first, step*l.y[0]+t.direction*l.y[1]), t.after, 1)
			t.keepActive(step, t.before, t.after, l.States)
		}
	}
	t.storeStates(t.before)
}

// step completes the sums, which begin as the products of the input, and sets the states after the step.
func (t *forwardTask) step(sums kernel.Matrix) {
	if t.Name == "GRU" {
		t.gru(sums)
		return
	}
	t.multiply(t.hidden, &kernel.Product{A: t.before, C: sums, Start: sums, Bias: t.bias.Data, Rows: t.rows}, t.weights, t.direction)
	if t.Name == "RNN" {
		t.activate(0, t.after, sums, 1)
		return
	}
	cellBefore, cell := t.vector(t.before, 1), t.vector(t.after, 1)
	if t.peepholes.Data != nil {
		t.addProduct(t.vector(sums, lstmIn), cellBefore, t.vector(t.peepholes, lstmIn))
		t.addProduct(t.vector(sums, lstmForget), cellBefore, t.vector(t.peepholes, lstmForget))
	}
	t.lstmCell(cell, t.gates, sums, cellBefore)
	out := t.vector(t.gates, lstmOut)
	if t.peepholes.Data != nil { // the output gate looks at the new cell
		t.addProduct(t.vector(sums, lstmOut), cell, t.vector(t.peepholes, lstmOut))
		t.activate(0, out, t.vector(sums, lstmOut), 1)
	}
	t.activate(2, t.after, cell, 1)
	t.zip(kernel.Mul, t.after, t.after, out)
}

// lstmCell computes the gates and the new cell of an LSTM from its sums.
func (g *sequenceGroup) lstmCell(cell, gates, sums, cellBefore kernel.Matrix) {
	in, forget, candidate := g.vector(gates, lstmIn), g.vector(gates, lstmForget), g.vector(gates, lstmCandidate)
	g.activate(0, gates, sums, lstmCandidate)
	g.activate(1, candidate, g.vector(sums, lstmCandidate), 1)
	if g.inputForgets {
		g.isa.Map(&oneMinus, forget, in, g.rows, g.size)
	}
	g.zip(kernel.Mul, cell, forget, cellBefore)
	g.addProduct(cell, in, candidate)
}

func (t *forwardTask) gru(sums kernel.Matrix) {
	update, reset, candidate := t.vector(t.gates, gruUpdate), t.vector(t.gates, gruReset), t.vector(t.gates, gruCandidate)
	if t.ResetsLate {
		t.multiply(t.hidden, &kernel.Product{A: t.before, C: t.gates, Bias: t.bias.Data, Rows: t.rows}, t.weights, t.direction)
		t.isa.Zip(kernel.Add, kernel.NoBroadcast, sums, sums, t.gates, t.rows, 2*t.size)
		t.isa.Copy(t.vector(sums, gruProduct), candidate, t.rows, t.size)
		t.activate(0, t.gates, sums, 2)
		t.addProduct(t.vector(sums, gruCandidate), reset, candidate)
	} else {
		t.addToGate(sums, gruUpdate, t.before)
		t.addToGate(sums, gruReset, t.before)
		t.activate(0, t.gates, sums, 2)
		t.zip(kernel.Mul, t.vector(t.before, 1), reset, t.before)
		t.addToGate(sums, gruCandidate, t.vector(t.before, 1))
	}
	t.activate(1, candidate, t.vector(sums, gruCandidate), 1)
	t.zip(kernel.Sub, t.after, t.before, candidate)
	t.zip(kernel.Mul, t.after, t.after, update)
	t.zip(kernel.Add, t.after, t.after, candidate)
}

// addToGate adds the recurrent product of one gate to its sum, for weights that are packed gate by gate.
func (t *forwardTask) addToGate(sums kernel.Matrix, gate int, state kernel.Matrix) {
	sum := t.vector(sums, gate)
	t.multiply(t.hidden, &kernel.Product{A: state, C: sum, Start: sum, Bias: t.vector(t.bias, gate).Data, Rows: t.rows}, t.weights, t.direction*t.Gates+gate)
}
