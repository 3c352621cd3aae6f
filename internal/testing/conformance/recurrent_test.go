package conformance

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func init() {
	maps.Copy(peerCases, map[string]func(*testCase){
		"RNN":                  recurrent("RNN", 1, 2),
		"RNN with a clip":      recurrent("RNN", 1, 2, "clip", float32(0.5), "activations", []string{"Relu", "Softsign"}),
		"GRU":                  recurrent("GRU", 3, 2),
		"GRU that resets late": recurrent("GRU", 3, 2, "linear_before_reset", 1),
		"GRU with parameters": recurrent("GRU", 3, 2, "activations", []string{"HardSigmoid", "ScaledTanh", "Sigmoid", "Tanh"},
			"activation_alpha", []float32{0.3, 0.9}, "activation_beta", []float32{0.4, 0.7}),
		"LSTM with peepholes":     recurrent("LSTM", 4, 3),
		"LSTM with coupled gates": recurrent("LSTM", 4, 3, "input_forget", 1, "clip", float32(0.8)),
	})
}

// recurrent returns a case with both directions, every optional input, and sequences of different lengths.
func recurrent(name string, gates, outputs int, attrs ...any) func(*testCase) {
	const steps, batch, features, size = 37, 3, 5, 21
	return func(c *testCase) {
		weights := func(shape ...int) any { return graphtest.Normal(c.Random, 0.15, shape...) }
		operands := []any{
			graph.Of(slices.Concat(attrs, []any{"direction", "bidirectional", "hidden_size", size})...),
			c.x(steps, batch, features), weights(2, gates*size, features), weights(2, gates*size, size), weights(2, 2*gates*size),
			c.given(tensor.Vector[int32](20, steps, 1)), c.x(2, batch, size),
		}
		if name == "LSTM" {
			operands = append(operands, c.x(2, batch, size), weights(2, 3*size))
		}
		c.out(outputs, name, operands...)
	}
}
