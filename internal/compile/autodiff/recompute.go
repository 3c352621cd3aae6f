package autodiff

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// A saver decides which forward values are kept for the backward pass. The others are
// computed again where they are needed, by copies of the same lowered nodes, so to the same
// bits. Random numbers follow from an input, and running statistics are outputs, so a copy
// repeats the first and does not touch the second.
type saver struct {
	graph   *graph.Graph
	forward []*graph.Node
	// kept has the values that are kept when memory is plenty, and small the size of those that always are.
	kept  map[value]bool
	small int
}

func isView(n *graph.Node) bool {
	return op.Reshapes(n) || n.Op == "Transpose" || n.Op == "Slice" || n.Op == "Expand"
}

// isCheap reports whether a node is one pass over memory, which costs less than holding its result does.
func isCheap(n *graph.Node) bool {
	return op.FormulaOf(n) != nil || n.Op == "LayerNormalization" || n.Op == "RMSNormalization"
}

func isForward(v value) bool {
	return isVariable(v) && v.Producer != nil && v.Producer.Role == graph.Forward
}

// base returns the value that v is a view of, or v.
func base(v value) value {
	for isForward(v) && isView(v.Producer) {
		v = v.Producer.Inputs[0]
	}
	return v
}

// newSaver keeps what backward nodes read, but for what follows cheaply from other kept
// values. In a whole step the inputs are at hand anyway.
func newSaver(g *graph.Graph, inputsStay bool) *saver {
	s := &saver{graph: g, kept: map[value]bool{}}
	g.Sweep()
	for _, n := range g.Nodes {
		if n.Role == graph.Forward {
			s.forward = append(s.forward, n)
			continue
		}
		for _, v := range n.Inputs {
			if v = base(v); isVariable(v) {
				if s.kept[v] = true; isForward(v) {
					s.small = max(s.small, v.Bytes()/32)
				}
			}
		}
	}
	atHand := map[value]bool{} // without recomputing any value that backward nodes read
	available := func(v value) bool {
		v = base(v)
		return !isVariable(v) || s.kept[v] || atHand[v] || v.Bytes() <= s.small || v.Producer == nil && inputsStay
	}
	for _, n := range s.forward {
		out := n.Outputs[0]
		if out.Known() && isCheap(n) && !slices.ContainsFunc(n.Inputs, func(v value) bool { return !available(v) }) && !slices.Contains(g.Outputs, out) {
			atHand[out], s.kept[out] = !s.kept[out], false
		}
	}
	return s
}

func (s *saver) cheapest() *graph.Graph { return s.keeping(func(v value) bool { return s.kept[v] }) }

// keeping returns a copy of the graph whose backward nodes read only those forward values.
func (s *saver) keeping(keeps func(value) bool) *graph.Graph {
	out, first, again := &graph.Graph{}, graph.Copier{}, graph.Copier{}
	for _, v := range s.graph.Inputs {
		out.Inputs = append(out.Inputs, first.Fresh(v))
		again[v] = first[v]
	}
	var provide func(values []value)
	provide = func(values []value) {
		for _, v := range values {
			switch {
			case !isForward(v) || again[v] != nil:
			case !v.Known() || op.Subgraphs(v.Producer) != nil || !isView(v.Producer) && (keeps(v) || v.Bytes() <= s.small):
				again[v] = first[v]
			default:
				provide(v.Producer.Inputs)
				n := again.Node(out, v.Producer)
				n.Role, n.Attrs = graph.Backward, n.Attrs.With(Recomputed, 1)
			}
		}
	}
	for _, n := range s.graph.Nodes {
		if n.Role == graph.Forward {
			first.Node(out, n)
		} else {
			provide(n.Inputs)
			again.Node(out, n)
		}
	}
	for _, v := range s.graph.Outputs {
		out.Outputs = append(out.Outputs, cmp.Or(first[v], again[v], v))
	}
	hoistUpdates(out)
	out.Sweep()
	return out
}

// Recomputed is an attribute of each node that repeats a forward one.
const Recomputed = "recomputed"

// Joint returns the lowered graph that keeps every value. The others are copies of its nodes.
func (t *Training) Joint() *graph.Graph { return t.graph }

// Fastest returns the step for when memory is plenty.
func (t *Training) Fastest() *graph.Graph { return t.cheapest() }

// Leaner yields steps that hold less and less. Each cuts the forward pass into segments,
// keeps only what crosses a cut, and runs all segments but the last again as the backward pass reaches them.
func (t *Training) Leaner(yield func(*graph.Graph) bool) {
	count := len(t.forward)
	made, lastRead := map[value]int{}, map[value]int{}
	saved, crossing := make([]int64, count+1), make([]int64, count+2)
	for i, n := range t.forward {
		for _, v := range n.Inputs {
			lastRead[base(v)] = i
		}
		saved[i+1] = saved[i]
		for _, v := range n.Outputs {
			if made[v] = i; t.kept[v] {
				saved[i+1] += int64(v.Bytes())
			}
		}
	}
	for v, i := range made {
		if last := lastRead[v]; last > i {
			crossing[i+1] += int64(v.Bytes())
			crossing[last+1] -= int64(v.Bytes())
		}
	}
	for i := range count {
		crossing[i+1] += crossing[i]
	}
	var previous []int
	for goal := saved[count] * 7 / 8; goal > 0; goal = goal * 7 / 8 {
		cuts := cutsWithin(goal, saved, crossing)
		if cuts == nil {
			return
		}
		if slices.Equal(cuts, previous) {
			continue
		}
		previous = cuts
		more := yield(t.keeping(func(v value) bool {
			next, _ := slices.BinarySearch(cuts, made[v]+1)
			return next == len(cuts) && t.kept[v] || next < len(cuts) && lastRead[v] >= cuts[next]
		}))
		if !more {
			return
		}
	}
}

// cutsWithin returns where segments start, so that each one's saved bytes fit a goal beside
// what crosses the cuts before it, and the last is as long as it can be. It returns nil if there are none.
func cutsWithin(goal int64, saved, crossing []int64) (cuts []int) {
	count := len(saved) - 1
	held, from := make([]int64, count), make([]int, count) // for a segment that starts at each node
	for start := 1; start < count; start++ {
		held[start] = math.MaxInt64 / 2
		for before := start - 1; before >= 0 && saved[start]-saved[before] <= goal; before-- {
			if held[before]+saved[start]-saved[before] <= goal && held[before]+crossing[start] < held[start] {
				held[start], from[start] = held[before]+crossing[start], before
			}
		}
		if held[start]+saved[count]-saved[start] <= goal {
			for ; start > 0; start = from[start] {
				cuts = append(cuts, start)
			}
			slices.Reverse(cuts)
			return cuts
		}
	}
	return nil
}
