package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// These operators work on a packed batch, whose rows are the tokens of several texts end to end. An int32 vector of
// offsets says that text i has rows [offsets[i], offsets[i+1]). Offsets are data, so one plan serves all lengths.
// A text's results depend on neither its place in the batch nor the other texts.

// The inputs of PackedAttention that follow its queries, keys and values.
const (
	PackedOffsetsInput = 3
	PackedBiasInput    = 4
)

func init() {
	// PackedAttention lets each token attend to the tokens of its own text. Queries, keys, values and the result are
	// [rows, heads, size], and rows after the last text become zero. No text is longer than the attribute "longest".
	// If "window" is set, a token sees only the keys that are at most that far away. The optional bias is
	// [heads, 2*reach+1]. Its element reach+d is added to the score of the key that lies d tokens after the query, and
	// the elements at its ends serve for all greater distances.
	define(Def{Internal: true, Infer: inferPackedAttention, Region: packedAttentionRegion}, "PackedAttention")
	// PackedPool reduces [rows, width] to one row for each text, which is zero for an empty text. Input 1 is the
	// offsets, and input 2 says for each text how many of its first tokens to leave out. The attribute "mode" is one
	// of PoolModes.
	define(Def{Internal: true, Infer: inferPackedPool, Region: func(_ *graph.Node, r *Region) bool {
		r.In[0] = r.Out
		return r.Out.Axis == 1
	}}, "PackedPool")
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
	needShape(n.Inputs[1], "the keys", q.Shape...)
	needShape(n.Inputs[2], "the values", q.Shape...)
	textCount(n.Inputs[PackedOffsetsInput])
	if bias != nil {
		needRank(bias, "the bias", 2, 2)
		needShape(bias, "the bias", q.Shape[1], bias.Shape[1]|1)
	}
	likeInput(n)
}

// packedAttentionRegion tiles by heads, since which rows a query needs is not known until the run.
func packedAttentionRegion(n *graph.Node, r *Region) bool {
	r.In[0], r.In[1], r.In[2] = r.Out, r.Out, r.Out
	if n.Input(PackedBiasInput) != nil {
		r.In[PackedBiasInput] = r.Out.along(0)
	}
	return r.Out.Axis == 1
}

func inferPackedPool(n *graph.Node) {
	choice(n, "mode", PoolModes...)
	needRank(n.Inputs[0], "the tokens", 2, 2)
	texts := textCount(n.Inputs[1])
	commonType(isIndex, n.Inputs[1], n.Inputs[2])
	needShape(n.Inputs[2], "the counts of tokens to leave out", texts)
	reshaped(n, tensor.Shape{texts, n.Inputs[0].Shape[1]})
}
