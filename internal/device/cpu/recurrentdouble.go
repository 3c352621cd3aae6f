package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A recurrentDouble is the float64 kernel of GRU and RNN. Each direction of each sequence is a task.
type recurrentDouble struct {
	recurrence
	x       tensor.Layout // with time first
	scratch scratchArea
}

func (b *binder) recurrentFloat64(common recurrence, x tensor.Layout) {
	b.rowMajor(op.LSTMWeights, op.LSTMRecurrence)
	l, tasks := &recurrentDouble{recurrence: common, x: x}, common.directions*common.batch
	b.Flops = 2 * int64(tasks*l.steps) * int64(l.Gates*l.size*(l.size+x.Shape[2]))
	width := b.width(int(b.Flops))
	l.scratch = b.reserve(2*3*l.size, width) // three vectors of float64
	b.add(tasks, width, l.compute)
}

func (l *recurrentDouble) compute(c *target.Call, task, slot int) {
	input := func(i int) []float64 {
		if i >= len(c.In) {
			return nil
		}
		return tensor.As[float64](c.In[i])
	}
	direction, sequence, size := task/l.batch, task%l.batch, l.size
	f, rows, bias := l.functionsOf(direction), l.Gates*size, input(op.LSTMBias)
	// product returns one element of the input's or the recurrence's product, with its bias.
	product := func(weights, row int, vector []float64) (sum float64) {
		for k, w := range input(weights)[(direction*rows+row)*len(vector):][:len(vector)] {
			sum += w * vector[k]
		}
		if bias != nil {
			sum += bias[(2*direction+weights-op.LSTMWeights)*rows+row]
		}
		return sum
	}
	scratch, stateAt := tensor.As[float64](l.scratch.bytes(c, slot)), direction*l.state[0]+sequence*l.state[1]
	h, reset, resetState := scratch[:size], scratch[size:][:size], scratch[2*size:][:size]
	clear(h)
	if initial := input(op.LSTMHidden); initial != nil {
		copy(h, initial[stateAt:])
	}
	for step := range l.steps {
		if l.isReversed(direction) {
			step = l.steps - 1 - step
		}
		x := input(op.LSTMInput)[step*l.x.Strides[0]+sequence*l.x.Strides[1]:][:l.x.Shape[2]]
		y := tensor.As[float64](c.Out[0])[step*l.y[0]+direction*l.y[1]+sequence*l.y[2]:][:size]
		if !isActive(c, step, sequence) {
			clear(y)
			continue
		}
		gate := func(row int) float64 {
			return f[0].exact(product(op.LSTMWeights, row, x) + product(op.LSTMRecurrence, row, h))
		}
		for i := range y {
			y[i] = gate(i) // the result of an RNN, or the update gate of a GRU
		}
		if l.Name == "GRU" {
			for i := range reset {
				reset[i] = gate(gruReset*size + i)
				resetState[i] = reset[i] * h[i]
			}
			for i, update := range y {
				row := gruCandidate*size + i
				sum := product(op.LSTMWeights, row, x)
				if l.ResetsLate {
					sum += reset[i] * product(op.LSTMRecurrence, row, h)
				} else {
					sum += product(op.LSTMRecurrence, row, resetState)
				}
				candidate := f[1].exact(sum)
				y[i] = candidate + update*(h[i]-candidate)
			}
		}
		copy(h, y)
	}
	if len(c.Out) > 1 {
		copy(tensor.As[float64](c.Out[1])[stateAt:], h)
	}
}
