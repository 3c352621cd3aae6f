package op

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A direction builds the nodes for the steps of one direction of a recurrent operator.
type direction struct {
	Builder
	node        *graph.Node
	index, size int
	functions   []Activation
	recurrence  *graph.Value // [hidden, gates*hidden]
	bias        *graph.Value // of the recurrence, or nil
}

// Unroll decomposes a recurrent operator into separate nodes for each step. It is the oracle for the kernels.
func Unroll(b Builder, n *graph.Node) []*graph.Value {
	inferRecurrent(n)
	directions, size, each := n.Inputs[LSTMRecurrence].Shape[0], n.Inputs[LSTMRecurrence].Shape[2], len(cells[n.Op].activations)
	swapLayout := func(v *graph.Value, order ...int) *graph.Value { // between batch first and time first
		if v == nil || !n.Attrs.Flag("layout") {
			return v
		}
		return b.Add("Transpose", graph.Of("perm", order), v)
	}
	x, initial := swapLayout(n.Inputs[0], 1, 0, 2), [2]*graph.Value{swapLayout(n.Input(LSTMHidden), 1, 0, 2), swapLayout(n.Input(LSTMCell), 1, 0, 2)}
	var parts [3][]*graph.Value
	for i := range directions {
		d := &direction{Builder: b, node: n, index: i, size: size, functions: Activations(n, directions)[i*each:]}
		for k, v := range d.run(x, initial) {
			parts[k] = append(parts[k], v)
		}
	}
	outputs := one(swapLayout(b.Add("Concat", graph.Of("axis", 1), parts[0]...), 2, 0, 1, 3))
	for _, states := range parts[1:max(len(n.Outputs), 1)] {
		outputs = append(outputs, swapLayout(b.Add("Concat", graph.Of("axis", 0), states...), 1, 0, 2))
	}
	return outputs
}

func (d *direction) do(name string, inputs ...*graph.Value) *graph.Value {
	return d.Add(name, nil, inputs...)
}

// at returns position i along the first axis, and drops that axis.
func (d *direction) at(v *graph.Value, i int) *graph.Value {
	if v == nil {
		return nil
	}
	return Reshape(d, Slice(d, v, 0, i, i+1), v.Shape[1:]...)
}

// gates returns gates [from, to) of the last axis.
func (d *direction) gates(v *graph.Value, from, to int) *graph.Value {
	if v == nil {
		return nil
	}
	return Slice(d, v, -1, from*d.size, to*d.size)
}

func (d *direction) affine(x, weights, bias *graph.Value) *graph.Value {
	y := d.do("MatMul", x, weights)
	if bias != nil {
		y = d.do("Add", y, bias)
	}
	return y
}

// run returns all steps' results, and the last hidden state and cell, each with an axis for the direction.
func (d *direction) run(x *graph.Value, initial [2]*graph.Value) [3]*graph.Value {
	n, steps, batch, gates := d.node, x.Shape[0], x.Shape[1], cells[d.node.Op].gates
	biases := d.at(n.Input(LSTMBias), d.index)
	d.recurrence, d.bias = d.do("Transpose", d.at(n.Inputs[LSTMRecurrence], d.index)), d.gates(biases, gates, 2*gates)
	inputs := d.affine(x, d.do("Transpose", d.at(n.Inputs[LSTMWeights], d.index)), d.gates(biases, 0, gates))
	zeros := Full(d, x.Type, 0, batch, d.size)
	state := [2]*graph.Value{zeros, zeros}
	for k, v := range initial {
		if v != nil {
			state[k] = d.at(v, d.index)
		}
	}
	order, results := tensor.Axes(steps), make([]*graph.Value, steps)
	if d.index == 1 || n.Attrs.Text("direction", "") == "reverse" {
		slices.Reverse(order)
	}
	for _, t := range order {
		next := d.step(d.at(inputs, t), state[0], state[1])
		y := next[0]
		if lengths := n.Input(LSTMLengths); lengths != nil {
			going := d.do("Less", Number(lengths.Type, float64(t)), Reshape(d, lengths, batch, 1))
			y, next = d.do("Where", going, y, zeros), [2]*graph.Value{d.do("Where", going, y, state[0]), d.do("Where", going, next[1], state[1])}
		}
		state, results[t] = next, Reshape(d, y, 1, 1, batch, d.size)
	}
	return [3]*graph.Value{d.Add("Concat", graph.Of("axis", 0), results...), Reshape(d, state[0], 1, batch, d.size), Reshape(d, state[1], 1, batch, d.size)}
}

func (d *direction) step(x, h, memory *graph.Value) [2]*graph.Value {
	if d.node.Op == "GRU" {
		return [2]*graph.Value{d.gru(x, h), memory}
	}
	sums := d.do("Add", x, d.affine(h, d.recurrence, d.bias))
	if d.node.Op == "RNN" {
		return [2]*graph.Value{d.gate(0, sums), memory}
	}
	peepholes := d.at(d.node.Input(LSTMPeepholes), d.index)
	gate := func(i int) *graph.Value { // input, output or forget
		if peepholes == nil {
			return d.gate(0, d.gates(sums, i, i+1))
		}
		return d.gate(0, d.do("Add", d.gates(sums, i, i+1), d.do("Mul", d.gates(peepholes, i, i+1), memory)))
	}
	in, forget := gate(0), gate(2)
	if d.node.Attrs.Flag("input_forget") {
		forget = d.do("Sub", Number(x.Type, 1), in)
	}
	memory = d.do("Add", d.do("Mul", forget, memory), d.do("Mul", in, d.gate(1, d.gates(sums, 3, 4))))
	return [2]*graph.Value{d.do("Mul", gate(1), d.activate(d.functions[2], memory)), memory}
}

func (d *direction) gru(x, h *graph.Value) *graph.Value {
	recur := func(h *graph.Value, from, to int) *graph.Value {
		return d.affine(h, d.gates(d.recurrence, from, to), d.gates(d.bias, from, to))
	}
	both := d.gate(0, d.do("Add", d.gates(x, 0, 2), recur(h, 0, 2)))
	update, reset := d.gates(both, 0, 1), d.gates(both, 1, 2)
	past := recur(d.do("Mul", reset, h), 2, 3)
	if d.node.Attrs.Flag("linear_before_reset") {
		past = d.do("Mul", reset, recur(h, 2, 3))
	}
	candidate := d.gate(1, d.do("Add", d.gates(x, 2, 3), past))
	return d.do("Add", candidate, d.do("Mul", update, d.do("Sub", h, candidate)))
}

func (d *direction) gate(function int, x *graph.Value) *graph.Value {
	if limit := float64(d.node.Attrs.Float("clip", 0)); limit > 0 {
		x = d.do("Clip", x, Number(x.Type, -limit), Number(x.Type, limit))
	}
	return d.activate(d.functions[function], x)
}

func (d *direction) activate(f Activation, x *graph.Value) *graph.Value {
	s, alpha, beta := decomposer{d}, float64(f.Alpha), float64(f.Beta)
	switch f.Name {
	case "affine":
		return s.do("Add", s.do("Mul", x, alpha), beta)
	case "scaledtanh":
		return s.do("Mul", s.do("Tanh", s.do("Mul", x, beta)), alpha)
	}
	name := cmp.Or(map[string]string{"leakyrelu": "LeakyRelu", "hardsigmoid": "HardSigmoid", "thresholdedrelu": "ThresholdedRelu"}[f.Name], strings.ToUpper(f.Name[:1])+f.Name[1:])
	return s.do(name, graph.Of("alpha", f.Alpha, "beta", f.Beta), x)
}
