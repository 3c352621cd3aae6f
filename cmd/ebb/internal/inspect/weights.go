package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/finetune"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// ListedWeight is a weight, with what the patterns of the train command can call it.
type ListedWeight struct {
	Weight
	Type   string  `json:"type"`
	Layers []Layer `json:"layers,omitempty"`
	// Trained says whether the train command trains it unless it is told otherwise.
	Trained    bool `json:"trained"`
	Normalizes bool `json:"normalizes_input,omitempty"`
}

// Layer is a layer that reads a weight.
type Layer struct {
	Number   int    `json:"number"`
	Operator string `json:"operator"`
	Name     string `json:"name,omitempty"`
	Node     string `json:"node,omitempty"`
}

// Use says for people what reads the weight, or why it is not trained.
func (w ListedWeight) Use() string {
	var uses []string
	for _, l := range w.Layers {
		use := fmt.Sprintf("layer:%d %s", l.Number, l.Operator)
		if l.Name != "" {
			use += fmt.Sprintf(" %q", l.Name)
		}
		uses = append(uses, use)
	}
	switch {
	case w.Normalizes:
		uses = append(uses, "not trained, as it normalizes the input")
	case !w.Trained:
		uses = append(uses, "not trained")
	}
	return strings.Join(uses, ", ")
}

// listWeights lists the weights that can be trained, and then the other constants but for scalars and
// lists of sizes. It changes the graph. A model that ebb cannot run has no weights to train.
func listWeights(m *onnx.Editable, constants []*graph.Value) ([]ListedWeight, error) {
	modules, err := m.Modules()
	if err != nil {
		return nil, err
	}
	all, listed := []ListedWeight{}, map[*graph.Value]bool{}
	if rewrite.Check(m.Graph) == nil {
		for _, w := range finetune.Find(m.Graph, m.Stored, modules).Weights {
			entry := ListedWeight{Weight: weightOf(w.Value), Type: w.Type.String(), Trained: !w.Normalizes, Normalizes: w.Normalizes}
			for _, u := range w.Uses {
				entry.Layers = append(entry.Layers, Layer{u.Layer.Number, u.Layer.Op, u.Layer.Name, u.Layer.Node})
			}
			all, listed[w.Value] = append(all, entry), true
		}
	}
	firstLayer := func(w ListedWeight) int { return append(slices.Clone(w.Layers), Layer{})[0].Number }
	slices.SortStableFunc(all, func(a, b ListedWeight) int { return firstLayer(a) - firstLayer(b) })
	for _, v := range constants {
		if !listed[v] && v.Shape.Len() > 1 && (v.Type != tensor.Int64 || v.Const == nil) {
			all = append(all, ListedWeight{Weight: weightOf(v), Type: v.Type.String()})
		}
	}
	return all, nil
}

func weightOf(v *graph.Value) Weight {
	return Weight{v.Name, v.Shape, int64(v.Shape.Len()*tensor.Bits(v.Type)+7) / 8}
}
