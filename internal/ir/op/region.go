package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Tile is positions [From, To) along an axis. The zero value is the whole tensor.
type Tile struct{ Axis, From, To int }

// Whole reports whether the tile is the whole tensor.
func (t Tile) Whole() bool { return t.To == 0 }

// Of returns the shape that the tile has in a tensor of the given shape.
func (t Tile) Of(shape tensor.Shape) tensor.Shape {
	if t.Whole() {
		return shape
	}
	shape = slices.Clone(shape)
	shape[t.Axis] = t.To - t.From
	return shape
}

func (t Tile) along(axis int) Tile { return Tile{axis, t.From, t.To} }

// Region describes how a node computes just one tile of its outputs, with the same bits as in the whole: which
// tile of each input it reads, and which attributes it then needs.
type Region struct {
	// Out is the same tile of every output. It may be wider than the tile that was asked for.
	Out Tile
	In  []Tile
	// Wrapped is set if the node reads past the end of input 0 and on from its start. The node's operand is then
	// In[0] followed by this tile.
	Wrapped Tile
	Attrs   graph.Attrs
}

// Find sets r to how a node computes a tile of its outputs, and reports whether that is possible. The node's
// shapes must be known. Find reuses the memory of r.In.
func (r *Region) Find(n *graph.Node, out Tile) bool {
	def := table[n.Op]
	if def == nil || def.Region == nil {
		return false
	}
	for _, v := range n.Outputs[1:] {
		if !v.Shape.Equal(n.Outputs[0].Shape) {
			return false
		}
	}
	*r = Region{Out: out, In: append(r.In[:0], make([]Tile, len(n.Inputs))...), Attrs: n.Attrs}
	return def.Region(n, r)
}

// aligned gives the listed inputs, which broadcast to the output, the same tile as the output.
func (r *Region) aligned(n *graph.Node, inputs ...int) {
	for _, i := range inputs {
		if v := n.Input(i); v != nil {
			if axis := r.Out.Axis - len(n.Outputs[0].Shape) + len(v.Shape); axis >= 0 && v.Shape[axis] > 1 {
				r.In[i] = r.Out.along(axis)
			}
		}
	}
}

func eachElement(n *graph.Node, r *Region) bool {
	for i := range n.Inputs {
		r.aligned(n, i)
	}
	return true
}

// across returns the region rule of an operator that computes the positions along some axes of input 0
// independently of each other, and so can be tiled along those axes.
func across(independent func(n *graph.Node, axis int) bool) func(*graph.Node, *Region) bool {
	return func(n *graph.Node, r *Region) bool {
		r.aligned(n, 0)
		return independent(n, r.Out.Axis)
	}
}

func transposeRegion(n *graph.Node, r *Region) bool {
	r.In[0] = r.Out.along(Permutation(n)[r.Out.Axis])
	return true
}

// reshapeRegion looks for an input axis that has as many elements before it as the tiled output axis has, and
// whose size is a multiple or a divisor of that axis's size.
func reshapeRegion(n *graph.Node, r *Region) bool {
	from, to := n.Inputs[0].Shape, n.Outputs[0].Shape
	size := to[r.Out.Axis]
	for axis, d := range from {
		switch {
		case d == 1 || from[:axis].Len() != to[:r.Out.Axis].Len():
		case d%size == 0:
			r.In[0] = Tile{axis, r.Out.From * (d / size), r.Out.To * (d / size)}
			return true
		case size%d == 0:
			r.In[0] = Tile{axis, r.Out.From / (size / d), ceilDiv(r.Out.To, size/d)}
			r.Out.From, r.Out.To = r.In[0].From*(size/d), r.In[0].To*(size/d)
			return true
		}
	}
	return false
}

// leadingAxes is the region rule of an operator that works on the last few axes of input 0, once for each
// position along the others.
func leadingAxes(worksOn int) func(*graph.Node, *Region) bool {
	return func(n *graph.Node, r *Region) bool {
		r.In[0] = r.Out
		return r.Out.Axis < len(n.Inputs[0].Shape)-worksOn
	}
}

func rangeRegion(_ *graph.Node, r *Region) bool {
	r.Attrs = r.Attrs.With("first", r.Out.From)
	return true
}

func reduceRegion(n *graph.Node, r *Region) bool { return r.reducing(n, ReducedAxes(n)) }

func argRegion(n *graph.Node, r *Region) bool { return r.reducing(n, []int{Axis(n, 0)}) }

// reducing is the rule of an operator that combines the elements along the given axes, which are in order.
func (r *Region) reducing(n *graph.Node, axes []int) bool {
	axis := r.Out.Axis
	for _, dropped := range axes {
		if dropped <= axis && len(n.Outputs[0].Shape) < len(n.Inputs[0].Shape) {
			axis++
		}
	}
	r.In[0] = r.Out.along(axis)
	return !slices.Contains(axes, axis)
}

func matMulRegion(n *graph.Node, r *Region) bool {
	r.aligned(n, BiasInput, ResidualInput)
	switch len(n.Outputs[0].Shape) - r.Out.Axis {
	case 1:
		r.In[1] = r.Out.along(len(n.Inputs[1].Shape) - 1)
		if n.Attrs.Flag("transB") {
			r.In[1].Axis = 0
		}
	case 2:
		r.aligned(n, 0)
	default:
		r.aligned(n, 0, 1)
	}
	return true
}

// attentionRegion keeps a head's queries in one tile, since the way they are grouped decides which keys are skipped.
func attentionRegion(n *graph.Node, r *Region) bool {
	return eachElement(n, r) && r.Out.Axis < len(n.Outputs[0].Shape)-2
}
