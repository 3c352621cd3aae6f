package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindRecurrentGrad, "RecurrentGrad") }

// A recurrentBackward is the kernel of RecurrentGrad. It computes the gates again from their saved sums.
type recurrentBackward struct {
	recurrence
	hidden  *product // of one gate
	r       packed
	dy      []int // strides, with time first
	scratch scratchArea
}

func bindRecurrentGrad(b *binder) {
	shape := b.Node.Inputs[op.SavedSums].Shape
	l := &recurrentBackward{recurrence: b.newRecurrence(shape[1], shape[2])}
	b.rowMajor(op.SavedSums, op.SavedStates)
	b.In[op.SavedSums].Overwrite = true
	if b.has(op.ResultGradient) {
		dy := b.requireLayout(op.ResultGradient, b.In[op.ResultGradient].Layout.Contiguous(3), tensor.Axes(4))
		if b.Node.Attrs.Flag("layout") {
			dy = dy.Permute([]int{1, 2, 0, 3})
		}
		l.dy = dy.Strides
	}
	l.hidden = newProduct(b.isa, l.size, l.size, wholeRow, nil)
	l.r = b.pack(op.LSTMRecurrence, stackPacking{l.hidden.panels, l.directions * l.Gates})
	width := l.split(b, l.size)
	l.scratch = b.reserve(l.group*l.size*(4+2*l.States+l.Gates+l.Sums), width)
	b.add(l.directions*l.groups, width, l.compute)
}

// stackPacking is rowPacking for several matrices that are stored one after the other.
type stackPacking struct {
	panels
	count int
}

func (p stackPacking) Len() int { return p.count * p.size() }

func (p stackPacking) Rows() (count, length, together int) { return p.count * p.depth, p.cols, 16 }

func (p stackPacking) Pack(packed, source []byte, first int) {
	for rows := floats(source); len(rows) > 0; {
		n := min(len(rows)/p.cols, p.depth-first%p.depth)
		p.fill(floats(packed)[first/p.depth*p.size():], rows, p.cols, 1, first%p.depth, n)
		rows, first = rows[n*p.cols:], first+n
	}
}

// A backwardTask takes a group of sequences back through their steps. A name that starts with d is a gradient.
type backwardTask struct {
	sequenceGroup
	hidden          *product
	weights         []float32
	dBefore, dAfter kernel.Matrix // of the states
	dResult         kernel.Matrix // of the step's result, which is both an output and the next hidden state
	gates, dSums    kernel.Matrix
	cell, squashed  kernel.Matrix // an LSTM's new cell, and its activation
}

func (l *recurrentBackward) compute(c *target.Call, task, slot int) {
	t := backwardTask{sequenceGroup: l.newGroup(c, task, l.scratch.floats(c, slot)), hidden: l.hidden, weights: l.r.floats(c)}
	t.dBefore, t.dAfter, t.dResult = t.take(l.States), t.take(l.States), t.take(1)
	t.gates, t.dSums, t.cell, t.squashed = t.take(l.Gates), t.take(l.Sums), t.take(1), t.take(1)
	t.loadStates(t.dAfter)
	var dPeepholes kernel.Matrix
	if t.peepholes.Data != nil {
		dPeepholes = kernel.Matrix{Data: floats(c.Out[3]), Stride: 3 * l.size}.From(t.direction*l.batch+t.first, 0)
		clear(dPeepholes.Data[:t.rows*dPeepholes.Stride])
	}
	for step := range l.steps {
		if !l.isReversed(t.direction) {
			step = l.steps - 1 - step
		}
		if l.dy == nil {
			l.isa.Copy(t.dResult, t.dAfter, t.rows, l.size)
		} else {
			dy := kernel.Matrix{Data: floats(c.In[op.ResultGradient]), Stride: l.dy[2]}
			t.zip(kernel.Add, t.dResult, t.dAfter, dy.From(t.first, step*l.dy[0]+t.direction*l.dy[1]))
		}
		sums, before := t.stepIn(c.In[op.SavedSums], step, l.Sums), t.stepIn(c.In[op.SavedStates], step, l.Saved)
		switch l.Name {
		case "LSTM":
			t.lstm(sums, t.vector(before, 1))
		case "GRU":
			t.gru(sums, before)
		default:
			t.rnn(sums)
		}
		dSums := t.stepIn(c.Out[0], step, l.Sums) // this may be the memory of sums
		t.store(step, dSums, t.dSums, l.Sums)
		t.keepActive(step, t.dAfter, t.dBefore, l.States)
		if dPeepholes.Data != nil {
			for gate, cell := range [...]kernel.Matrix{lstmIn: t.vector(before, 1), lstmOut: t.cell, lstmForget: t.vector(before, 1)} {
				t.addProduct(t.vector(dPeepholes, gate), t.vector(dSums, gate), cell)
			}
		}
	}
	t.storeStates(t.dAfter)
}

