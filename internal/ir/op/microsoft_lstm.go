package op

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// DynamicQuantizeLSTM has the inputs of LSTM with the two weights transposed, followed by a scale and a zero point
// for each weight. It quantizes the hidden state anew in each step, which the LSTM kernel cannot do, so each of
// its directions becomes a Scan.
const quantizedLSTMScales = LSTMPeepholes + 1

// The outputs of QuantizedLSTMStart, which are also the inputs of QuantizedLSTMStep: the Scan's two states, its two
// scanned inputs, and what its body captures. One more output has the lengths of the sequences.
const (
	scanHidden = iota
	scanCell
	scanSums      // what the input and the biases add to each gate
	scanRemaining // how many steps each sequence has left, this one included
	scanRecurrence
	scanRecurrenceScale
	scanRecurrenceZero
	scanPeepholes
	scanInputs
)

func init() {
	define(Def{
		In: Arity{3, quantizedLSTMScales + 4}, Out: Arity{0, 3}, Replace: replaceQuantizedLSTM,
		Attrs: "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i input_forget:i",
	}, microsoft+"DynamicQuantizeLSTM")
	// Both have the operator's attributes, and the number of their direction in "index" and whether it is "reversed".
	define(Def{Internal: true, Expand: expandQuantizedLSTMStart}, "QuantizedLSTMStart")
	define(Def{Internal: true, Expand: expandQuantizedLSTMStep}, "QuantizedLSTMStep")
}

func replaceQuantizedLSTM(g *graph.Graph, n *graph.Node) {
	add := func(g *graph.Graph, name string, attrs graph.Attrs, outputs int, inputs ...value) []value {
		added, results := g.Add(name, attrs, slices.Clone(inputs)...).Producer, make([]value, outputs)
		for i := range results {
			results[i] = new(graph.Value)
		}
		added.Origin = n.Origin
		added.Produce(results...)
		return slices.Clone(results)
	}
	backwards := map[string][]int{"forward": {0}, "reverse": {1}, "bidirectional": {0, 1}}[choice(n, "direction", "forward", "reverse", "bidirectional")]
	var parts [3][]value
	for index, reversed := range backwards {
		attrs, body := n.Attrs.With("index", index).With("reversed", reversed), &graph.Graph{Captures: scanInputs - scanRecurrence}
		for range scanInputs {
			body.Input("")
		}
		body.Outputs = add(body, "QuantizedLSTMStep", attrs, 3, body.Inputs...)
		start := add(g, "QuantizedLSTMStart", attrs, scanInputs+1, n.Inputs...)
		scan := &graph.Node{Op: "Scan", Inputs: start[:scanInputs], Attrs: graph.Of("body", body, "num_scan_inputs", 2)}
		hidden, cell, all := new(graph.Value), new(graph.Value), new(graph.Value)
		scan.Produce(hidden, cell, all)
		replaceScan(g, scan)
		if reversed == 1 {
			all = g.Add("ReverseSequence", nil, all, start[scanInputs])
		}
		for k, v := range []value{all, hidden, cell} {
			parts[k] = append(parts[k], g.Add("Unsqueeze", nil, v, Ints(-3)))
		}
	}
	for k, output := range n.Outputs {
		g.Add("Concat", graph.Of("axis", -3), parts[k]...).Producer.Produce(output)
	}
}

// A directionKey identifies the part of a recurrent weight that belongs to one direction.
type directionKey int

