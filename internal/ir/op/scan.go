package op

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Scan and SequenceMap become Loops. The body captures the whole inputs, and picks out the items of each iteration.
func init() {
	define(Def{
		In: Arity{0, many}, Out: Arity{1, many}, Upgrade: upgradeScan, Replace: replaceScan,
		Attrs: "body:g! num_scan_inputs:i! directions:I scan_input_axes:I scan_input_directions:I scan_output_axes:I scan_output_directions:I",
	}, "Scan")
	define(Def{In: Arity{1, many}, Out: Arity{1, many}, Attrs: "body:g!", Replace: replaceSequenceMap}, "SequenceMap")
	// ItemOrSelf is SequenceAt for a sequence, and returns any other value unchanged.
	define(Def{Internal: true, Moves: true, Boxes: true, Expand: func(b Builder, n *graph.Node) []value {
		if n.Inputs[0].Type != tensor.Sequence {
			return n.Inputs[:1]
		}
		return one(b.Add("SequenceAt", nil, n.Inputs...))
	}}, "ItemOrSelf")
}

// explicitInputs checks a node against its body, and returns how many of its inputs are not captures.
func explicitInputs(n *graph.Node, body *graph.Graph) int {
	if len(body.Inputs) != len(n.Inputs) || len(body.Outputs) < len(n.Outputs) || slices.Contains(n.Inputs, nil) {
		rejectf("its body's inputs and outputs do not match its own")
	}
	return len(n.Inputs) - body.Captures
}

// In opset 8, Scan had a first input of lengths, and a first axis for the batch. It becomes a Scan over the
// batch, whose body is another Scan.
func upgradeScan(n *graph.Node) {
	if n.Origin.Opset >= 9 {
		return
	}
	if len(n.Inputs) == 0 || n.Inputs[0] != nil {
		rejectf("sequence_lens is not supported: export it at opset 9 or later")
	}
	n.Inputs = n.Inputs[1:]
	body := n.Attrs.Graph("body")
	explicit, batch := explicitInputs(n, body), &graph.Graph{Captures: body.Captures}
	inner := &graph.Node{Op: "Scan", Origin: n.Origin, Attrs: n.Attrs.With("scan_input_directions", n.Attrs.Ints("directions"))}
	for range n.Inputs {
		inner.Inputs = append(inner.Inputs, batch.Input(""))
	}
	for range body.Outputs {
		batch.Outputs = append(batch.Outputs, new(graph.Value))
	}
	inner.Produce(slices.Clone(batch.Outputs)...)
	replaceScan(batch, inner)
	n.Attrs = graph.Of("body", batch, "num_scan_inputs", explicit)
}

// loopOver turns the body of a Scan or a SequenceMap into that of a Loop. Each explicit input from index first
// on is replaced by a capture of the whole value, from which pick selects the item for an iteration.
func loopOver(body *graph.Graph, first int, pick func(k int, whole, iteration value) value) {
	nodes, explicit := body.Nodes, len(body.Inputs)-body.Captures
	body.Nodes, body.Inputs = nil, append([]value{{}, {}}, body.Inputs...)
	for k := range explicit - first {
		at := &body.Inputs[LoopCarried+first+k]
		item := *at
		*at = &graph.Value{Name: item.Name}
		pick(k, *at, body.Inputs[0]).Producer.Produce(item)
	}
	body.Nodes, body.Captures = append(body.Nodes, nodes...), body.Captures+explicit-first
	body.Outputs = append(one(body.Inputs[1]), body.Outputs...)
}

func addLoop(g, body *graph.Graph, outputs int, iterations value, inputs []value) []value {
	loop, results := g.Add("Loop", graph.Of("body", body), append([]value{iterations, nil}, inputs...)...).Producer, make([]value, outputs)
	for i := range results {
		results[i] = new(graph.Value)
	}
	loop.Produce(results...)
	return slices.Clone(results)
}

func replaceScan(g *graph.Graph, n *graph.Node) {
	body, scanned := n.Attrs.Graph("body"), size(n, "num_scan_inputs", 0)
	states, inputs := explicitInputs(n, body)-scanned, slices.Clone(n.Inputs)
	if states < 0 || states > len(body.Outputs) {
		rejectf("it cannot scan %d of its inputs", scanned)
	}
	setting := func(name string, k int) int {
		return append(n.Attrs.Ints(name)[min(k, len(n.Attrs.Ints(name))):], 0)[0]
	}
	directed := func(v value, axis, direction int) value {
		if direction == 0 {
			return v
		}
		return g.Add("Slice", nil, v, Ints(-1), Ints(math.MinInt), Ints(axis), Ints(-1))
	}
	var lengths []value
	for k, v := range inputs[states:][:scanned] {
		axis := setting("scan_input_axes", k)
		lengths = append(lengths, g.Add("Gather", nil, g.Add("Shape", nil, v), Number(tensor.Int64, float64(axis))))
		inputs[states+k] = directed(v, axis, setting("scan_input_directions", k))
	}
	loopOver(body, states, func(k int, whole, iteration value) value {
		return body.Add("Gather", graph.Of("axis", setting("scan_input_axes", k)), whole, iteration)
	})
	for i, v := range addLoop(g, body, len(n.Outputs), g.Add("Max", nil, lengths...), inputs) { // so that an input that is too short fails
		if k := i - states; k >= 0 {
			v = g.Add("MoveFirstAxis", graph.Of("axis", setting("scan_output_axes", k)), directed(v, 0, setting("scan_output_directions", k)))
		}
		g.Add("Identity", nil, v).Producer.Produce(n.Outputs[i])
	}
}

func replaceSequenceMap(g *graph.Graph, n *graph.Node) {
	body := n.Attrs.Graph("body")
	if explicitInputs(n, body) < 1 {
		rejectf("it has no sequence")
	}
	loopOver(body, 0, func(_ int, whole, iteration value) value { return body.Add("ItemOrSelf", nil, whole, iteration) })
	var empty []value
	for i, item := range body.Outputs[1:] {
		gathered := new(graph.Value)
		body.Inputs = slices.Insert(body.Inputs, LoopCarried+i, gathered)
		body.Outputs[1+i], empty = body.Add("SequenceInsert", nil, gathered, item), append(empty, g.Add("SequenceEmpty", nil))
	}
	addLoop(g, body, 1, g.Add("SequenceLength", nil, n.Inputs[0]), append(empty, n.Inputs...))[0].Producer.Produce(n.Outputs...)
}
