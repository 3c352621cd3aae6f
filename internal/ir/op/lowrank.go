package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The inputs of AddLowRank.
const (
	LowRankResult = iota // of the layer, [rows, out]
	LowRankInput         // of the layer, [rows, in]
	LowRankA             // [rank, in]
	LowRankB             // [out, rank]
	LowRankChoice        // int32 [rows]
)

func init() {
	// AddLowRank applies one LoRA adapter to a linear layer. It adds "scale" * x*Aᵀ*Bᵀ to those rows of the layer's
	// result whose choice is "adapter", and spends no time on the others. The bits of a row depend on no other row.
	define(Def{Internal: true, Infer: inferAddLowRank, Region: func(_ *graph.Node, r *Region) bool {
		r.In[LowRankResult] = r.Out
		if r.Out.Axis == 0 {
			r.In[LowRankInput], r.In[LowRankChoice] = r.Out, r.Out
		} else {
			r.In[LowRankB] = r.Out.along(0)
		}
		return true
	}}, "AddLowRank")
}

func inferAddLowRank(n *graph.Node) {
	y, a := n.Inputs[LowRankResult], n.Inputs[LowRankA]
	commonType(tensor.IsFloat, n.Inputs[:LowRankChoice]...)
	commonType(func(t tensor.DType) bool { return t == tensor.Int32 }, n.Inputs[LowRankChoice])
	needRank(y, "the layer's result", 2, 2)
	needRank(a, "A", 2, 2)
	needShape(n.Inputs[LowRankInput], "the layer's input", y.Shape[0], a.Shape[1])
	needShape(n.Inputs[LowRankB], "B", y.Shape[1], a.Shape[0])
	needShape(n.Inputs[LowRankChoice], "the choice of adapters", y.Shape[0])
	likeInput(n)
}
