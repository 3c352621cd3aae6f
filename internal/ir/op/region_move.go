package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

// This file has the region rules of the operators that copy elements to other positions.

func gatherRegion(n *graph.Node, r *Region) bool {
	axis, indexAxes := Axis(n, 0), len(n.Inputs[1].Shape)
	switch {
	case r.Out.Axis < axis:
		r.In[0] = r.Out
	case r.Out.Axis < axis+indexAxes:
		r.In[1] = r.Out.along(r.Out.Axis - axis)
	case axis == 0 && n.Inputs[0].Weight != nil: // a table is read by row, so a slice of its columns saves nothing
		return false
	default:
		r.In[0] = r.Out.along(r.Out.Axis - indexAxes + 1)
	}
	return true
}

func gatherElementsRegion(n *graph.Node, r *Region) bool {
	r.In[1] = r.Out
	if r.Out.Axis != Axis(n, 0) {
		r.In[0] = r.Out
	}
	return true
}

func gatherNDRegion(n *graph.Node, r *Region) bool {
	batch, tuples := n.Attrs.Int("batch_dims", 0), n.Inputs[1].Shape
	switch last := len(tuples) - 1; {
	case r.Out.Axis < batch:
		r.In[0], r.In[1] = r.Out, r.Out
	case r.Out.Axis < last:
		r.In[1] = r.Out
	default:
		r.In[0] = r.Out.along(r.Out.Axis - last + batch + tuples[last])
	}
	return true
}

func scatterElementsRegion(n *graph.Node, r *Region) bool {
	axis := r.Out.Axis
	r.In[0], r.In[1], r.In[2] = r.Out, r.Out, r.Out
	return axis != Axis(n, 0) && n.Inputs[1].Shape[axis] == n.Inputs[0].Shape[axis]
}

// scatterNDRegion tiles along the axes that the indices do not address.
func scatterNDRegion(n *graph.Node, r *Region) bool {
	tuples := n.Inputs[1].Shape
	last := len(tuples) - 1
	r.In[0], r.In[2] = r.Out, r.Out.along(r.Out.Axis-tuples[last]+last)
	return r.Out.Axis >= tuples[last]
}

func sliceRegion(n *graph.Node, r *Region) bool {
	cut, axis := SliceRangeOf(n), r.Out.Axis
	first, last := cut.Start[axis]+r.Out.From*cut.Step[axis], cut.Start[axis]+(r.Out.To-1)*cut.Step[axis]
	r.In[0] = Tile{axis, min(first, last), max(first, last) + 1}
	cut.Shape, cut.Start = r.Out.Of(cut.Shape), slices.Clone(cut.Start)
	cut.Start[axis] = first - r.In[0].From
	r.Attrs = r.Attrs.With("range", cut)
	return true
}

// framesRegion reads the samples that the tile's frames cover.
func framesRegion(n *graph.Node, r *Region) bool {
	step := n.Attrs.Int("step", 0)
	r.In[0] = r.Out
	if r.Out.Axis == 1 {
		r.In[0].From, r.In[0].To = r.Out.From*step, (r.Out.To-1)*step+n.Attrs.Int("length", 0)
	}
	return r.Out.Axis < 2
}

// A tileSource replaces the Source of one axis in a node that computes a tile.
type tileSource struct {
	axis   int
	source Source
}

func padRegion(n *graph.Node, r *Region) bool {
	before, after := Padding(n)
	axis := r.Out.Axis
	cropped := max(-before[axis], 0)
	kept := Tile{axis, cropped, n.Inputs[0].Shape[axis] - max(-after[axis], 0)}
	return r.extending(n.Attrs.Text("mode", "constant"), kept, max(before[axis], 0))
}

func repeatRegion(n *graph.Node, r *Region) bool {
	return r.extending("wrap", Tile{r.Out.Axis, 0, n.Inputs[0].Shape[r.Out.Axis]}, 0)
}

// extending is the rule of an operator whose output is the kept part of input 0, moved up by shift positions and
// continued on both sides as a Pad of the given mode does.
func (r *Region) extending(mode string, kept Tile, shift int) bool {
	size := kept.To - kept.From
	if size <= 0 {
		return false
	}
	first, last := r.Out.From-shift, r.Out.To-1-shift // relative to the kept part
	clamp := func(at int) int { return min(max(at, 0), size-1) }
	low, high := clamp(first), clamp(last)
	switch mode {
	case "reflect": // add the mirror images of what lies outside
		low, high = clamp(min(low, 2*(size-1)-last)), clamp(max(high, -first))
	case "wrap":
		low, high = padded(mode, first, size), padded(mode, last, size)
		if last-first >= size {
			low, high = 0, size-1
		}
	}
	source := func(o int) int { return max(padded(mode, first+o, size)-low, -1) }
	r.In[0] = Tile{kept.Axis, kept.From + low, kept.From + high + 1}
	if high < low {
		r.In[0].To, r.Wrapped = kept.To, Tile{kept.Axis, kept.From, kept.From + high + 1}
	}
	if high < low || first == low && last == high { // the operand is the tile already
		source = nil
	}
	r.Attrs = r.Attrs.With("tileSource", tileSource{kept.Axis, source})
	return true
}

// groupTopKRegion reads the elements of the tile's groups. The last group also has those that are left over.
func groupTopKRegion(n *graph.Node, r *Region) bool {
	axis, size := Axis(n, 0), n.Attrs.Int("size", 0)
	r.In[0] = r.Out
	switch {
	case r.Out.Axis > axis:
		r.In[0].Axis--
	case r.Out.Axis == axis:
		r.In[0].From, r.In[0].To = r.Out.From*size, r.Out.To*size
		if r.Out.To == n.Outputs[0].Shape[axis] {
			r.In[0].To = n.Inputs[0].Shape[axis]
		}
		r.Attrs = r.Attrs.With("first", r.In[0].From)
	}
	return r.Out.Axis != axis+1
}
