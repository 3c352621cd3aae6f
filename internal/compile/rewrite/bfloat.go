package rewrite

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Layers with short sums are the narrow ones near a network's input, and the depthwise ones. Their few channels
// have little redundancy, so their errors matter most. A layer that expands its channels is an exception, since
// it spreads its error over many channels, which the next layer averages.
const (
	minBFloat16Terms  = 128
	minExpandingTerms = 16
	minExpansion      = 4
)

// Attention rounds its keys and values in each run, which pays only with enough queries and long enough heads.
const minBFloat16Queries, minBFloat16Head = 32, 32

func (f *fuser) mayUseBFloat16() bool {
	return f.device != nil && f.device.Traits().BFloat16 && !f.beforeGradients && !f.lowering
}

// useBFloat16 makes a layer round its operands to bfloat16, if the user asked for that and nothing in the graph
// suggests that the error would be magnified.
func useBFloat16(f *fuser, n *graph.Node) {
	out := n.Outputs[0]
	if f.logits != nil && (suitsBFloat16(n) || isLargeAttention(n)) && !f.sensitive[out] && !f.logits[out] {
		n.Attrs = n.Attrs.With(op.BFloat16, 1)
	}
}

func isLargeAttention(n *graph.Node) bool {
	if n.Op != "BlockAttention" {
		return false
	}
	q := n.Inputs[0].Shape
	return q[len(q)-2] >= minBFloat16Queries && q[len(q)-1] >= minBFloat16Head
}

// suitsBFloat16 reports whether n is a MatMul or a convolution with constant float32 weights and long enough sums.
// Its channels must also be even, since the kernels take them in pairs.
func suitsBFloat16(n *graph.Node) bool {
	if n.Op != "MatMul" && n.Op != "Conv" && n.Op != "ConvTranspose" || !n.Outputs[0].Known() || n.Inputs[0].Shape.Len() == 0 {
		return false
	}
	w, x := n.Inputs[1], n.Inputs[0].Shape
	channels, terms := x[len(x)-1], x[len(x)-1]
	switch {
	case n.Op == "Conv":
		channels, terms = w.Shape[1], w.Shape[1:].Len()
	case n.Op == "ConvTranspose":
		channels = x[1] / n.Attrs.Int("group", 1)
		terms = channels
		for _, s := range op.Spans(n) {
			terms *= max(s.Kernel/s.Stride, 1) // the taps that reach one output
		}
	case transposedMatrices(w) != nil:
		w = transposedMatrices(w) // absorbTranspose may not have run yet
	}
	oneMatrix := n.Op != "MatMul" || len(w.Shape) == 2
	expands := terms >= minExpandingTerms && n.Outputs[0].Shape[channelAxis(n)] >= minExpansion*terms
	return w.Constant() && w.Type == tensor.Float32 && oneMatrix && channels%2 == 0 && (terms >= minBFloat16Terms || expands)
}

// logitValues returns the values that reach a Sigmoid or a Softmax at an output of the graph, or a gate on channels,
// without passing through a layer that suits bfloat16. Logits can be large, and their rounding error grows with
// them, while a probability depends on the absolute error.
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
			case givesProbabilities, isChannelGate(n), logits[out] && !suitsBFloat16(n):
				logits[v] = true
			case final[out] && keepsElementsApart(n):
				final[v] = true
			}
		}
	}
	return logits
}

// isChannelGate reports whether n computes one factor for each channel of an image, as in squeeze-and-excitation.
// An error in it is the same at every pixel, so it does not average out.
func isChannelGate(n *graph.Node) bool {
	shape := n.Outputs[0].Shape
	return (n.Op == "Sigmoid" || n.Op == "HardSigmoid") && len(shape) > 2 && shape[2:].Len() == 1
}
