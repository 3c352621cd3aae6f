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

// The other recurrent operators have the same inputs, as far as the initial hidden state.
func init() {
	const attrs = "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i "
	define(Def{In: Arity{3, 8}, Out: Arity{0, 3}, Attrs: attrs + "input_forget:i", Expand: viaFloat32(isDouble), Infer: inferRecurrent, Unroll: unroll}, "LSTM")
	define(Def{In: Arity{3, 6}, Out: Arity{0, 2}, Attrs: attrs + "linear_before_reset:i", Expand: unroll}, "GRU")
	define(Def{In: Arity{3, 6}, Out: Arity{0, 2}, Attrs: attrs, Expand: unroll}, "RNN")
}

var cells = map[string]struct {
	gates       int
	activations []string
}{"LSTM": {4, []string{"sigmoid", "tanh", "tanh"}}, "GRU": {3, []string{"sigmoid", "tanh"}}, "RNN": {1, []string{"tanh"}}}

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
	usual := slices.Repeat(cells[n.Op].activations, directions)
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
	gates := cells[n.Op].gates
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
	setOutput(n, 1, t, state)
	setOutput(n, 2, t, state)
}
