package op

import (
	"math"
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

// Region describes how a node computes just one tile of its output, with the same bits as in the whole: which
// tile of each input it reads, and which attributes it then needs.
type Region struct {
	// Out may be wider than the tile that was asked for.
	Out   Tile
	In    []Tile
	Attrs graph.Attrs
}

// RegionOf returns how to compute a tile of a node's only output, if that is possible. The node's shapes must be known.
func RegionOf(n *graph.Node, out Tile) (Region, bool) {
	rule := table[n.Op].Region
	if rule == nil || len(n.Outputs) != 1 {
		return Region{}, false
	}
	r := Region{out, make([]Tile, len(n.Inputs)), n.Attrs}
	ok := rule(n, &r)
	return r, ok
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
	r.aligned(n, tensor.Axes(len(n.Inputs))...)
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

func reduceRegion(n *graph.Node, r *Region) bool {
	axes, axis := ReducedAxes(n), r.Out.Axis
	for _, dropped := range axes {
		if dropped <= axis && len(n.Outputs[0].Shape) < len(n.Inputs[0].Shape) {
			axis++
		}
	}
	r.In[0] = r.Out.along(axis)
	return !slices.Contains(axes, axis)
}

func gatherRegion(n *graph.Node, r *Region) bool {
	r.In[1] = r.Out.along(r.Out.Axis - Axis(n, 0))
	return r.In[1].Axis >= 0 && r.In[1].Axis < len(n.Inputs[1].Shape)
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

func windowRegion(n *graph.Node, r *Region) bool {
	switch r.Out.Axis {
	case 0:
		r.aligned(n, 0, ResidualInput)
		return true
	case 1:
		return channelRegion(n, r)
	}
	spans := slices.Clone(Spans(n))
	s := &spans[r.Out.Axis-2]
	if n.Op == "ConvTranspose" {
		r.In[0] = s.narrowToTileTransposed(&r.Out)
	} else {
		r.In[0] = s.narrowToTile(r.Out)
	}
	r.aligned(n, ResidualInput)
	r.Attrs = r.Attrs.With("spans", spans)
	return s.In > 0 && s.Before >= 0
}

func channelRegion(n *graph.Node, r *Region) bool {
	if n.Input(1) == nil { // a pooling
		r.aligned(n, 0)
		return true
	}
	r.In[1] = r.Out
	if n.Op != "ConvTranspose" {
		r.In[1].Axis = 0
	}
	if bias := n.Input(BiasInput); bias != nil {
		r.In[BiasInput] = r.Out.along(slices.Index(bias.Shape, n.Outputs[0].Shape[1]))
	}
	r.aligned(n, ResidualInput)
	return n.Attrs.Int("group", 1) == 1
}

// narrowToTile narrows a span to a tile of its outputs, and returns the inputs that they read, halo included.
func (s *Span) narrowToTile(out Tile) Tile {
	first, end := out.From*s.Stride-s.Before, (out.To-1)*s.Stride-s.Before+s.Reach()
	in := Tile{out.Axis, max(first, 0), min(end, s.In)}
	if in.To < s.In {
		s.After = 0
	}
	s.In, s.Out, s.Before = in.To-in.From, out.To-out.From, in.From-first
	return in
}

// narrowToTileTransposed is like narrowToTile for a transposed convolution. It widens the tile to whole
// strides, so that windows that do not overlap are still written just once.
func (s *Span) narrowToTileTransposed(out *Tile) Tile {
	out.From, out.To = out.From/s.Stride*s.Stride, min(ceilDiv(out.To, s.Stride)*s.Stride, s.Out)
	first := min(ceilDiv(max(out.From+s.Before-s.Reach()+1, 0), s.Stride), (out.From+s.Before)/s.Stride)
	in := Tile{out.Axis, first, min((out.To-1+s.Before)/s.Stride+1, s.In)}
	s.In, s.Out, s.Before = in.To-in.From, out.To-out.From, out.From+s.Before-in.From*s.Stride
	return in
}

func resizeRegion(n *graph.Node, r *Region) bool {
	resizes := slices.Clone(AxisResizes(n))
	s := &resizes[r.Out.Axis]
	r.In[0] = r.Out
	if s.Mode == "" {
		return true
	}
	first, _ := s.Source(r.Out.From)
	last, _ := s.Source(r.Out.To - 1)
	half := 1 // the nearest input may be on either side
	if n.Op == "Interpolate" {
		half, _ = s.Filter(n)
	}
	taps := min(2*half, s.In)
	start := func(x float64) int { return min(max(int(math.Floor(x))-half+1, 0), s.In-taps) }
	r.In[0].From, r.In[0].To = start(first), start(last)+taps
	s.SkipOut, s.SkipIn = r.Out.From, r.In[0].From
	r.Attrs = r.Attrs.With("resizes", resizes)
	return s.Mode != "tf_crop_and_resize"
}
