package op

import (
	"cmp"
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// These are the layers of language models that carry a state of fixed size in place of a growing cache.
func init() {
	define(decomposedMany(Arity{2, 4}, Arity{1, 2}, "activation:s dilation:i", decomposeCausalConv), "CausalConvWithState")
	// LinearAttention converts its own types, because its state may be wider than its other inputs.
	define(moving(decomposedMany(Arity{3, 6}, Arity{1, 3},
		"chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f update_rule:s v_num_heads:i", decomposeLinearAttention)), "LinearAttention")
}

func decomposeCausalConv(s decomposer, n *graph.Node) []value {
	x, dilation := n.Inputs[0], size(n, "dilation", 1)
	d := shaped(x, "the input", 3, 3)
	history := (positive(shaped(n.Inputs[1], "the weight", 3, 3)[2], "kernel size") - 1) * dilation
	past := n.Input(3)
	needShape(past, "past_state", d[0], d[1], history)
	if past == nil {
		past = Full(s, x.Type, 0, d[0], d[1], history)
	}
	all := s.concat(2, past, x)
	y := s.do("Conv", graph.Of("group", d[1], "dilations", []int{dilation}), all, n.Inputs[1], n.Input(2))
	if choice(n, "activation", "none", "silu", "swish") != "none" {
		y = s.swish(y, 1)
	}
	return []value{y, Slice(s, all, 2, d[2], d[2]+history)}
}

// maxLinearAttentionSteps limits the graph, which has a few nodes for each token.
const maxLinearAttentionSteps = 1 << 14

func decomposeLinearAttention(s decomposer, n *graph.Node) []value {
	d := shaped(n.Inputs[0], "the query", 3, 3)
	batch, steps, queryHeads, keyHeads := d[0], d[1], size(n, "q_num_heads", 0), size(n, "kv_num_heads", 0)
	heads := positive(cmp.Or(n.Attrs.Int("v_num_heads", 0), keyHeads), "v_num_heads")
	if queryHeads%keyHeads != 0 || heads%keyHeads != 0 || heads != keyHeads && queryHeads != keyHeads {
		rejectf("its %d query heads, %d key heads and %d value heads do not form groups", queryHeads, keyHeads, heads)
	}
	if steps < 1 || steps > maxLinearAttentionSteps {
		rejectf("it takes 1 to %d tokens at once, and has %d", maxLinearAttentionSteps, steps)
	}
	rule := choice(n, "update_rule", "gated_delta", "linear", "gated", "delta")
	if (n.Input(4) != nil) != (rule == "gated" || rule == "gated_delta") || (n.Input(5) != nil) != (rule == "delta" || rule == "gated_delta") {
		rejectf("its inputs decay and beta do not suit its update_rule %q", rule)
	}
	keySize := positive(d[2]/queryHeads, "key size")
	valueSize := positive(shaped(n.Inputs[2], "the value", 3, 3)[2]/heads, "value size")

	// Every operand gets the axes: batch, token, key head, value head of that key head, row, column.
	split := func(v value, dims ...int) value {
		commonType(tensor.IsFloat, v)
		if sizes := shaped(v, "an input", 3, 3); sizes[0] != batch || sizes[1] != steps {
			rejectf("an input has shape %v, but the query has %v", sizes, d)
		}
		return Reshape(s, Cast(s, v, tensor.Float32), append([]int{batch, steps}, dims...)...)
	}
	group := heads / keyHeads
	queries := split(n.Inputs[0], keyHeads, 1, queryHeads/keyHeads, keySize)
	keys, values := split(n.Inputs[1], keyHeads, 1, 1, keySize), split(n.Inputs[2], keyHeads, group, 1, valueSize)
	var decays, rates value
	if decay := n.Input(4); decay != nil {
		decays = s.do("Exp", split(decay, keyHeads, group, shaped(decay, "decay", 3, 3)[2]/heads, 1))
	}
	if beta := n.Input(5); beta != nil && shaped(beta, "beta", 3, 3)[2] == 1 {
		rates = split(beta, 1, 1, 1, 1)
	} else if beta != nil {
		rates = split(beta, keyHeads, group, 1, 1)
	}
	stateType, state := n.Inputs[0].Type, Full(s, tensor.Float32, 0, batch, 1, keyHeads, group, keySize, valueSize)
	if past := n.Input(3); past != nil {
		needShape(past, "past_state", batch, heads, keySize, valueSize)
		stateType, state = past.Type, Reshape(s, Cast(s, past, tensor.Float32), state.Shape...)
	}

	var outputs, states []value
	for t := range steps {
		at := func(v value) value { return Slice(s, v, 1, t, t+1) }
		key, update := at(keys), at(values)
		if decays != nil {
			state = s.do("Mul", state, at(decays))
		}
		if rates != nil {
			update = s.do("Mul", s.do("Sub", update, s.do("MatMul", key, state)), at(rates))
		}
		state = s.do("Add", state, s.do("Mul", s.moveAxis(key, 5, 4), update))
		outputs, states = append(outputs, s.do("MatMul", at(queries), state)), append(states, state)
	}
	scale := cmp.Or(number(n, "scale", 0), 1/math.Sqrt(float64(keySize)))
	y := Reshape(s, s.do("Mul", s.concat(1, outputs...), scale), batch, steps, queryHeads*group*valueSize)
	results := []value{Cast(s, y, n.Inputs[0].Type), Cast(s, Reshape(s, state, batch, heads, keySize, valueSize), stateType)}
	if len(n.Outputs) > 2 {
		results = append(results, Cast(s, Reshape(s, s.concat(1, states...), batch, steps, heads, keySize, valueSize), stateType))
	}
	return results
}
