package cpu

import (
	"fmt"
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindLSTM, "LSTM") }

// lstmRows is how many rows (time steps times sequences) are multiplied by the input weights in one
// product.
const lstmRows = 48

// An lstm runs each direction, and each group of sequences, as a task of its own.
type lstm struct {
	isa                    *kernel.ISA
	input, recurrence      *product
	w, r                   packed
	steps, batch, hidden   int
	group, groups, ahead   int   // sequences in a task, tasks in a direction, steps taken together
	x, y, state            []int // strides, with time or direction first
	reversed, inputForgets bool
	clip                   *kernel.Func
	activations            []func(values []float32)
	gates, carried         scratchArea
}

func bindLSTM(b *binder) {
	if !b.isFloat32() {
		return
	}
	n := b.Node
	b.rowMajor(op.LSTMBias, op.LSTMLengths, op.LSTMHidden, op.LSTMCell, op.LSTMPeepholes)
	x, directions, hidden := b.rowsOf(op.LSTMInput, n.Inputs[0].Shape[:1]), n.Inputs[2].Shape[0], n.Inputs[2].Shape[2]
	l := &lstm{
		isa: b.isa, hidden: hidden, reversed: n.Attrs.Text("direction", "") == "reverse", inputForgets: n.Attrs.Flag("input_forget"),
		input: newProduct(b.isa, 4*hidden, x.Shape[2], wholeRow, nil), recurrence: newProduct(b.isa, 4*hidden, hidden, wholeRow, nil),
	}
	stateOrder, yOrder := []int{0, 1, 2}, []int{0, 1, 2, 3}
	if n.Attrs.Flag("layout") {
		x, stateOrder, yOrder = x.Permute([]int{1, 0, 2}), []int{1, 0, 2}, []int{2, 0, 1, 3}
	}
	l.steps, l.batch, l.x = x.Shape[0], x.Shape[1], x.Strides
	l.y = tensor.Ordered(tensor.Shape{l.steps, directions, l.batch, hidden}, yOrder).Strides
	l.state = tensor.Ordered(tensor.Shape{directions, l.batch, hidden}, stateOrder).Strides
	if limit := n.Attrs.Float("clip", 0); limit > 0 {
		l.clip = &kernel.Func{Op: kernel.Clamp, Low: -limit, High: limit}
	}
	for _, a := range op.Activations(n, directions) {
		l.activations = append(l.activations, activation(b.isa, a))
	}
	l.w = b.pack(op.LSTMWeights, filterPacking{l.input.panels, directions, 1})
	l.r = b.pack(op.LSTMRecurrence, filterPacking{l.recurrence.panels, directions, 1})

	b.Flops = 8 * int64(directions*l.steps*l.batch) * int64(hidden*(hidden+x.Shape[2]))
	width := b.width(b.productCycles(directions*l.steps*l.batch, 4*hidden, hidden+x.Shape[2]))
	l.group = evenPartSize(l.batch, min(ceilDiv(l.batch*directions, width), lstmRows), 1)
	l.groups, l.ahead = ceilDiv(l.batch, l.group), max(min(lstmRows/l.group, l.steps), 1)
	width = min(width, directions*l.groups)
	l.gates, l.carried = b.reserve(l.ahead*l.group*4*hidden, width), b.reserve(2*l.group*hidden, width)
	b.add(directions*l.groups, width, l.compute)
}

func activation(isa *kernel.ISA, a op.Activation) func([]float32) {
	vector, alpha, beta := map[string]kernel.Func{
		"sigmoid": {Op: kernel.Sigmoid}, "tanh": {Op: kernel.Tanh}, "relu": {Op: kernel.Leaky},
		"leakyrelu": {Op: kernel.Leaky, Alpha: a.Alpha}, "affine": {Op: kernel.Affine, Alpha: a.Alpha, Beta: a.Beta},
		"hardsigmoid": {Op: kernel.Ramp, Alpha: a.Alpha, Beta: a.Beta, High: 1},
	}, float64(a.Alpha), float64(a.Beta)
	if f, ok := vector[a.Name]; ok {
		return func(v []float32) { isa.Map(&f, kernel.Matrix{Data: v}, kernel.Matrix{Data: v}, 1, len(v)) }
	}
	f := map[string]func(float64) float64{
		"softsign":   func(x float64) float64 { return x / (1 + math.Abs(x)) },
		"softplus":   func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) },
		"elu":        func(x float64) float64 { return max(x, 0) + alpha*math.Expm1(min(x, 0)) },
		"scaledtanh": func(x float64) float64 { return alpha * math.Tanh(beta*x) },
		"thresholdedrelu": func(x float64) float64 {
			if x > alpha {
				return x
			}
			return 0
		},
	}[a.Name]
	return func(v []float32) {
		for i, x := range v {
			v[i] = float32(f(float64(x)))
		}
	}
}

