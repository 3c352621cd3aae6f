package op

import (
	"cmp"
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(decomposedMany(Arity{3, 7}, Arity{1, 4},
		"is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i scale:f softcap:f softmax_precision:i", decomposeAttention), "Attention")
	define(decomposed(Arity{3, 4}, "interleaved:i num_heads:i rotary_embedding_dim:i", func(s decomposer, n *graph.Node) value {
		x := s.splitHeads(n.Inputs[0], n.Attrs.Int("num_heads", 0))
		angles := shaped(n.Inputs[1], "the cosines", 2, 3)
		if rotated := n.Attrs.Int("rotary_embedding_dim", 0); rotated != 0 && rotated != 2*angles[len(angles)-1] {
			rejectf("its rotary_embedding_dim %d does not suit cosines of shape %v", rotated, angles)
		}
		return s.mergeHeads(s.rotate(x, n.Inputs[1], n.Inputs[2], n.Input(3), n.Attrs.Flag("interleaved")), n.Inputs[0])
	}), "RotaryEmbedding")
}

// splitHeads returns x as [batch, heads, steps, size]. A value with four axes has that form already.
func (s decomposer) splitHeads(x value, count int) value {
	d := shaped(x, "an input", 3, 4)
	if len(d) == 4 {
		return x
	}
	return s.transpose(Reshape(s, x, d[0], d[1], positive(count, "number of heads"), d[2]/count), 0, 2, 1, 3)
}

// mergeHeads undoes splitHeads, so that x gets the rank that like has.
func (s decomposer) mergeHeads(x, like value) value {
	if len(like.Shape) == 4 {
		return x
	}
	return Reshape(s, s.transpose(x, 0, 2, 1, 3), x.Shape[0], x.Shape[2], x.Shape[1]*x.Shape[3])
}

// appendToPast appends x to the keys or values of earlier steps, if there are any.
func (s decomposer) appendToPast(past, x value) value {
	if past == nil {
		return x
	}
	return s.concat(2, past, x)
}

// positions returns 0 to count-1 as float32, laid along one axis of the scores.
func (s decomposer) positions(count, axis int) value {
	return along(s, s.count(tensor.Float32, count), axis, 4)
}

// hide returns minus infinity where the integer-valued x is negative, and 0 elsewhere. It multiplies instead
// of using Where, because multiplication has a vectorized kernel.
func (s decomposer) hide(x value) value {
	return s.do("Mul", s.do("Mul", s.do("Clip", x, nil, 0), 1e30), 1e30)
}

// causal returns the mask that hides from each query the keys after it. The first query is at the position of
// the key with index first.
func (s decomposer) causal(queries, keys, first int) value {
	return s.hide(s.do("Sub", s.do("Add", s.positions(queries, 2), first), s.positions(keys, 3)))
}

// within returns a value that is negative for the keys beyond the length of each item of the batch.
func (s decomposer) within(lengths value, keys int) value {
	return s.do("Sub", s.do("Sub", along(s, Cast(s, Reshape(s, lengths, lengths.Shape.Len()), tensor.Float32), 0, 4), 1), s.positions(keys, 3))
}

// scores returns the scaled products of queries and keys, in the form that the fusion pass recognises.
func (s decomposer) scores(n *graph.Node, q, k value) value {
	scale := cmp.Or(number(n, "scale", 0), 1/math.Sqrt(float64(q.Shape[3])))
	return s.do("Mul", s.do("MatMul", q, s.transpose(s.repeatHeads(k, q.Shape[1]), 0, 1, 3, 2)), scale)
}

// repeatHeads repeats each head of the keys or values for every query head in its group.
func (s decomposer) repeatHeads(x value, heads int) value {
	d := x.Shape
	if d[1] == heads {
		return x
	}
	repeated := s.do("Expand", Reshape(s, x, d[0], d[1], 1, d[2], d[3]), []int{d[0], d[1], heads / max(d[1], 1), d[2], d[3]})
	return Reshape(s, repeated, d[0], heads, d[2], d[3])
}

