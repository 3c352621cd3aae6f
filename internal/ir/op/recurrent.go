package op

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The inputs of LSTM.
const (
	LSTMInput = iota
	LSTMWeights
	LSTMRecurrence
	LSTMBias
	LSTMLengths
	LSTMHidden
	LSTMCell
	LSTMPeepholes
)

// RecurrentGrad has these inputs in place of the input, its weights and the bias. It also has the gradients of the
// last states in place of the initial states. Each of the three gradients may be absent, which stands for zeros.
const (
	SavedSums      = LSTMInput
	SavedStates    = LSTMWeights
	ResultGradient = LSTMBias
)

// The other recurrent operators have the same inputs, as far as the initial hidden state.
func init() {
	const attrs = "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i "
	define(Def{In: Arity{3, 8}, Out: Arity{0, 3}, Attrs: attrs + "input_forget:i", Expand: viaFloat32(isDouble), Infer: inferRecurrent}, "LSTM")
	define(Def{In: Arity{3, 6}, Out: Arity{0, 2}, Attrs: attrs + "linear_before_reset:i", Infer: inferRecurrent}, "GRU")
	define(Def{In: Arity{3, 6}, Out: Arity{0, 2}, Attrs: attrs, Infer: inferRecurrent}, "RNN")
	// RecurrentGrad runs the steps of the operator named by "cell" in reverse. It gives the gradients of the saved
	// sums, of the initial hidden state and cell, and of the peephole weights for each direction and sequence.
	define(Def{Internal: true, Infer: inferRecurrentGrad}, "RecurrentGrad")
}

var cells = map[string]struct {
	gates       int
	activations []string
}{"LSTM": {4, []string{"sigmoid", "tanh", "tanh"}}, "GRU": {3, []string{"sigmoid", "tanh"}}, "RNN": {1, []string{"tanh"}}}

// Cell describes one step of a recurrent operator.
type Cell struct {
	Name   string // LSTM, GRU or RNN
	Gates  int
	States int // the hidden state, and for an LSTM the cell
	// ResetsLate means that a GRU applies its reset gate after the recurrent product.
	ResetsLate bool
	// Sums and Saved are how many vectors of the hidden size a step has in each output that SaveSteps adds.
	Sums, Saved int
}

// IsRecurrent reports whether n is an LSTM, a GRU or an RNN.
func IsRecurrent(n *graph.Node) bool { return cells[n.Op].gates > 0 }

// CellOf returns the cell of a recurrent operator, or of its gradient.
func CellOf(n *graph.Node) Cell {
	name := n.Attrs.Text("cell", n.Op)
	c := Cell{Name: name, Gates: cells[name].gates, States: 1, Sums: cells[name].gates, Saved: 1}
	switch {
	case name == "LSTM":
		c.States, c.Saved = 2, 2
	case name == "GRU" && n.Attrs.Flag("linear_before_reset"):
		c.ResetsLate, c.Sums = true, 4
	case name == "GRU":
		c.Saved = 2
	}
	return c
}

// SaveSteps gives a recurrent operator two outputs after ONNX's, with what its gradient needs. Both have the shape
// [directions, steps, batch, width], and are zero beyond the length of a sequence.
//
// The sums are those of each gate, before they are clipped and activated. A GRU that resets late adds the recurrent
// product that it resets. The states are the hidden state before the step. An LSTM adds the cell before the step,
// and a GRU that resets early adds the hidden state times the reset gate.
func SaveSteps(n *graph.Node) (sums, states *graph.Value) {
	first := 1 + CellOf(n).States
	for len(n.Outputs) < first+2 {
		n.Outputs = append(n.Outputs, &graph.Value{Producer: n})
	}
	inferRecurrent(n)
	return n.Outputs[first], n.Outputs[first+1]
}

// SavesSteps reports whether n has the outputs that SaveSteps adds.
func SavesSteps(n *graph.Node) bool { return len(n.Outputs) > 1+CellOf(n).States }

// Activation is one of a recurrent cell's functions, by its ONNX name in lower case.
type Activation struct {
	Name        string
	Alpha, Beta float32
}

// The defaults of the parameters that each activation takes.
var activationDefaults = map[string][]float32{
	"relu": {}, "tanh": {}, "sigmoid": {}, "softsign": {}, "softplus": {},
	"leakyrelu": {0.01}, "thresholdedrelu": {1}, "elu": {1},
	"affine": {1, 0}, "scaledtanh": {1, 1}, "hardsigmoid": {0.2, 0.5},
}

