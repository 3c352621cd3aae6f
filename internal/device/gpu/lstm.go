package gpu

import (
	"fmt"
	"math"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(float32Only(bindLSTM), "LSTM") }

// An lstm has time or direction as the first axis of each operand.
type lstm struct {
	*binder
	x, y               view
	stateOrder         []int
	steps, batch, size int
	gates              ref
	state              [2]view // hidden and cell
}

func bindLSTM(b *binder) bool {
	n := b.Node
	if op.SavesSteps(n) {
		return false
	}
	directions := n.Inputs[op.LSTMRecurrence].Shape[0]
	for i, a := range op.Activations(n, directions) {
		if a.Name != []string{"sigmoid", "tanh", "tanh"}[i%3] {
			return false
		}
	}
	l := &lstm{binder: b, y: view{b.out(0), b.Out[0]}, stateOrder: []int{0, 1, 2}, size: n.Inputs[op.LSTMRecurrence].Shape[2]}
	if n.Attrs.Flag("layout") {
		l.stateOrder, l.y.Layout = []int{1, 0, 2}, l.y.Permute([]int{1, 2, 0, 3})
	}
	l.x = b.dense(op.LSTMInput, l.stateOrder...)
	l.x.Layout = l.x.Permute(l.stateOrder)
	l.steps, l.batch = l.x.Shape[0], l.x.Shape[1]
	l.gates = b.scratch(l.steps * l.batch * 4 * l.size)
	for k := range l.state {
		l.state[k] = view{b.scratch(l.batch * l.size), tensor.RowMajor(tensor.Shape{l.batch, l.size})}
	}
	if steps := l.steps; b.has(op.LSTMLengths) {
		b.mayFail(func(length int64) error {
			return fmt.Errorf("a sequence length of %d is outside 0 to %d", length, steps)
		})
	}
	b.Flops = 8 * int64(directions*l.steps*l.batch) * int64(l.size*(l.size+l.x.Shape[2]))
	for direction := range directions {
		l.run(direction, direction == 1 || n.Attrs.Text("direction", "") == "reverse")
	}
	return true
}

// directionOf returns one direction's part of a state.
func (l *lstm) directionOf(state view, direction int) view {
	all := state.Permute(l.stateOrder)
	return view{state.plus(direction * all.Strides[0]), all.Sub(1, 3)}
}

func (l *lstm) run(direction int, backwards bool) {
	for k, input := range []int{op.LSTMHidden, op.LSTMCell} {
		if l.has(input) {
			l.move(tensor.Float32, l.state[k], l.directionOf(l.input(input), direction))
		} else {
			l.fill(l.state[k], tensor.Float32, 0)
		}
	}
	part := func(input, floats int) ref { return l.dense(input).plus(direction * floats) }
	cols, depth, clip := 4*l.size, l.x.Shape[2], l.Node.Attrs.Float("clip", 0)
	if clip <= 0 {
		clip = float32(math.Inf(1))
	}
	sums := matrix(l.gates, l.steps*l.batch, cols, cols)
	l.multiply(product{alpha: 1, count: 1}, sums, matrix(l.x.ref, sums.rows, depth, depth), matrix(part(op.LSTMWeights, cols*depth), cols, depth, depth).transposed())
	hidden, recurrence := matrix(l.state[0].ref, l.batch, l.size, l.size), matrix(part(op.LSTMRecurrence, cols*l.size), cols, l.size, l.size).transposed()
	for step := range l.steps {
		if backwards {
			step = l.steps - 1 - step
		}
		now := sums.rowRange(step*l.batch, l.batch)
		l.multiply(product{alpha: 1, beta: 1, count: 1}, now, hidden, recurrence)
		operands := []ref{
			l.y.plus(step*l.y.Strides[0] + direction*l.y.Strides[1]), now.ref, hidden.ref, l.state[1].ref,
			part(op.LSTMBias, 2*cols), l.dense(op.LSTMLengths).ref, part(op.LSTMPeepholes, 3*l.size),
		}
		l.launch(kernelOf("lstm"), l.batch*l.size, operands, l.batch*l.size, l.size, step, l.steps, l.y.Strides[2], l.Node.Attrs.Flag("input_forget"), clip)
	}
	for k, out := range l.Out[1:] {
		l.move(tensor.Float32, l.directionOf(view{l.out(1 + k), out}, direction), l.state[k])
	}
}