func (s decomposer) masked(scores, mask value) value {
	if mask == nil {
		return scores
	}
	if !tensor.Covers(scores.Shape, mask.Shape) {
		rejectf("a mask of shape %v does not suit scores of shape %v", mask.Shape, scores.Shape)
	}
	return s.plus(scores, Cast(s, mask, scores.Type))
}

func (s decomposer) capped(n *graph.Node, scores value) value {
	if limit := number(n, "softcap", 0); limit > 0 {
		return s.do("Mul", s.do("Tanh", s.do("Div", scores, limit)), limit)
	}
	return scores
}

func (s decomposer) mix(weights, v value) value {
	return s.do("MatMul", weights, s.repeatHeads(v, weights.Shape[1]))
}

func decomposeAttention(s decomposer, n *graph.Node) []value {
	q, newKeys := s.splitHeads(n.Inputs[0], n.Attrs.Int("q_num_heads", 0)), s.splitHeads(n.Inputs[1], n.Attrs.Int("kv_num_heads", 0))
	k, v := s.appendToPast(n.Input(4), newKeys), s.appendToPast(n.Input(5), s.splitHeads(n.Inputs[2], n.Attrs.Int("kv_num_heads", 0)))
	keys, mask := k.Shape[2], n.Input(3)
	if mask != nil && mask.Type == tensor.Bool {
		mask = s.hide(s.do("Sub", Cast(s, mask, tensor.Float32), 1))
	}
	if mask != nil {
		given := shaped(mask, "the mask", 1, 4)[len(mask.Shape)-1]
		mask = Cast(s, mask, tensor.Float32)
		if given < keys {
			mask = s.do("Pad", mask, []int{0, keys - given}, math.Inf(-1), []int{-1})
		}
	}
	if n.Attrs.Flag("is_causal") {
		mask = s.plus(mask, s.causal(q.Shape[2], keys, keys-newKeys.Shape[2]))
	}
	if lengths := n.Input(6); lengths != nil {
		mask = s.plus(mask, s.hide(s.within(lengths, keys)))
	}
	stages := one(s.scores(n, q, k))
	stages = append(stages, s.masked(stages[0], mask))
	stages = append(stages, s.capped(n, stages[1]))
	scores := stages[2]
	if asksForFloat64(n, "softmax_precision") {
		scores = Cast(s, scores, tensor.Float64)
	}
	stages = append(stages, Cast(s, s.do("Softmax", scores), stages[2].Type))
	return []value{s.mergeHeads(s.mix(stages[3], v), n.Inputs[0]), k, v, stages[axisIn(n.Attrs.Int("qk_matmul_output_mode", 0), len(stages))]}
}

// rotate applies a rotary embedding to pairs of each head's elements. If positions is given, it picks the rows
// of cos and sin. Otherwise they have one row for each step.
func (s decomposer) rotate(x, cos, sin, positions value, interleaved bool) value {
	table := func(t value) value {
		shaped(t, "a table of angles", 2, 3)
		if positions != nil {
			t = s.do("Gather", graph.Of("fromStart", 1), t, positions)
		}
		return s.do("Unsqueeze", t, []int{-3})
	}
	cos, sin = table(cos), table(sin)
	half := cos.Shape[len(cos.Shape)-1]
	if 2*half > x.Shape[3] {
		rejectf("%d angles are too many for heads of size %d", half, x.Shape[3])
	}
	a, b, axis := Slice(s, x, 3, 0, half), Slice(s, x, 3, half, 2*half), 3
	if interleaved {
		everyOther := func(from int) value { return s.do("Slice", x, []int{from}, []int{2 * half}, []int{3}, []int{2}) }
		a, b, axis = everyOther(0), everyOther(1), 4
	}
	first, second := s.do("Sub", s.do("Mul", a, cos), s.do("Mul", b, sin)), s.do("Add", s.do("Mul", a, sin), s.do("Mul", b, cos))
	rotated := s.concat(axis, s.do("Unsqueeze", first, []int{axis}), s.do("Unsqueeze", second, []int{axis}))
	rotated = Reshape(s, rotated, x.Shape[0], x.Shape[1], x.Shape[2], 2*half)
	if 2*half == x.Shape[3] {
		return rotated
	}
	return s.concat(3, rotated, Slice(s, x, 3, 2*half, x.Shape[3]))
}
