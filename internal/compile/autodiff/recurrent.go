package autodiff

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(recurrentGradient, "LSTM", "GRU", "RNN") }

// lastStateHasGradient reports whether n is a recurrent operator whose last state has a gradient. Its rule then
// applies even if its first output has none.
func (r *backprop) lastStateHasGradient(n *graph.Node) bool {
	return op.IsRecurrent(n) && slices.ContainsFunc(n.Outputs[1:], func(v value) bool { return r.sum(v) != nil })
}

// recurrentGradient leaves to RecurrentGrad only what must go step by step, which is the gradient of the gates'
// sums. The gradients of the input and the weights are then ordinary products over all steps at once.
func recurrentGradient(r *backprop, n *graph.Node, dy value) {
	cell, x, w := op.CellOf(n), n.Inputs[op.LSTMInput], n.Inputs[op.LSTMWeights]
	recurrence, peepholes := n.Inputs[op.LSTMRecurrence], n.Input(op.LSTMPeepholes)
	sums, states := op.SaveSteps(n)
	operands := []value{
		op.SavedSums: sums, op.SavedStates: states, op.LSTMRecurrence: recurrence, op.ResultGradient: dy,
		op.LSTMLengths: n.Input(op.LSTMLengths), op.LSTMPeepholes: peepholes,
	}
	for k := range cell.States {
		operands[op.LSTMHidden+k] = r.sum(n.Outputs[1+k])
	}
	outputs := 1 + cell.States
	if peepholes != nil {
		outputs++
	}
	found := r.AddMany("RecurrentGrad", n.Attrs.With("cell", n.Op), outputs, operands...)
	for k := range cell.States {
		r.addGradient(n.Input(op.LSTMHidden+k), func() value { return found[1+k] })
	}
	r.addGradient(peepholes, func() value { return r.sumOfRows(found[3]) })

	// From here on, each direction is a matrix with a row for each step of each sequence.
	directions, steps, batch, size := sums.Shape[0], sums.Shape[1], sums.Shape[2], recurrence.Shape[2]
	if steps*batch == 0 {
		for _, v := range []value{w, recurrence, n.Input(op.LSTMBias)} {
			r.addGradient(v, func() value { return r.zeros(v.Shape) })
		}
		return
	}
	vectors := func(v value, from, to int) value {
		return op.Slice(r, op.Reshape(r, v, directions, steps*batch, v.Shape[3]), 2, from*size, to*size)
	}
	swapLayout := func(v value) value { // between batch first and time first
		if n.Attrs.Flag("layout") {
			return r.transpose(v, []int{1, 0, 2})
		}
		return v
	}
	dSums, before := vectors(found[0], 0, cell.Gates), vectors(states, 0, 1)
	// The recurrent product is in parts, since the reset gate of a GRU applies to its last part only.
	dProducts, factors := []value{dSums}, []value{before}
	if cell.ResetsLate {
		dProducts, factors = []value{vectors(found[0], 0, 2), vectors(found[0], 3, 4)}, []value{before, before}
	} else if cell.Name == "GRU" {
		dProducts, factors = []value{vectors(found[0], 0, 2), vectors(found[0], 2, 3)}, []value{before, vectors(states, 1, 2)}
	}
	r.addGradient(n.Input(op.LSTMBias), func() value {
		total := r.sumOfRows(op.Reshape(r, found[0], directions, steps*batch, cell.Sums*size))
		parts := []value{total, total}
		if cell.ResetsLate {
			parts = []value{op.Slice(r, total, 1, 0, 3*size), op.Slice(r, total, 1, 0, 2*size), op.Slice(r, total, 1, 3*size, 4*size)}
		}
		return r.Add("Concat", graph.Of("axis", 1), parts...)
	})
	r.addGradient(recurrence, func() value {
		parts := make([]value, len(factors))
		for i, factor := range factors {
			parts[i] = r.do("MatMul", r.swapLast(dProducts[i]), factor)
		}
		if len(parts) == 1 {
			return parts[0]
		}
		return r.Add("Concat", graph.Of("axis", 1), parts...)
	})
	r.addGradient(w, func() value { return r.do("MatMul", r.swapLast(dSums), r.asRows(swapLayout(x))) })
	r.addGradient(x, func() value {
		dx := r.do("MatMul", dSums, w)
		if directions == 2 {
			dx = r.do("Add", op.Slice(r, dx, 0, 0, 1), op.Slice(r, dx, 0, 1, 2))
		}
		return swapLayout(op.Reshape(r, dx, steps, batch, x.Shape[2]))
	})
}

// sumOfRows sums each matrix in a stack over its rows.
func (r *backprop) sumOfRows(stack value) value {
	return r.Add("ReduceSum", graph.Of("keepdims", 0), stack, op.Ints(1))
}
