package op

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// microsoft is the prefix of the operators that ONNX Runtime's optimizers write.
const microsoft = "com.microsoft."

func init() {
	gelu := func(form string) Def {
		return decomposed(Arity{1, 2}, "", func(s decomposer, n *graph.Node) value {
			return s.do("Gelu", graph.Of("approximate", form), s.plus(n.Inputs[0], n.Input(1)))
		})
	}
	define(gelu("none"), microsoft+"Gelu", microsoft+"BiasGelu")
	define(gelu("tanh"), microsoft+"FastGelu")
	define(decomposed(Arity{}, "alpha:f", func(s decomposer, n *graph.Node) value {
		return s.swish(n.Inputs[0], number(n, "alpha", 1.702))
	}), microsoft+"QuickGelu")
	define(decomposed(Arity{2, 2}, "alpha:f transA:i transB:i transBatchA:i transBatchB:i", decomposeFusedMatMul), microsoft+"FusedMatMul")

	define(decomposedMany(Arity{2, 2}, Arity{1, 2}, "axis:i epsilon:f stash_type:i", func(s decomposer, n *graph.Node) []value {
		x := n.Inputs[0]
		square := s.do("ReduceMean", s.power(x, 2), tensor.Axes(len(x.Shape))[Axis(n, -1):])
		return []value{s.Add("RMSNormalization", n.Attrs, n.Inputs...), inverseDeviation(s, n, square)}
	}), "SimplifiedLayerNormalization", microsoft+"SimplifiedLayerNormalization")
	define(decomposedMany(Arity{3, 5}, Arity{1, 4}, "epsilon:f", func(s decomposer, n *graph.Node) []value {
		sum := s.plus(s.plus(n.Inputs[0], n.Input(4)), n.Inputs[1])
		return append(slices.Clone(s.AddMany("LayerNormalization", fineEpsilon(n), 3, sum, n.Inputs[2], n.Input(3))), sum)
	}), microsoft+"SkipLayerNormalization")
	define(decomposedMany(Arity{3, 4}, Arity{1, 4}, "epsilon:f", func(s decomposer, n *graph.Node) []value {
		sum := s.plus(s.plus(n.Inputs[0], n.Input(3)), n.Inputs[1])
		normed := s.AddMany("SimplifiedLayerNormalization", fineEpsilon(n), 2, sum, n.Inputs[2])
		return []value{normed[0], Full(s, sum.Type, 0, normed[1].Shape...), normed[1], sum}
	}), microsoft+"SkipSimplifiedLayerNormalization")
	define(moving(decomposedMany(Arity{1, 9}, Arity{1, 3}, "epsilon:f mask_index_type:i", decomposeEmbedLayerNorm)), microsoft+"EmbedLayerNormalization")

	const shared = "mask_filter_value:f num_heads:i! scale:f unidirectional:i "
	define(decomposedMany(Arity{2, 7}, Arity{1, 2}, shared+"do_rotary:i past_present_share_buffer:i qkv_hidden_sizes:I rotary_embedding_dim:i",
		decomposePackedAttention), microsoft+"Attention")
	define(decomposedMany(Arity{1, 10}, Arity{1, 3}, shared, decomposeMultiHeadAttention), microsoft+"MultiHeadAttention")
	define(decomposedMany(Arity{1, 12}, Arity{1, 3},
		"do_rotary:i kv_num_heads:i! local_window_size:i num_heads:i! qk_output:i rotary_interleaved:i scale:f smooth_softmax:i softcap:f",
		decomposeGroupQueryAttention, 6), microsoft+"GroupQueryAttention")
	define(decomposed(Arity{4, 4}, "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f", decomposeOffsetRotary), microsoft+"RotaryEmbedding")
}

func fineEpsilon(n *graph.Node) graph.Attrs {
	return graph.Of("epsilon", n.Attrs.Float("epsilon", 1e-12))
}

// unsupported refuses a node that has any of the given inputs or flags.
func unsupported(n *graph.Node, inputs []int, flags ...string) {
	for _, i := range inputs {
		if n.Input(i) != nil {
			rejectf("its input %d is not supported", i)
		}
	}
	for _, name := range flags {
		if n.Attrs.Flag(name) {
			rejectf("its attribute %q is not supported", name)
		}
	}
}

