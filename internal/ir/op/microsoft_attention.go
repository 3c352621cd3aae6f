package op

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	const shared = "mask_filter_value:f num_heads:i! scale:f unidirectional:i "
	const packed = shared + "do_rotary:i past_present_share_buffer:i "
	define(decomposedMany(Arity{2, 7}, Arity{1, 2}, packed+"qkv_hidden_sizes:I rotary_embedding_dim:i", decomposePackedAttention), microsoft+"Attention")
	define(decomposedMany(Arity{5, 9}, Arity{1, 2}, packed, decomposeQuantizedAttention), microsoft+"QAttention")
	define(decomposedMany(Arity{1, 10}, Arity{1, 4}, shared, decomposeMultiHeadAttention), microsoft+"MultiHeadAttention")
	define(decomposed(Arity{4, 4}, "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f", decomposeOffsetRotary), microsoft+"RotaryEmbedding")
}

// padding returns what a padding mask adds to the scores. The mask is a list of lengths, a list of ends
// followed by starts, a packed mask, or a tensor with 1 for each visible key.
func (s decomposer) padding(n *graph.Node, mask value, batch, keys int) value {
	if mask == nil {
		return nil
	}
	var seen value // negative where a key is hidden
	switch shape := shaped(mask, "the mask", 1, 3); {
	case len(shape) == 3:
		seen = s.do("Sub", Cast(s, s.do("Unsqueeze", mask, []int{1}), tensor.Float32), 1)
	case len(shape) == 2:
		seen = s.do("Sub", Cast(s, s.do("Unsqueeze", mask, []int{1, 2}), tensor.Float32), 1)
	case shape[0] == 2*batch:
		seen = s.do("Min", s.within(Slice(s, mask, 0, 0, batch), keys), s.do("Sub", -1, s.within(Slice(s, mask, 0, batch, 2*batch), keys)))
	case shape[0] == batch || shape[0] == 3*batch+2:
		// In a packed mask the lengths are followed by their running sums, which only GPU kernels need.
		seen = s.within(Slice(s, mask, 0, 0, batch), keys)
	default:
		rejectf("a mask of %d elements does not suit a batch of %d", shape[0], batch)
	}
	return s.do("Mul", s.do("Clip", seen, -1, 0), -number(n, "mask_filter_value", -10000))
}

// attend is the part that Attention and MultiHeadAttention have in common. The first query comes after
// the given number of keys of earlier steps.
func (s decomposer) attend(n *graph.Node, q, k, v, padding, bias value, earlier int) value {
	mask := s.padding(n, padding, q.Shape[0], k.Shape[2])
	if n.Attrs.Flag("unidirectional") && q.Shape[2] > 1 {
		queries, keys := q.Shape[2], k.Shape[2]
		causal := s.causal(queries, keys, earlier)
		if earlier+queries < keys { // ONNX Runtime hides nothing from the last query, even if more keys follow it
			causal = s.concat(2, Slice(s, causal, 2, 0, queries-1), Full(s, causal.Type, 0, 1, 1, 1, keys))
		}
		mask = s.plus(mask, causal)
	}
	return s.mergeHeads(s.mix(s.do("Softmax", s.masked(s.masked(s.scores(n, q, k), bias), mask)), v), &graph.Value{})
}

func decomposePackedAttention(s decomposer, n *graph.Node) []value {
	refuseInputs(n, 6, "past_sequence_length")
	needRank(n.Inputs[0], "the input", 3, 3)
	needRank(n.Inputs[1], "the weights", 2, 2)
	return s.attendPacked(n, s.plus(s.do("MatMul", n.Inputs[0], n.Inputs[1]), n.Input(2)), n.Input(3), n.Input(4), n.Input(5))
}

func decomposeQuantizedAttention(s decomposer, n *graph.Node) []value {
	needRank(n.Inputs[0], "the input", 3, 3)
	needRank(n.Inputs[1], "the weights", 2, 2)
	packed := s.scaledProduct(n.Inputs[0], n.Inputs[1], n.Inputs[3], n.Inputs[4], n.Input(6), n.Input(7), n.Inputs[2])
	return s.attendPacked(n, packed, n.Input(5), n.Input(8), nil)
}