// throughWeights sets dst to start, which may be absent, plus d times the recurrence weights of one gate.
func (t *backwardTask) throughWeights(dst, start, d kernel.Matrix, gate int) {
	t.multiply(t.hidden, &kernel.Product{A: d, C: dst, Start: start, Rows: t.rows}, t.weights, t.direction*t.Gates+gate)
}

// throughGate turns the gradient of a gate, which is in dSums, into the gradient of its sum.
func (t *backwardTask) throughGate(function int, sums kernel.Matrix, gate int) {
	t.chain(function, t.vector(t.dSums, gate), t.vector(sums, gate), t.vector(t.gates, gate))
}

func (t *backwardTask) rnn(sums kernel.Matrix) {
	t.activate(0, t.gates, sums, 1)
	t.isa.Copy(t.dSums, t.dResult, t.rows, t.size)
	t.throughGate(0, sums, 0)
	t.throughWeights(t.dBefore, kernel.Matrix{}, t.dSums, 0)
}

func (t *backwardTask) lstm(sums, cellBefore kernel.Matrix) {
	t.lstmCell(t.cell, t.gates, sums, cellBefore)
	t.activate(2, t.squashed, t.cell, 1)
	dIn, dOut, dForget := t.vector(t.dSums, lstmIn), t.vector(t.dSums, lstmOut), t.vector(t.dSums, lstmForget)
	t.zip(kernel.Mul, dOut, t.dResult, t.squashed)
	t.throughGate(0, sums, lstmOut)

	dCell := t.vector(t.dBefore, 1) // of the new cell at first, and in the end of the cell before
	t.zip(kernel.Mul, dCell, t.dResult, t.vector(t.gates, lstmOut))
	t.chain(2, dCell, t.cell, t.squashed)
	t.zip(kernel.Add, dCell, dCell, t.vector(t.dAfter, 1))
	t.addProduct(dCell, dOut, t.vector(t.peepholes, lstmOut))

	t.zip(kernel.Mul, t.vector(t.dSums, lstmCandidate), dCell, t.vector(t.gates, lstmIn))
	t.throughGate(1, sums, lstmCandidate)
	t.zip(kernel.Mul, dIn, dCell, t.vector(t.gates, lstmCandidate))
	t.zip(kernel.Mul, dForget, dCell, cellBefore)
	if t.inputForgets { // the forget gate is 1 minus the input gate, and its sum is not used
		t.zip(kernel.Sub, dIn, dIn, dForget)
		for r := range t.rows {
			clear(dForget.From(r, 0).Data[:t.size])
		}
	} else {
		t.throughGate(0, sums, lstmForget)
	}
	t.throughGate(0, sums, lstmIn)

	t.zip(kernel.Mul, dCell, dCell, t.vector(t.gates, lstmForget))
	t.addProduct(dCell, dIn, t.vector(t.peepholes, lstmIn))
	t.addProduct(dCell, dForget, t.vector(t.peepholes, lstmForget))
	var start kernel.Matrix
	for gate := range t.Gates {
		t.throughWeights(t.dBefore, start, t.vector(t.dSums, gate), gate)
		start = t.dBefore
	}
}

func (t *backwardTask) gru(sums, before kernel.Matrix) {
	update, reset, candidate := t.vector(t.gates, gruUpdate), t.vector(t.gates, gruReset), t.vector(t.gates, gruCandidate)
	dUpdate, dReset, dCandidate := t.vector(t.dSums, gruUpdate), t.vector(t.dSums, gruReset), t.vector(t.dSums, gruCandidate)
	t.activate(0, t.gates, sums, 2)
	t.activate(1, candidate, t.vector(sums, gruCandidate), 1)
	t.zip(kernel.Mul, t.dBefore, t.dResult, update)
	t.zip(kernel.Sub, dCandidate, t.dResult, t.dBefore)
	t.throughGate(1, sums, gruCandidate)
	t.zip(kernel.Sub, dUpdate, before, candidate)
	t.zip(kernel.Mul, dUpdate, dUpdate, t.dResult)
	if t.ResetsLate {
		dProduct := t.vector(t.dSums, gruProduct)
		t.zip(kernel.Mul, dProduct, dCandidate, reset)
		t.throughWeights(t.dBefore, t.dBefore, dProduct, gruCandidate)
		t.zip(kernel.Mul, dReset, dCandidate, t.vector(sums, gruProduct))
	} else {
		t.throughWeights(dReset, kernel.Matrix{}, dCandidate, gruCandidate) // so far, of the reset gate times the state
		t.addProduct(t.dBefore, dReset, reset)
		t.zip(kernel.Mul, dReset, dReset, before)
	}
	for _, gate := range [...]int{gruUpdate, gruReset} {
		t.throughGate(0, sums, gate)
		t.throughWeights(t.dBefore, t.dBefore, t.vector(t.dSums, gate), gate)
	}
}