func decomposeFusedMatMul(s decomposer, n *graph.Node) value {
	operand := func(x value, side string) value {
		if n.Attrs.Flag("transBatch" + side) {
			x = s.moveAxis(x, 0, -2)
		}
		if n.Attrs.Flag("trans"+side) && len(x.Shape) > 1 {
			x = s.moveAxis(x, -1, -2)
		}
		return x
	}
	product := s.do("MatMul", operand(n.Inputs[0], "A"), operand(n.Inputs[1], "B"))
	if alpha := number(n, "alpha", 1); alpha != 1 {
		return s.do("Mul", product, alpha)
	}
	return product
}

func decomposeEmbedLayerNorm(s decomposer, n *graph.Node) []value {
	shape := shaped(n.Inputs[0], "the tokens", 2, 2)
	rows := func(table int, indices value) value {
		shaped(n.Input(table), "a table", 2, 2)
		return s.do("Gather", graph.Of("fromStart", 1), n.Inputs[table], indices)
	}
	sum := s.plus(rows(2, n.Inputs[0]), rows(3, cmp.Or(n.Input(8), s.count(tensor.Int32, shape[1]))))
	if segments := n.Input(1); segments != nil {
		sum = s.plus(sum, rows(4, segments))
	}
	shaped(n.Input(5), "the gain", 1, 1)
	lengths := s.do("ReduceSum", graph.Of("keepdims", 0), cmp.Or(n.Input(7), Full(s, tensor.Int32, 0, shape...)), []int{1})
	return []value{s.do("LayerNormalization", fineEpsilon(n), sum, n.Inputs[5], n.Input(6)), lengths, sum}
}

// padding returns what a padding mask adds to the scores. The mask is a list of lengths, a list of ends
// followed by starts, or a tensor with 1 for each visible key.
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
	default:
		seen = s.within(mask, keys)
	}
	return s.do("Mul", s.do("Clip", seen, -1, 0), -number(n, "mask_filter_value", -10000))
}

// attend is the part that Attention and MultiHeadAttention have in common.
func (s decomposer) attend(n *graph.Node, q, k, v, padding, bias value) value {
	mask := s.padding(n, padding, q.Shape[0], k.Shape[2])
	if n.Attrs.Flag("unidirectional") && q.Shape[2] > 1 {
		mask = s.plus(mask, s.causal(q.Shape[2], k.Shape[2], k.Shape[2]-q.Shape[2]))
	}
	return s.mergeHeads(s.mix(s.do("Softmax", s.masked(s.masked(s.scores(n, q, k), bias), mask)), v), &graph.Value{})
}

func decomposePackedAttention(s decomposer, n *graph.Node) []value {
	unsupported(n, []int{6}, "do_rotary", "past_present_share_buffer")
	needRank(n.Inputs[0], "the input", 3, 3)
	third := shaped(n.Inputs[1], "the weights", 2, 2)[1] / 3
	sizes := graph.Get(n.Attrs, "qkv_hidden_sizes", []int{third, third, third})
	parts := slices.Clone(s.AddMany("Split", graph.Of("axis", 2), 3, s.plus(s.do("MatMul", n.Inputs[0], n.Inputs[1]), n.Input(2)), Ints(sizes...)))
	for i := range parts {
		parts[i] = s.splitHeads(parts[i], n.Attrs.Int("num_heads", 0))
		if i > 0 && n.Input(4) != nil {
			parts[i] = s.appendToPast(s.do("Gather", n.Inputs[4], Number(tensor.Int64, float64(i-1))), parts[i])
		}
	}
	results := one(s.attend(n, parts[0], parts[1], parts[2], n.Input(3), n.Input(5)))
	if len(n.Outputs) > 1 {
		results = append(results, s.concat(0, s.do("Unsqueeze", parts[1], []int{0}), s.do("Unsqueeze", parts[2], []int{0})))
	}
	return results
}