// attendPacked takes the queries, keys and values side by side in one tensor, and the past keys and values stacked.
func (s decomposer) attendPacked(n *graph.Node, packed, padding, past, bias value) []value {
	refuseFlags(n, "do_rotary", "past_present_share_buffer") // rotary_embedding_dim means nothing without do_rotary
	third := packed.Shape[2] / 3
	sizes := graph.Get(n.Attrs, "qkv_hidden_sizes", []int{third, third, third})
	parts := slices.Clone(s.AddMany("Split", graph.Of("axis", 2), 3, packed, Ints(sizes...)))
	for i := range parts {
		parts[i] = s.splitHeads(parts[i], n.Attrs.Int("num_heads", 0))
		if i > 0 && past != nil {
			parts[i] = s.appendToPast(s.do("Gather", past, Number(tensor.Int64, float64(i-1))), parts[i])
		}
	}
	results := one(s.attend(n, parts[0], parts[1], parts[2], padding, bias, parts[1].Shape[2]-parts[0].Shape[2]))
	if len(n.Outputs) > 1 {
		results = append(results, s.concat(0, s.do("Unsqueeze", parts[1], []int{0}), s.do("Unsqueeze", parts[2], []int{0})))
	}
	return results
}

func decomposeMultiHeadAttention(s decomposer, n *graph.Node) []value {
	refuseInputs(n, 8, "past_sequence_length", "cache_indirection")
	if len(n.Outputs) > 3 {
		rejectf("its output %q is not supported", "qk")
	}
	parts, bias, at := []value{n.Inputs[0], n.Input(1), n.Input(2)}, n.Input(3), 0
	for packed := range 2 { // [batch, steps, heads, 3 or 2, size]
		if all := parts[packed]; all != nil && len(all.Shape) == 5 {
			for i := range parts[packed:] {
				parts[packed+i] = Reshape(s, Slice(s, all, 3, i, i+1), all.Shape[0], all.Shape[1], all.Shape[2]*all.Shape[4])
			}
		}
	}
	for i, x := range parts {
		if shape := shaped(x, "the query, key or value", 3, 4); bias != nil && len(shape) == 3 {
			x, at = s.plus(x, Slice(s, bias, 0, at, at+shape[2])), at+shape[2]
		}
		parts[i] = s.splitHeads(x, n.Attrs.Int("num_heads", 0))
	}
	k, v := s.appendToPast(n.Input(6), parts[1]), s.appendToPast(n.Input(7), parts[2])
	return []value{s.attend(n, parts[0], k, v, n.Input(4), n.Input(5), k.Shape[2]-parts[1].Shape[2]), k, v}
}

// decomposeOffsetRotary also accepts a single position, which is then that of the first step.
func decomposeOffsetRotary(s decomposer, n *graph.Node) value {
	refuseFlags(n, "is_packed_batching")
	if n.Attrs.Float("scale", 1) != 1 {
		rejectf("its attribute %q is not supported", "scale")
	}
	cos, sin := n.Inputs[2], n.Inputs[3]
	shape, angles := shaped(n.Inputs[0], "the input", 3, 4), shaped(cos, "the cosines", 2, 2)
	needShape(sin, "the table of sines", angles...)
	x, positions := s.splitHeads(n.Inputs[0], cmp.Or(n.Attrs.Int("num_heads", 0), shape[2]/max(2*angles[1], 1))), n.Inputs[1]
	if rotated := n.Attrs.Int("rotary_embedding_dim", 0); rotated != 0 && rotated != 2*angles[1] {
		if rotated < 0 || rotated%2 != 0 || rotated > x.Shape[3] || 2*angles[1] != x.Shape[3] {
			rejectf("its rotary_embedding_dim %d does not suit %d angles and heads of size %d", rotated, angles[1], x.Shape[3])
		}
		// The tables are as wide as a whole head needs. ONNX Runtime reads them as if their rows were shorter.
		narrowed := func(t value) value {
			return Reshape(s, Slice(s, Reshape(s, t, angles.Len()), 0, 0, angles[0]*rotated/2), angles[0], rotated/2)
		}
		cos, sin = narrowed(cos), narrowed(sin)
	}
	if len(positions.Shape) < 2 {
		positions = s.plus(Reshape(s, positions, 1, 1), s.count(positions.Type, x.Shape[2]))
	}
	return s.mergeHeads(s.rotate(x, cos, sin, positions, n.Attrs.Flag("interleaved")), n.Inputs[0])
}