// length returns a sequence's number of steps.
func (l *lstm) length(c *target.Call, sequence int) int {
	if len(c.In) <= op.LSTMLengths || c.In[op.LSTMLengths] == nil {
		return l.steps
	}
	n := int(tensor.As[int32](c.In[op.LSTMLengths])[sequence])
	if n < 0 || n > l.steps {
		fail(c, fmt.Errorf("a sequence length of %d is outside 0 to %d", n, l.steps))
	}
	return n
}

func (l *lstm) compute(c *target.Call, i, slot int) {
	direction, first := i/l.groups, i%l.groups*l.group
	rows, size, backward := min(l.group, l.batch-first), l.hidden, l.reversed || i/l.groups == 1
	carried, gates := l.carried.floats(c, slot), l.gates.floats(c, slot)
	state := [2]kernel.Matrix{{Data: carried, Stride: size}, {Data: carried[rows*size:], Stride: size}}
	stored := func(data []float32) kernel.Matrix {
		return kernel.Matrix{Data: data, Stride: l.state[1]}.From(first, direction*l.state[0])
	}
	clear(carried)
	for k, input := range [2]int{op.LSTMHidden, op.LSTMCell} {
		if initial := optional(c, input); initial != nil {
			l.isa.Copy(state[k], stored(initial), rows, size)
		}
	}
	biases := kernel.Matrix{Data: optional(c, op.LSTMBias), Stride: 4 * size}
	for done := 0; done < l.steps; done += l.ahead {
		count, from := min(l.ahead, l.steps-done), done
		if backward {
			from = l.steps - done - count
		}
		l.input.block(&kernel.Product{
			A: kernel.Matrix{Data: floats(c.In[0])[from*l.x[0]+first*l.x[1]:], Stride: l.x[1]}, Width: rows, Gap: l.x[0] - rows*l.x[1],
			C: kernel.Matrix{Data: gates, Stride: 4 * size}, Bias: biases.From(2*direction, 0).Data, Rows: count * rows,
		}, rightOperand{data: l.w.floats(c)[direction*l.input.size():]}, 0, 4*size)
		for k := range count {
			if backward {
				k = count - 1 - k
			}
			sums := kernel.Matrix{Data: gates[k*rows*4*size:], Stride: 4 * size}
			l.recurrence.block(&kernel.Product{A: state[0], C: sums, Start: sums, Bias: biases.From(2*direction+1, 0).Data, Rows: rows},
				rightOperand{data: l.r.floats(c)[direction*l.recurrence.size():]}, 0, 4*size)
			for r := range rows {
				h, y := state[0].From(r, 0).Data[:size], floats(c.Out[0])[(from+k)*l.y[0]+direction*l.y[1]+(first+r)*l.y[2]:][:size]
				clear(y)
				if from+k < l.length(c, first+r) {
					l.cell(c, direction, sums.From(r, 0).Data, h, state[1].From(r, 0).Data[:size])
					copy(y, h)
				}
			}
		}
	}
	for k, out := range c.Out[1:] {
		l.isa.Copy(stored(floats(out)), state[k], rows, size)
	}
}

// cell advances one sequence by a step. The sums are for input, output, forget and candidate.
func (l *lstm) cell(c *target.Call, direction int, sums, h, memory []float32) {
	size, f := l.hidden, l.activations[3*direction:]
	in, out, forget, candidate := sums[:size], sums[size:][:size], sums[2*size:][:size], sums[3*size:][:size]
	peepholes := kernel.Matrix{Data: optional(c, op.LSTMPeepholes), Stride: size}.From(3*direction, 0)
	gate := func(values, peephole []float32, activate func([]float32)) {
		for i := 0; i < size && peephole != nil; i++ {
			values[i] += peephole[i] * memory[i]
		}
		if m := (kernel.Matrix{Data: values}); l.clip != nil {
			l.isa.Map(l.clip, m, m, 1, size)
		}
		activate(values)
	}
	gate(in, peepholes.Data, f[0])
	gate(forget, peepholes.From(2, 0).Data, f[0])
	gate(candidate, nil, f[1])
	for i := range memory {
		if l.inputForgets {
			forget[i] = 1 - in[i]
		}
		memory[i] = forget[i]*memory[i] + in[i]*candidate[i]
	}
	gate(out, peepholes.From(1, 0).Data, f[0])
	copy(h, memory)
	f[2](h)
	for i := range h {
		h[i] *= out[i]
	}
}
