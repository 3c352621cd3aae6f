package finetune

import (
	"io"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Constants returns the stored constants that a graph reads, in order. It leaves out the settings
// of Dropout, which differ between a model and a saved copy of it.
func Constants(g *graph.Graph, stored map[*graph.Value]bool) (constants []*graph.Value) {
	listed := map[*graph.Value]bool{}
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range sub.Nodes {
			for _, v := range n.Inputs {
				if _, isStored := stored[v]; isStored && !listed[v] && n.Op != "Dropout" && !tensor.IsBoxed(v.Type) {
					constants, listed[v] = append(constants, v), true
				}
			}
		}
		return nil
	})
	return constants
}

// WriteElements writes the bytes of a stored constant, a part at a time.
func WriteElements(w io.Writer, constant *graph.Value) error {
	const partLength = 8 << 10
	length := constant.Shape.Len()
	part := tensor.NewDense(constant.Type, tensor.Shape{min(length, partLength)}).Data
	for first := 0; first < length; first += partLength {
		data := part[:tensor.Bytes(constant.Type, min(length-first, partLength))]
		if err := constant.Weight.Read(data, first); err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}
