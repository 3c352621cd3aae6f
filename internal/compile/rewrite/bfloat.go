package rewrite

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// minBFloat16Terms is the length of the shortest sum whose terms are rounded to bfloat16. Layers with shorter
// sums are the narrow ones near a network's input, and the depthwise ones. Their few channels have little
// redundancy, so their errors matter most, and they are limited by memory, so rounding would gain least.
const minBFloat16Terms = 128

func (f *fuser) mayUseBFloat16() bool {
	return f.device != nil && f.device.Traits().BFloat16 && !f.beforeGradients && !f.lowering
}

// useBFloat16 makes a layer round its operands to bfloat16, if the user asked for that and nothing in the graph
// suggests that the error would be magnified. The choice depends on neither the batch nor the size of an image.
func useBFloat16(f *fuser, n *graph.Node) {
	if out := n.Outputs[0]; f.logits != nil && suitsBFloat16(n) && !f.sensitive[out] && !f.logits[out] {
		n.Attrs = n.Attrs.With(op.BFloat16, 1)
	}
}

// suitsBFloat16 reports whether n is a MatMul or a Conv with constant float32 weights and long sums.
// Its channels must also be even, since the kernels take them in pairs.
func suitsBFloat16(n *graph.Node) bool {
	if n.Op != "MatMul" && n.Op != "Conv" || !n.Outputs[0].Known() || n.Inputs[0].Shape.Len() == 0 {
		return false
	}
	w, x := n.Inputs[1], n.Inputs[0].Shape
	channels, terms := x[len(x)-1], x[len(x)-1]
	if n.Op == "Conv" {
		channels, terms = w.Shape[1], w.Shape[1:].Len()
	} else if stored := transposedMatrices(w); stored != nil {
		w = stored // absorbTranspose may not have run yet
	}
	oneMatrix := n.Op == "Conv" || len(w.Shape) == 2
	return w.Constant() && w.Type == tensor.Float32 && oneMatrix && channels%2 == 0 && terms >= minBFloat16Terms
}

// logitValues returns the values that reach a Sigmoid or a Softmax at an output of the graph, without passing
// through a layer that suits bfloat16. Logits can be large, and their rounding error grows with them, while
// a probability depends on the absolute error.
func logitValues(g *graph.Graph) map[*graph.Value]bool {
	final, logits := map[*graph.Value]bool{}, map[*graph.Value]bool{}
	for _, v := range g.Outputs {
		final[v] = true
	}
	for i := len(g.Nodes) - 1; i >= 0; i-- {
		n := g.Nodes[i]
		if len(n.Outputs) == 0 {
			continue
		}
		out := n.Outputs[0]
		givesProbabilities := final[out] && (n.Op == "Sigmoid" || n.Op == "Softmax")
		for _, v := range n.Inputs {
			switch {
			case !isVariable(v):
			case givesProbabilities, logits[out] && !suitsBFloat16(n):
				logits[v] = true
			case final[out] && keepsElementsApart(n):
				final[v] = true
			}
		}
	}
	return logits
}