func decomposeMultiHeadAttention(s decomposer, n *graph.Node) []value {
	unsupported(n, []int{8, 9})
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
	return []value{s.attend(n, parts[0], k, v, n.Input(4), n.Input(5)), k, v}
}

// decomposeGroupQueryAttention writes the new keys and values into the past ones, which may have spare
// capacity for them.
func decomposeGroupQueryAttention(s decomposer, n *graph.Node) []value {
	unsupported(n, []int{11}, "qk_output")
	if n.Attrs.Int("smooth_softmax", 0) == 1 {
		unsupported(n, nil, "smooth_softmax")
	}
	heads, groups := size(n, "num_heads", 0), size(n, "kv_num_heads", 0)
	batch, steps := shaped(n.Inputs[0], "the query", 3, 3)[0], n.Inputs[0].Shape[1]
	var q, k, v value
	if n.Input(1) == nil {
		all := s.splitHeads(n.Inputs[0], heads+2*groups)
		q, k, v = Slice(s, all, 1, 0, heads), Slice(s, all, 1, heads, heads+groups), Slice(s, all, 1, heads+groups, heads+2*groups)
	} else {
		q, k, v = s.splitHeads(n.Inputs[0], heads), s.splitHeads(n.Inputs[1], groups), s.splitHeads(n.Input(2), groups)
	}
	total, starts := positive(single(n.Input(6), "the total length", 0), "total length"), Full(s, tensor.Int64, 0, batch, 1)
	shaped(n.Input(5), "seqlens_k", 0, 2)
	if total != steps {
		starts = s.do("Sub", Reshape(s, Cast(s, n.Inputs[5], tensor.Int64), batch, 1), steps-1)
	}
	places := s.plus(starts, s.count(tensor.Int64, steps))
	if n.Attrs.Flag("do_rotary") {
		at, interleaved := cmp.Or(n.Input(9), places), n.Attrs.Flag("rotary_interleaved")
		q, k = s.rotate(q, n.Input(7), n.Input(8), at, interleaved), s.rotate(k, n.Input(7), n.Input(8), at, interleaved)
	}
	stored := func(past, x value) value {
		past = cmp.Or(past, Slice(s, x, 2, 0, 0))
		if more := total - shaped(past, "the past", 4, 4)[2]; more > 0 {
			past = s.concat(2, past, Full(s, x.Type, 0, batch, groups, more, x.Shape[3]))
		}
		return s.do("TensorScatter", past, x, starts)
	}
	k, v = stored(n.Input(3), k), stored(n.Input(4), v)
	age := s.do("Sub", Reshape(s, Cast(s, places, tensor.Float32), batch, 1, steps, 1), s.positions(total, 3))
	mask := s.hide(age)
	if window := n.Attrs.Int("local_window_size", -1); window > 0 {
		mask = s.plus(mask, s.hide(s.do("Sub", window-1, age)))
	}
	scores := s.masked(s.masked(s.capped(n, s.scores(n, q, Slice(s, k, 2, 0, total))), n.Input(10)), mask)
	return []value{s.mergeHeads(s.mix(s.do("Softmax", scores), Slice(s, v, 2, 0, total)), n.Inputs[0]), k, v}
}

// decomposeOffsetRotary also accepts a single position, which is then that of the first step.
func decomposeOffsetRotary(s decomposer, n *graph.Node) value {
	unsupported(n, nil, "is_packed_batching")
	shape, pairs := shaped(n.Inputs[0], "the input", 3, 4), shaped(n.Inputs[2], "the cosines", 2, 2)[1]
	x, positions := s.splitHeads(n.Inputs[0], cmp.Or(n.Attrs.Int("num_heads", 0), shape[2]/max(2*pairs, 1))), n.Inputs[1]
	if len(positions.Shape) < 2 {
		positions = s.plus(Reshape(s, positions, 1, 1), s.count(positions.Type, x.Shape[2]))
	}
	return s.mergeHeads(s.rotate(x, n.Inputs[2], n.Inputs[3], positions, n.Attrs.Flag("interleaved")), n.Inputs[0])
}
