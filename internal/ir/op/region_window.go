package op

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

// This file has the region rules of the operators that read a neighbourhood of each position in an image.

// ColumnBlocks is the attribute "method" of a convolution whose kernel computes that many outputs along
// the last axis together, so that the rounding of each depends on the inputs of all. A tile must not split them.
type ColumnBlocks int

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
	if width := int(graph.Get(n.Attrs, "method", ColumnBlocks(0))); width > 0 && r.Out.Axis-2 == len(spans)-1 {
		r.Out.From, r.Out.To = r.Out.From/width*width, min(ceilDiv(r.Out.To, width)*width, s.Out)
	}
	if n.Op == "ConvTranspose" {
		r.In[0] = s.narrowToTileTransposed(&r.Out)
	} else {
		r.In[0] = s.narrowToTile(r.Out)
	}
	s.First += r.Out.From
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

func gridSampleRegion(_ *graph.Node, r *Region) bool {
	switch r.Out.Axis {
	case 0:
		r.In[0], r.In[1] = r.Out, r.Out
	case 1:
		r.In[0] = r.Out
	default: // the grid has no axis of channels, and may point anywhere in the image
		r.In[1] = r.Out.along(r.Out.Axis - 1)
	}
	return true
}

// roiRegion tiles a pooling over regions of interest by region or by channel.
func roiRegion(_ *graph.Node, r *Region) bool {
	if r.Out.Axis == 1 {
		r.In[0] = r.Out
		return true
	}
	for i := 1; i < len(r.In); i++ {
		r.In[i] = r.Out
	}
	return r.Out.Axis == 0
}
