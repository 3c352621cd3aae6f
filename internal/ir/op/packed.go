package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// These operators work on a packed batch, whose rows are the tokens of several texts end to end. An int32 vector of
// offsets says that text i has rows [offsets[i], offsets[i+1]). Offsets are data, so one plan serves all lengths.
// A text's results depend on neither its place in the batch nor the other texts.

// The inputs of PackedAttention that follow its queries, keys and values, and the one that PackedAttentionGrad adds.
const (
	PackedOffsetsInput  = 3
	PackedBiasInput     = 4
	PackedGradientInput = 5
)

func init() {
	// PackedAttention lets each token attend to the tokens of its own text. Queries, keys, values and the result are
	// [rows, heads, size], and rows after the last text become zero. No text is longer than the attribute "longest".
	// If "window" is set, a token sees only the keys that are at most that far away. The optional bias is
	// [heads, 2*reach+1]. Its element reach+d is added to the score of the key that lies d tokens after the query, and
	// the elements at its ends serve for all greater distances.
	//
	// If "causal" is set, a token sees no later key, and "window" counts the keys that it sees, its own included. Keys
	// and values may have fewer heads, each shared by consecutive heads of queries. Scores are multiplied by "scale",
	// which is 1/sqrt(size) unless given.
	define(Def{Internal: true, Infer: inferPackedAttention, Region: packedAttentionRegion}, "PackedAttention")
	// PackedAttentionGrad takes the same inputs, and the gradient of the result. It gives the gradients of the queries,
	// keys, values and, if there is one, the bias. Those of shared keys and values are given for each head of queries.
	define(Def{Internal: true, Region: packedAttentionRegion, Infer: func(n *graph.Node) {
		for i := range 3 {
			setOutput(n, i, tensor.Float32, n.Inputs[0].Shape)
		}
		if bias := n.Input(PackedBiasInput); bias != nil {
			setOutput(n, 3, tensor.Float32, bias.Shape)
		}
	}}, "PackedAttentionGrad")
	// Rotate applies rotary positions to [rows, heads, size]. Element i of a head's first half and element i of its
	// second half turn by an angle, whose cosines and sines are inputs 1 and 2, [rows, size/2]. With "backwards" they
	// turn the other way.
	define(Def{Internal: true, Infer: inferRotate, Region: rotateRegion}, "Rotate")
	// PackedPool reduces [rows, width] to one row for each text, which is zero for an empty text. Input 1 is the
	// offsets, and input 2 says for each text how many of its first tokens to leave out. The attribute "mode" is one
	// of PoolModes.
	define(Def{Internal: true, Infer: inferPackedPool, Region: func(_ *graph.Node, r *Region) bool {
		r.In[0] = r.Out
		return r.Out.Axis == 1
	}}, "PackedPool")
	// PackedMeanGrad takes the gradient of a PackedPool that takes means, and that pool's inputs 1 and 2. It gives the
	// gradient of the tokens, of which there are "rows".
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		reshaped(n, tensor.Shape{n.Attrs.Int("rows", 0), n.Inputs[0].Shape[1]})
	}}, "PackedMeanGrad")
}

// PoolModes are the modes of PackedPool, by the names that sentence-transformers has for them.
var PoolModes = []string{"mean", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"}

// textCount checks a vector of offsets, and returns how many texts it describes.
func textCount(offsets *graph.Value) int {
	if offsets.Type != tensor.Int32 || len(offsets.Shape) != 1 || offsets.Shape[0] < 2 {
		rejectf("its offsets cannot be %v%v", offsets.Type, offsets.Shape)
	}
	return offsets.Shape[0] - 1
}

func inferPackedAttention(n *graph.Node) {
	q, bias := n.Inputs[0], n.Input(PackedBiasInput)
	commonType(tensor.IsFloat, q, n.Inputs[1], n.Inputs[2], bias)
	needRank(q, "the queries", 3, 3)
	keys := n.Inputs[1]
	needRank(keys, "the keys", 3, 3)
	needShape(keys, "the keys", q.Shape[0], keys.Shape[1], q.Shape[2])
	needShape(n.Inputs[2], "the values", keys.Shape...)
	if keys.Shape[1] < 1 || q.Shape[1]%keys.Shape[1] != 0 {
		rejectf("%d heads of queries cannot share %d heads of keys", q.Shape[1], keys.Shape[1])
	}
	textCount(n.Inputs[PackedOffsetsInput])
	if bias != nil {
		needRank(bias, "the bias", 2, 2)
		needShape(bias, "the bias", q.Shape[1], bias.Shape[1]|1)
	}
	likeInput(n)
}

// packedAttentionRegion tiles by heads, since which rows a query needs is not known until the run.
func packedAttentionRegion(n *graph.Node, r *Region) bool {
	if r.Out.Axis != 1 {
		return false
	}
	group := n.Inputs[0].Shape[1] / n.Inputs[1].Shape[1]
	shared := Tile{1, r.Out.From / group, ceilDiv(r.Out.To, group)}
	r.Out.From, r.Out.To = shared.From*group, shared.To*group
	r.In[0], r.In[1], r.In[2] = r.Out, shared, shared
	if n.Input(PackedBiasInput) != nil {
		r.In[PackedBiasInput] = r.Out.along(0)
	}
	if n.Input(PackedGradientInput) != nil {
		r.In[PackedGradientInput] = r.Out
	}
	return true
}

func inferRotate(n *graph.Node) {
	x := n.Inputs[0]
	commonType(tensor.IsFloat, n.Inputs...)
	needRank(x, "the heads", 3, 3)
	needShape(x, "the heads", x.Shape[0], x.Shape[1], x.Shape[2]&^1)
	needShape(n.Inputs[1], "the cosines", x.Shape[0], x.Shape[2]/2)
	needShape(n.Inputs[2], "the sines", x.Shape[0], x.Shape[2]/2)
	likeInput(n)
}

func rotateRegion(_ *graph.Node, r *Region) bool {
	r.In[0] = r.Out
	if r.Out.Axis == 0 {
		r.In[1], r.In[2] = r.Out, r.Out
	}
	return r.Out.Axis < 2
}

func inferPackedPool(n *graph.Node) {
	choice(n, "mode", PoolModes...)
	needRank(n.Inputs[0], "the tokens", 2, 2)
	texts := textCount(n.Inputs[1])
	commonType(isIndex, n.Inputs[1], n.Inputs[2])
	needShape(n.Inputs[2], "the counts of tokens to leave out", texts)
	reshaped(n, tensor.Shape{texts, n.Inputs[0].Shape[1]})
}
