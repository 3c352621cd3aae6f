package tile

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// Each tile of rows needs all of a layer's weight, which may itself be too large. A chain may then compute each
// tile of that layer a group of outputs at a time, from a slice of the weight. That reads the weight once for
// every tile, so it is the last resort.

const maxWeightSlices, minSliceBytes = 16, 64 << 10

// weightSlices returns into how many groups a piece of node i is split, and along which axis of its result.
func (w *traversal) weightSlices(i int, p *piece) (count, axis int) {
	n := w.graph.Nodes[i]
	out := n.Outputs[0]
	switch n.Op {
	case "MatMul", "NarrowMatMul", "IntegerMatMul", "Linear":
		axis = len(out.Shape) - 1
	case "Conv", "ConvTranspose", "IntegerConv":
		if n.Attrs.Int("group", 1) != 1 {
			return 1, 0
		}
		axis = 1
	default:
		return 1, 0
	}
	if weight := n.Inputs[1]; weight.Weight == nil || weight.Const != nil || !p.In[1].Whole() || p.Out.Axis == axis {
		return 1, 0
	}
	// A slice need not be much smaller than the tile that it helps to fill.
	sliceBytes := max(int64(out.Bytes()/w.chain.Tiles/2), minSliceBytes)
	return max(min(int(w.usage[i].Streamed/sliceBytes), maxWeightSlices, out.Shape[axis]), 1), axis
}

// emitSliced adds the nodes that compute the result of n, a node of one tile, in groups along an axis.
func (e *emitter) emitSliced(n *graph.Node, count, axis int) (result *graph.Value) {
	out := n.Outputs[0]
	for k := range count {
		var r op.Region
		r.Find(n, nthTile(out.Shape, axis, k, count))
		inputs := make([]*graph.Value, len(n.Inputs))
		for i, v := range n.Inputs {
			inputs[i] = e.narrow(n, part{value: v}, r.In[i])
		}
		group := addNode(e.out, n, n.Op, r.Attrs, inputs, withShape(out, r.Out.Of(out.Shape)))
		result = addNode(e.out, n, Put, graph.Of("axis", axis, "from", r.Out.From), []*graph.Value{group, result}, withShape(out, out.Shape))
	}
	return result
}