// Activations returns a recurrent operator's functions for each direction.
func Activations(n *graph.Node, directions int) []Activation {
	names := graph.Get[[]string](n.Attrs, "activations", nil)
	usual := slices.Repeat(cells[CellOf(n).Name].activations, directions)
	if len(names) == 0 {
		names = usual
	}
	if len(names) < len(usual) {
		rejectf("it has %d activations, and needs %d", len(names), len(usual))
	}
	given := [2][]float32{graph.Get[[]float32](n.Attrs, "activation_alpha", nil), graph.Get[[]float32](n.Attrs, "activation_beta", nil)}
	out := make([]Activation, len(names))
	for i, name := range names {
		defaults, known := activationDefaults[strings.ToLower(name)]
		if !known {
			rejectf("the activation %q is not supported", name)
		}
		var parameters [2]float32
		for k, fallback := range defaults {
			parameters[k] = fallback
			if len(given[k]) > 0 {
				parameters[k], given[k] = given[k][0], given[k][1:]
			}
		}
		out[i] = Activation{strings.ToLower(name), parameters[0], parameters[1]}
	}
	return out
}

func inferRecurrent(n *graph.Node) {
	x, r := n.Inputs[LSTMInput], n.Inputs[LSTMRecurrence]
	needRank(x, "the input", 3, 3)
	needRank(r, "the recurrence weight", 3, 3)
	directions, hidden := 1, n.Attrs.Int("hidden_size", r.Shape[2])
	if choice(n, "direction", "forward", "reverse", "bidirectional") == "bidirectional" {
		directions = 2
	}
	Activations(n, directions)
	cell := CellOf(n)
	gates := cell.Gates
	steps, batch := x.Shape[0], x.Shape[1]
	state, all := tensor.Shape{directions, batch, hidden}, tensor.Shape{steps, directions, batch, hidden}
	if n.Attrs.Flag("layout") {
		steps, batch = batch, steps
		state, all = tensor.Shape{batch, directions, hidden}, tensor.Shape{batch, steps, directions, hidden}
	}
	if hidden <= 0 || x.Shape[2] == 0 {
		rejectf("its input size and hidden size must be positive")
	}
	needShape(r, "the recurrence weight", directions, gates*hidden, hidden)
	needShape(n.Inputs[LSTMWeights], "the input weight", directions, gates*hidden, x.Shape[2])
	needShape(n.Input(LSTMBias), "the bias", directions, 2*gates*hidden)
	needShape(n.Input(LSTMLengths), "sequence_lens", batch)
	needShape(n.Input(LSTMHidden), "initial_h", state...)
	needShape(n.Input(LSTMCell), "initial_c", state...)
	needShape(n.Input(LSTMPeepholes), "the peephole weight", directions, 3*hidden)
	if lengths := n.Input(LSTMLengths); lengths != nil {
		commonType(func(t tensor.DType) bool { return t == tensor.Int32 }, lengths)
	}
	t := commonType(tensor.IsFloat, x, r, n.Inputs[LSTMWeights], n.Input(LSTMBias), n.Input(LSTMHidden), n.Input(LSTMCell), n.Input(LSTMPeepholes))
	setOutput(n, 0, t, all)
	for k := range cell.States {
		setOutput(n, 1+k, t, state)
	}
	if SavesSteps(n) {
		setOutput(n, 1+cell.States, t, tensor.Shape{directions, steps, batch, cell.Sums * hidden})
		setOutput(n, 2+cell.States, t, tensor.Shape{directions, steps, batch, cell.Saved * hidden})
	}
}

func inferRecurrentGrad(n *graph.Node) {
	likeInput(n)
	sums := n.Inputs[SavedSums]
	directions, batch, hidden := sums.Shape[0], sums.Shape[2], n.Inputs[LSTMRecurrence].Shape[2]
	state := tensor.Shape{directions, batch, hidden}
	if n.Attrs.Flag("layout") {
		state = tensor.Shape{batch, directions, hidden}
	}
	setOutput(n, 1, sums.Type, state)
	setOutput(n, 2, sums.Type, state)
	setOutput(n, 3, sums.Type, tensor.Shape{directions, batch, 3 * hidden})
}
