package autodiff

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// A checkpointer decides which forward values are kept for the backward pass. The others are recomputed
// where they are needed, by copies of the same lowered nodes, so they have the same bits. That holds for
// dropout too, since its random numbers follow from an input. Running statistics are graph outputs, so a
// copy does not update them twice.
type checkpointer struct {
	graph   *graph.Graph
	forward []*graph.Node
	bases   map[value]value // for each forward view, the value that it is a view of
	// kept has the values that are kept when there is no memory limit. Values of at most small bytes are
	// always kept.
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
func (s *checkpointer) base(v value) value { return cmp.Or(s.bases[v], v) }

// newCheckpointer keeps the values that backward nodes read, except those that are cheap to recompute from
// other kept values. inputsStay means that the inputs stay alive anyway, as they do in a whole training
// step.
func newCheckpointer(g *graph.Graph, inputsStay bool) *checkpointer {
	s := &checkpointer{graph: g, bases: map[value]value{}, kept: map[value]bool{}}
	g.Sweep()
	for _, n := range g.Nodes {
		if n.Role == graph.Forward {
			s.forward = append(s.forward, n)
			if isView(n) {
				s.bases[n.Outputs[0]] = s.base(n.Inputs[0])
			}
			continue
		}
		for _, v := range n.Inputs {
			v = s.base(v)
			if isVariable(v) {
				s.kept[v] = true
				if isForward(v) {
					s.small = max(s.small, v.Bytes()/32)
				}
			}
		}
	}
	recomputable := map[value]bool{} // without recomputing any value that backward nodes read
	available := func(v value) bool {
		v = s.base(v)
		return !isVariable(v) || s.kept[v] || recomputable[v] || v.Bytes() <= s.small || v.Producer == nil && inputsStay
	}
	isOutput := map[value]bool{}
	for _, v := range g.Outputs {
		isOutput[v] = true
	}
	for _, n := range s.forward {
		out := n.Outputs[0]
		if out.Known() && isCheap(n) && !slices.ContainsFunc(n.Inputs, func(v value) bool { return !available(v) }) && !isOutput[out] {
			recomputable[out], s.kept[out] = !s.kept[out], false
		}
	}
	return s
}

func (s *checkpointer) cheapest() *graph.Graph {
	return s.keeping(func(v value) bool { return s.kept[v] })
}

// keeping returns a copy of the graph that keeps the forward values that keeps accepts, and recomputes the
// others.
func (s *checkpointer) keeping(keeps func(value) bool) *graph.Graph {
	out, originals, forBackward := &graph.Graph{}, graph.Copier{}, graph.Copier{}
	for _, v := range s.graph.Inputs {
		out.Inputs = append(out.Inputs, originals.NewCopy(v))
		forBackward[v] = originals[v]
	}
	var provide func(values []value)
	provide = func(values []value) {
		for _, v := range values {
			switch {
			case !isForward(v) || forBackward[v] != nil:
			case !v.Known() || op.Subgraphs(v.Producer) != nil || !isView(v.Producer) && (keeps(v) || v.Bytes() <= s.small):
				forBackward[v] = originals[v]
			default:
				provide(v.Producer.Inputs)
				n := forBackward.Node(out, v.Producer)
				n.Role, n.Attrs = graph.Backward, n.Attrs.With(Recomputed, 1)
			}
		}
	}
	for _, n := range s.graph.Nodes {
		if n.Role == graph.Forward {
			originals.Node(out, n)
		} else {
			provide(n.Inputs)
			forBackward.Node(out, n)
		}
	}
	for _, v := range s.graph.Outputs {
		out.Outputs = append(out.Outputs, cmp.Or(originals[v], forBackward[v], v))
	}
	hoistUpdates(out)
	out.Sweep()
	return out
}

// Recomputed is an attribute of each node that repeats a forward one.
const Recomputed = "recomputed"

// Joint returns the lowered graph that keeps every value. The others are copies of its nodes.
func (t *Training) Joint() *graph.Graph { return t.graph }

// Fastest returns the step for when there is no memory limit.
func (t *Training) Fastest() *graph.Graph { return t.cheapest() }

// WithRecomputation yields training steps that need less and less memory. Each divides the forward pass
// into segments, and keeps only the values that cross from one segment to a later one. Every segment but
// the last runs again when the backward pass reaches it.
func (t *Training) WithRecomputation(yield func(*graph.Graph) bool) {
	count := len(t.forward)
	made, lastRead := map[value]int{}, map[value]int{}
	saved, crossing := make([]int64, count+1), make([]int64, count+2)
	for i, n := range t.forward {
		for _, v := range n.Inputs {
			lastRead[t.base(v)] = i
		}
		saved[i+1] = saved[i]
		for _, v := range n.Outputs {
			made[v] = i
			if t.kept[v] {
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
	boundaries := candidateBoundaries(crossing[:count])
	for goal := saved[count] * 7 / 8; goal > 0; goal = goal * 7 / 8 {
		starts := segmentStarts(goal, boundaries, saved, crossing)
		if starts == nil {
			return
		}
		if slices.Equal(starts, previous) {
			continue
		}
		previous = starts
		more := yield(t.keeping(func(v value) bool {
			next, _ := slices.BinarySearch(starts, made[v]+1)
			return next == len(starts) && t.kept[v] || next < len(starts) && lastRead[v] >= starts[next]
		}))
		if !more {
			return
		}
	}
}

// maxBoundaries bounds the nodes at which a segment may start, since segmentStarts compares them in pairs.
const maxBoundaries = 2048

// candidateBoundaries returns node 0 and the nodes at which a segment may start. Those are all the nodes of a short
// forward pass. A long one is divided evenly, and each part offers the node that the fewest bytes cross.
func candidateBoundaries(crossing []int64) []int {
	boundaries, size := []int{0}, len(crossing)/maxBoundaries+1
	for first := 1; first < len(crossing); first += size {
		part := crossing[first:min(first+size, len(crossing))]
		boundaries = append(boundaries, first+slices.Index(part, slices.Min(part)))
	}
	return boundaries
}

// segmentStarts returns the nodes at which segments start, or nil if the goal cannot be met. Each
// segment's saved bytes, plus the bytes that cross the earlier boundaries, must fit the goal. The last
// segment, which is not recomputed, is as long as possible.
func segmentStarts(goal int64, boundaries []int, saved, crossing []int64) (starts []int) {
	total := saved[len(saved)-1]
	held, from := make([]int64, len(boundaries)), make([]int, len(boundaries)) // for a segment that starts at each boundary
	for i := 1; i < len(boundaries); i++ {
		start := boundaries[i]
		held[i] = math.MaxInt64 / 2
		for before := i - 1; before >= 0; before-- {
			inSegment := saved[start] - saved[boundaries[before]]
			if inSegment > goal {
				break
			}
			if held[before]+inSegment <= goal && held[before]+crossing[start] < held[i] {
				held[i], from[i] = held[before]+crossing[start], before
			}
		}
		if held[i]+total-saved[start] <= goal {
			for ; i > 0; i = from[i] {
				starts = append(starts, boundaries[i])
			}
			slices.Reverse(starts)
			return starts
		}
	}
	return nil
}
