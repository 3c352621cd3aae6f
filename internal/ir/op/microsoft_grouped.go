package op

import (
	"cmp"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The inputs of GroupQueryAttention.
const (
	groupedQuery = iota
	groupedKey
	groupedValue
	groupedPastKey
	groupedPastValue
	groupedLastKey // seqlens_k: the position of the last key in each item of the batch
	groupedTotal
	groupedCos
	groupedSin
	groupedPositions
	groupedBias
	groupedSink
	groupedKeyScale
	groupedValueScale
	groupedQueryGain
	groupedKeyGain
	groupedQueryLengths
	groupedInputs
)

func init() {
	define(decomposedMany(Arity{1, groupedInputs}, Arity{1, 4},
		"causal:i do_rotary:i k_norm_epsilon:f k_quant_type:s kv_cache_bit_width:i kv_num_heads:i! local_window_size:i num_heads:i! "+
			"q_norm_epsilon:f qk_norm_epsilon:f qk_output:i rotary_interleaved:i scale:f sliding_window_cache:i smooth_softmax:i softcap:f v_quant_type:s",
		decomposeGroupQueryAttention, groupedTotal), microsoft+"GroupQueryAttention")
}

// A groupedAttention builds the nodes of one GroupQueryAttention.
type groupedAttention struct {
	decomposer
	node                *graph.Node
	batch, steps, total int
	window              int  // how many keys a query may see, or -1 for all
	firstPrompt         bool // there are no earlier steps
	padded              bool // the last of the new steps may be padding
	// These are int64 of shape [batch, 1]. They count the keys before this call and after it.
	before, after value
}

func decomposeGroupQueryAttention(s decomposer, n *graph.Node) []value {
	refuseInputs(n, groupedKeyScale, "k_scale", "v_scale")
	refuseFlags(n, "kv_cache_bit_width")
	choice(n, "k_quant_type", "NONE")
	choice(n, "v_quant_type", "NONE")
	g := newGroupedAttention(s, n)
	q, k, v := g.heads()
	q, k = g.rotated(g.normalized(q, groupedQueryGain, "q_norm_epsilon")), g.rotated(g.normalized(k, groupedKeyGain, "k_norm_epsilon"))

	// A sliding cache has dropped its oldest keys, so a key's row is its position less the number dropped.
	first, end, rows := g.before, g.after, g.total
	sliding := n.Attrs.Flag("sliding_window_cache")
	if sliding {
		refuseInputs(n, groupedBias, "attention_bias")
		refuseFlags(n, "qk_output")
		first, rows = g.resident(g.before), g.capacity()+g.steps
		end = s.do("Add", first, s.do("Sub", g.after, g.before))
	}
	k, v = g.stored(n.Input(groupedPastKey), k, first, rows), g.stored(n.Input(groupedPastValue), v, first, rows)
	if sliding { // its unused rows may hold anything, and a NaN would get through the mask
		used := s.do("Less", along(s, s.count(tensor.Int64, rows), 2, 4), Reshape(s, end, g.batch, 1, 1, 1))
		k, v = s.do("Where", used, k, 0), s.do("Where", used, v, 0)
	}
	y, scores := g.attended(q, Slice(s, k, 2, 0, rows), Slice(s, v, 2, 0, rows), first, end)
	if sliding {
		k, v = g.evicted(k, end), g.evicted(v, end)
	}
	return []value{s.mergeHeads(y, n.Inputs[groupedQuery]), k, v, scores}
}

func newGroupedAttention(s decomposer, n *graph.Node) *groupedAttention {
	shape := shaped(n.Inputs[groupedQuery], "the query", 3, 3)
	g := &groupedAttention{decomposer: s, node: n, batch: shape[0], steps: shape[1], window: n.Attrs.Int("local_window_size", -1)}
	if g.window == 0 || g.window < -1 || g.window > 0 && !g.isCausal() {
		rejectf("its local_window_size cannot be %d", g.window)
	}
	perItem := func(input int, name string) value {
		shaped(n.Input(input), name, 0, 2)
		return Reshape(s, Cast(s, n.Inputs[input], tensor.Int64), g.batch, 1)
	}
	g.total = positive(single(n.Input(groupedTotal), "the total length", 0), "total length")
	g.after = s.do("Add", perItem(groupedLastKey, "seqlens_k"), 1)
	switch {
	case n.Input(groupedQueryLengths) != nil:
		g.padded, g.before = true, s.do("Sub", g.after, perItem(groupedQueryLengths, "query_seqlens"))
	case g.total == g.steps:
		g.padded, g.firstPrompt, g.before = true, true, Full(s, tensor.Int64, 0, g.batch, 1)
	default:
		g.before = s.do("Sub", g.after, g.steps)
	}
	return g
}

func (g *groupedAttention) isCausal() bool { return g.node.Attrs.Int("causal", 1) != 0 }

// heads returns the queries, keys and values as [batch, heads, steps, size].
func (g *groupedAttention) heads() (q, k, v value) {
	n := g.node
	heads, groups := size(n, "num_heads", 0), size(n, "kv_num_heads", 0)
	if n.Input(groupedKey) != nil || n.Input(groupedValue) != nil {
		return g.splitHeads(n.Inputs[groupedQuery], heads), g.splitHeads(n.Input(groupedKey), groups), g.splitHeads(n.Input(groupedValue), groups)
	}
	all := g.splitHeads(n.Inputs[groupedQuery], heads+2*groups)
	return Slice(g, all, 1, 0, heads), Slice(g, all, 1, heads, heads+groups), Slice(g, all, 1, heads+groups, heads+2*groups)
}

func (g *groupedAttention) normalized(x value, gain int, epsilon string) value {
	n := g.node
	if n.Input(gain) == nil {
		return x
	}
	return g.do("RMSNormalization", graph.Of("epsilon", n.Attrs.Float(epsilon, n.Attrs.Float("qk_norm_epsilon", 1e-6))), x, n.Inputs[gain])
}

func (g *groupedAttention) rotated(x value) value {
	n := g.node
	if !n.Attrs.Flag("do_rotary") {
		return x
	}
	positions := n.Input(groupedPositions)
	switch {
	case positions == nil:
		positions = g.plus(g.before, g.count(tensor.Int64, g.steps))
	case g.firstPrompt: // the operator defines that the whole batch then counts up from the first element
		shaped(positions, "position_ids", 2, 2)
		positions = g.plus(Slice(g, Slice(g, positions, 0, 0, 1), 1, 0, 1), g.count(positions.Type, g.steps))
	default:
		needShape(positions, "position_ids", g.batch, g.steps)
	}
	return g.rotate(x, n.Input(groupedCos), n.Input(groupedSin), positions, n.Attrs.Flag("rotary_interleaved"))
}

// stored writes new keys or values into the past ones from row first on. The past may have spare capacity for
// them, and is otherwise extended to the given number of rows.
func (g *groupedAttention) stored(past, x, first value, rows int) value {
	past = cmp.Or(past, Slice(g, x, 2, 0, 0))
	if more := rows - shaped(past, "the past", 4, 4)[2]; more > 0 {
		past = g.concat(2, past, Full(g, x.Type, 0, g.batch, x.Shape[1], more, x.Shape[3]))
	}
	return g.do("TensorScatter", past, x, first)
}

// attended returns the attention's result and, if the node asks for them, its scores. The new steps start at row
// first of the keys and values, and the rows from end on are padding.
func (g *groupedAttention) attended(q, k, v, first, end value) (y, wantedScores value) {
	n := g.node
	perQuery := func(x value) value { return Reshape(g, Cast(g, x, tensor.Float32), g.batch, 1, x.Shape[1], 1) }
	keys, last := g.positions(k.Shape[2], 3), g.do("Sub", perQuery(end), 1)
	own := perQuery(g.plus(first, g.count(tensor.Int64, g.steps)))
	newest := own
	if !g.isCausal() {
		newest = last
	} else if g.padded {
		newest = g.do("Min", own, last)
	}
	visible := g.do("Sub", newest, keys) // negative where a key is hidden
	var inReach value
	if g.window > 0 {
		oldest := g.do("Sub", own, g.window-1)
		if g.padded { // the window of a padding step may hold no key at all, and its result is then 0 and not NaN
			inReach = g.do("Clip", g.do("Add", g.do("Sub", last, oldest), 1), 0, 1)
			oldest = g.do("Min", oldest, last)
		}
		visible = g.do("Min", visible, g.do("Sub", keys, oldest))
	}
	scores := g.masked(g.capped(n, g.scores(n, q, k)), n.Input(groupedBias))
	weights := g.softmaxWithSink(g.masked(scores, g.hide(visible)))
	y = g.mix(weights, v)
	if inReach != nil {
		y = g.do("Mul", y, inReach)
	}
	switch kind := n.Attrs.Int("qk_output", 0); {
	case kind == 0 && len(n.Outputs) < 4:
		return y, nil
	case kind == 1:
		return y, g.do("Where", g.do("Less", visible, 0), 0, scores)
	case kind != 2:
		rejectf("its qk_output cannot be %d with %d outputs", kind, len(n.Outputs))
	}
	return y, weights
}

// softmaxWithSink lets one more score, which belongs to no key, take part of the weight, if the node asks for that.
func (g *groupedAttention) softmaxWithSink(scores value) value {
	d, sink := scores.Shape, g.node.Input(groupedSink)
	switch {
	case sink != nil:
		needShape(sink, "head_sink", d[1])
		sink = g.do("Expand", along(g, sink, 1, 4), []int{d[0], d[1], d[2], 1})
	case g.node.Attrs.Int("smooth_softmax", 0) == 1:
		sink = Full(g, scores.Type, 0, d[0], d[1], d[2], 1)
	default:
		return g.do("Softmax", scores)
	}
	return Slice(g, g.do("Softmax", g.concat(3, scores, sink)), 3, 0, d[3])
}

// capacity returns the number of rows of a sliding cache.
func (g *groupedAttention) capacity() int {
	rows := shaped(g.node.Input(groupedPastKey), "past_key", 4, 4)[2]
	if g.window < 1 || rows < g.window {
		rejectf("its sliding_window_cache of %d rows does not suit a local_window_size of %d", rows, g.window)
	}
	return rows
}

// resident returns how many keys a sliding cache holds after it has been given count of them. Whenever it
// overflows, it drops all those that have left the window.
func (g *groupedAttention) resident(count value) value {
	capacity := g.capacity()
	dropped := capacity - g.window + 1
	overflows := g.do("Div", g.do("Add", g.do("Max", g.do("Sub", count, capacity), 0), dropped-1), dropped)
	return g.do("Sub", count, g.do("Mul", overflows, dropped))
}

// evicted moves the rows that a sliding cache keeps, which lie just before row end of x, to its start. The rows
// after them are not defined.
func (g *groupedAttention) evicted(x, end value) value {
	capacity := g.capacity()
	rows := g.do("Min", g.plus(g.do("Sub", end, g.resident(g.after)), g.count(tensor.Int64, capacity)), x.Shape[2]-1)
	indices := g.do("Expand", Reshape(g, rows, g.batch, 1, capacity, 1), []int{g.batch, x.Shape[1], capacity, 1})
	return g.do("GatherND", graph.Of("batch_dims", 2), x, indices)
}
