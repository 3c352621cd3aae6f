package op

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A Source maps a position along an axis of the output to the input position that it is copied from, or to -1
// if it gets the fill value. A nil Source maps each position to itself.
type Source func(o int) int

// Tabulate sets offsets[o] to from(o)*stride, or to -1 where the position gets the fill value.
func Tabulate[T int | int32](offsets []T, from Source, stride int) {
	for o := range offsets {
		at := o
		if from != nil {
			at = from(o)
		}
		offsets[o] = T(at * stride)
		if at < 0 {
			offsets[o] = -1
		}
	}
}

// Sources returns a Source for each axis of a Pad, Tile, Nearest or Slice, and the fill value if an attribute gives it.
func Sources(n *graph.Node) (sources []Source, filler []byte) {
	shape := n.Inputs[0].Shape
	sources = make([]Source, len(shape))
	switch n.Op {
	case "Pad":
		padSources(n, sources)
	case "Nearest":
		nearestSources(n, sources)
		filler = tensor.Scalar(n.Attrs.Float("extrapolation_value", 0)).To(n.Inputs[0].Type).Data
	case "Tile":
		for axis, size := range shape {
			if n.Outputs[0].Shape[axis] != size {
				sources[axis] = func(o int) int { return o % size }
			}
		}
	case "Slice":
		cut := SliceRangeOf(n)
		for axis, step := range cut.Step {
			if start := cut.Start[axis]; start != 0 || step != 1 {
				sources[axis] = func(o int) int { return start + o*step }
			}
		}
	}
	if t := graph.Get(n.Attrs, "tileSource", tileSource{axis: -1}); t.axis >= 0 {
		sources[t.axis] = t.source
	}
	return sources, filler
}

func padSources(n *graph.Node, sources []Source) {
	before, after := Padding(n)
	mode := n.Attrs.Text("mode", "constant")
	for axis, size := range n.Inputs[0].Shape {
		if before[axis] != 0 || after[axis] != 0 {
			cropped, added := max(-before[axis], 0), max(before[axis], 0)
			kept := size - cropped - max(-after[axis], 0)
			sources[axis] = func(o int) int {
				if at := padded(mode, o-added, kept); at >= 0 {
					return cropped + at
				}
				return -1
			}
		}
	}
}

// padded maps a position that may lie outside an axis to one inside it, or to -1.
func padded(mode string, at, size int) int {
	switch {
	case at >= 0 && at < size:
		return at
	case mode == "edge":
		return min(max(at, 0), size-1)
	case mode == "wrap":
		return (at%size + size) % size
	case mode == "reflect":
		period := max(2*(size-1), 1)
		at = (at%period + period) % period
		return min(at, period-at)
	}
	return -1
}

func nearestSources(n *graph.Node, sources []Source) {
	mode := n.Attrs.Text("nearest_mode", "round_prefer_floor")
	for axis, s := range AxisResizes(n) {
		if s.Mode == "" {
			continue
		}
		round := rounding(mode, s.Scale)
		sources[axis] = func(o int) int {
			x, inside := s.Source(s.SkipOut + o)
			if !inside {
				return -1
			}
			// Single precision breaks ties in the same way as the tools that export models.
			return min(max(int(round(float64(float32(x)))), 0), s.In-1) - s.SkipIn
		}
	}
}

func rounding(mode string, scale float64) func(float64) float64 {
	switch {
	case mode == "round_prefer_floor":
		return func(x float64) float64 { return math.Ceil(x - 0.5) }
	case mode == "round_prefer_ceil":
		return func(x float64) float64 { return math.Floor(x + 0.5) }
	case mode == "ceil", mode == "simple" && scale < 1:
		return math.Ceil
	}
	return math.Floor
}