func expandQuantizedLSTMStart(b Builder, n *graph.Node) []value {
	s, index := decomposer{b}, n.Attrs.Int("index", 0)
	plain := &graph.Node{Op: "LSTM", Attrs: n.Attrs, Inputs: slices.Clone(n.Inputs[:min(len(n.Inputs), quantizedLSTMScales)])}
	for k, input := range []int{LSTMWeights, LSTMRecurrence} {
		d := shaped(n.Inputs[input], "a weight", 3, 3)
		plain.Inputs[input] = &graph.Value{Type: tensor.Float32, Shape: tensor.Shape{d[0], d[2], d[1]}}
		for _, v := range []value{n.Input(quantizedLSTMScales + 2*k), n.Input(quantizedLSTMScales + 2*k + 1)} {
			shape := shaped(v, "a weight's scale or zero point", 1, 2)
			needShape(v, "a weight's scale or zero point", []int{d[0], d[2]}[:len(shape)]...)
		}
	}
	inferRecurrent(plain) // checks the shapes

	x, width := n.Inputs[LSTMInput], n.Inputs[LSTMRecurrence].Shape[1]
	steps, batch := x.Shape[0], x.Shape[1]
	part := func(input int, zeros ...int) value {
		v := n.Input(input)
		switch {
		case v == nil:
			return Full(s, x.Type, 0, zeros...)
		case v.Constant(): // so that it stays a constant, which is packed only once
			return derived(v, directionKey(index), func(w *weight.Weight) *weight.Weight { return w.Part(index*v.Shape[1:].Len(), v.Shape[1:]) })
		}
		return Reshape(s, Slice(s, v, 0, index, index+1), v.Shape[1:]...)
	}
	biases := part(LSTMBias, 8*width)
	bias := s.plus(Slice(s, biases, 0, 0, 4*width), Slice(s, biases, 0, 4*width, 8*width))
	lengths := n.Input(LSTMLengths)
	if lengths == nil {
		lengths = Full(s, tensor.Int32, float64(steps), batch)
	}
	lengths = Cast(s, lengths, tensor.Int64)
	sums := s.dynamicProduct(x, part(LSTMWeights), part(quantizedLSTMScales), part(quantizedLSTMScales+1), bias)
	if n.Attrs.Flag("reversed") {
		sums = s.do("ReverseSequence", sums, lengths)
	}
	return []value{
		scanHidden:          part(LSTMHidden, batch, width),
		scanCell:            part(LSTMCell, batch, width),
		scanSums:            sums,
		scanRemaining:       s.do("Sub", along(s, lengths, 1, 3), along(s, s.count(tensor.Int64, steps), 0, 3)),
		scanRecurrence:      part(LSTMRecurrence),
		scanRecurrenceScale: part(quantizedLSTMScales + 2),
		scanRecurrenceZero:  part(quantizedLSTMScales + 3),
		scanPeepholes:       part(LSTMPeepholes, 3*width),
		scanInputs:          lengths,
	}
}

// expandQuantizedLSTMStep returns the next hidden state and cell, and the step's result.
func expandQuantizedLSTMStep(b Builder, n *graph.Node) []value {
	const inputGate, outputGate, forgetGate, candidate = 0, 1, 2, 3
	s, in, index := decomposer{b}, n.Inputs, n.Attrs.Int("index", 0)
	functions, width := Activations(&graph.Node{Op: "LSTM", Attrs: n.Attrs}, index+1)[3*index:], in[scanHidden].Shape[1]
	// The whole batch is quantized by the range of the last step's results, which are 0 where a sequence had ended.
	previous := s.do("Where", s.do("Less", in[scanRemaining], 0), 0, in[scanHidden])
	running := s.do("Greater", in[scanRemaining], 0)
	sums := s.plus(s.dynamicProduct(previous, in[scanRecurrence], in[scanRecurrenceScale], in[scanRecurrenceZero], nil), in[scanSums])
	gate := func(i int, f Activation, cell value) value {
		x := Slice(s, sums, 1, i*width, (i+1)*width)
		if cell != nil {
			x = s.plus(x, s.do("Mul", cell, Slice(s, in[scanPeepholes], 0, i*width, (i+1)*width)))
		}
		if limit := number(n, "clip", 0); limit > 0 {
			x = s.do("Clip", x, -limit, limit)
		}
		return s.activated(f, x)
	}
	admit, keep := gate(inputGate, functions[0], in[scanCell]), gate(forgetGate, functions[0], in[scanCell])
	if n.Attrs.Flag("input_forget") {
		keep = s.do("Sub", 1, admit)
	}
	cell := s.plus(s.do("Mul", keep, in[scanCell]), s.do("Mul", admit, gate(candidate, functions[1], nil)))
	hidden := s.do("Mul", gate(outputGate, functions[0], cell), s.activated(functions[2], cell))
	return []value{
		s.do("Where", running, hidden, in[scanHidden]),
		s.do("Where", running, cell, in[scanCell]),
		s.do("Where", running, hidden, 0),
	}
}

// activated applies one of a recurrent cell's functions.
func (s decomposer) activated(f Activation, x value) value {
	switch alpha, beta := float64(f.Alpha), float64(f.Beta); f.Name {
	case "affine":
		return s.do("Add", s.do("Mul", x, alpha), beta)
	case "scaledtanh":
		return s.do("Mul", s.do("Tanh", s.do("Mul", x, beta)), alpha)
	}
	names := Names()
	name := names[slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, f.Name) })]
	return s.do(name, table[name].Standard(graph.Of("alpha", f.Alpha, "beta", f.Beta)), x)
}
