package op

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const coordinateMode = "coordinate_transformation_mode"

func init() {
	define(Def{
		In: Arity{1, 4}, ValueInputs: []int{1, 2, 3}, Upgrade: upgradeResize, Expand: expandResize, Moves: true,
		Attrs: "antialias:i axes:I cubic_coeff_a:f exclude_outside:i extrapolation_value:f " +
			"keep_aspect_ratio_policy:s mode:s nearest_mode:s " + coordinateMode + ":s",
	}, "Resize")
	define(Def{In: Arity{2, 2}, Attrs: "mode:s scales:F", Moved: map[string]int{"scales": 1}, Upgrade: upgradeResize}, "Upsample")
	// Nearest resizes all axes at once, and Interpolate resizes one. AxisResizes returns the parameters of both.
	infer := func(n *graph.Node) {
		shape := make(tensor.Shape, len(n.Inputs[0].Shape))
		for i, s := range AxisResizes(n) {
			shape[i] = s.Out
		}
		reshaped(n, shape)
	}
	define(Def{Internal: true, Moves: true, Infer: infer, Region: resizeRegion}, "Nearest")
	define(Def{Internal: true, Infer: infer, Region: resizeRegion}, "Interpolate")
}

func upgradeResize(n *graph.Node) {
	if n.Op == "Upsample" || n.Origin.Opset < 11 {
		(&Def{In: Arity{2, 2}, Out: Arity{1, 1}}).checkArity(n)
		n.Op, n.Inputs = "Resize", []*graph.Value{n.Input(0), nil, n.Input(1)}
		n.Attrs = graph.Of("mode", n.Attrs.Text("mode", "nearest"), coordinateMode, "asymmetric", "nearest_mode", "simple")
	}
}

// AxisResize describes how one axis is resized.
type AxisResize struct {
	In, Out    int
	Scale      float64
	Start, End float64 // of the region to crop, as fractions
	Mode       string  // how coordinates map, or "" if the axis is unchanged
	// When a node computes a tile, these are the numbers of outputs and of inputs that come before the tile.
	SkipOut, SkipIn int
}

// AxisResizes returns what a Nearest or Interpolate does to each axis.
func AxisResizes(n *graph.Node) []AxisResize { return graph.Get[[]AxisResize](n.Attrs, "resizes", nil) }

// Filter returns how many inputs an output of Interpolate reads on each side, and the factor by which
// distances are multiplied before the filter is applied. A factor below 1 widens the filter, against aliasing.
func (s *AxisResize) Filter(n *graph.Node) (half int, squeeze float64) {
	reach, squeeze := 1.0, 1.0
	if n.Attrs.Flag("antialias") {
		squeeze = min(s.Scale, 1)
	}
	if n.Attrs.Text("mode", "") == "cubic" {
		reach = 2
	}
	return int(math.Ceil(reach / squeeze)), squeeze
}

// Source returns the input coordinate of output position o, and whether it is to be read at all.
func (s *AxisResize) Source(o int) (float64, bool) {
	at, last := float64(o), float64(s.In-1)
	switch s.Mode {
	case "":
		return at, true
	case "asymmetric":
		return at / s.Scale, true
	case "tf_half_pixel_for_nn":
		return (at + 0.5) / s.Scale, true
	case "align_corners":
		return at * last / float64(max(s.Out-1, 1)), true
	case "half_pixel_symmetric":
		return (float64(s.In)-float64(s.Out)/s.Scale)/2 + (at+0.5)/s.Scale - 0.5, true
	case "tf_crop_and_resize":
		x := (s.Start + s.End) / 2 * last
		if s.Out > 1 {
			x = s.Start*last + at*(s.End-s.Start)*last/float64(s.Out-1)
		}
		return x, x >= 0 && x <= last
	case "pytorch_half_pixel":
		if s.Out == 1 {
			return 0, true
		}
	}
	return (at+0.5)/s.Scale - 0.5, true
}

func expandResize(b Builder, n *graph.Node) []*graph.Value {
	out, resizes := n.Inputs[0], stretchesOf(n)
	choice(n, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")
	if choice(n, "mode", "nearest", "linear", "bilinear", "cubic") == "nearest" {
		commonType(tensor.Convertible, out)
		return one(b.Add("Nearest", n.Attrs.With("resizes", resizes), out))
	}
	if t := commonType(tensor.IsNumber, out); tensor.IsInteger(t) {
		resized := b.Add("Resize", n.Attrs, slices.Concat(one(Cast(b, out, tensor.Float32)), n.Inputs[1:])...)
		return one(decomposer{b}.nearestInteger(resized, t))
	}
	if out.Type != tensor.Float32 {
		return viaFloat32(tensor.IsNumber)(b, n)
	}
	for axis, s := range slices.Backward(resizes) {
		if s.Mode != "" {
			single := unchanged(out.Shape)
			single[axis] = s
			out = b.Add("Interpolate", n.Attrs.With("resizes", single).With("axis", axis), out)
		}
	}
	return one(out)
}

// nearestInteger rounds x to an integer type. It saturates, since a cubic filter overshoots at an edge.
func (s decomposer) nearestInteger(x value, t tensor.DType) value {
	low, end := 0.0, math.Ldexp(1, tensor.Bits(t))
	if slices.Contains([]tensor.DType{tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64}, t) {
		low, end = -end/2, end/2
	}
	if tensor.Bits(t) > 16 { // float32 cannot hold the upper bound
		x = Cast(s, x, tensor.Float64)
	}
	return Cast(s, s.do("Round", s.do("Clip", x, low, math.Floor(math.Nextafter(end, 0)))), t)
}

func unchanged(shape tensor.Shape) []AxisResize {
	out := make([]AxisResize, len(shape))
	for i, d := range shape {
		out[i] = AxisResize{In: d, Out: d, Scale: 1, End: 1}
	}
	return out
}

func stretchesOf(n *graph.Node) []AxisResize {
	shape := n.Inputs[0].Shape
	axes := axesIn(n.Attrs.Ints("axes"), len(shape))
	if len(axes) == 0 {
		axes = tensor.Axes(len(shape))
	}
	mode := choice(n, coordinateMode, "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
		"align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
	scales, sizes := scalesOf(n, axes)
	region := floats(n.Input(1))
	if mode == "tf_crop_and_resize" && len(region) != 0 && len(region) != 2*len(axes) {
		rejectf("its roi has %d elements, and needs two for each of %d axes", len(region), len(axes))
	}
	out := unchanged(shape)
	for i, axis := range axes {
		s := &out[axis]
		s.Scale, s.Out = scales[i], sizes[i]
		if mode == "tf_crop_and_resize" && len(region) == 2*len(axes) {
			s.Start, s.End = region[i], region[i+len(axes)]
		}
		if s.In == 0 && s.Out > 0 {
			rejectf("axis %d is empty", axis)
		}
		if s.Scale != 1 || s.Start != 0 || s.End != 1 {
			s.Mode = mode
		}
	}
	return out
}

// scalesOf returns both scales and sizes, of which the node gives only one.
func scalesOf(n *graph.Node, axes []int) (scales []float64, sizes []int) {
	shape := n.Inputs[0].Shape
	scales, sizes = floats(n.Input(2)), ints(n.Input(3))
	if len(scales)+len(sizes) != len(axes) || len(scales)*len(sizes) != 0 {
		rejectf("it needs either scales or sizes, one for each of %d axes", len(axes))
	}
	if len(sizes) == 0 {
		for i, scale := range scales {
			size := float64(float32(scale * float64(shape[axes[i]]))) // exporters count on single precision
			if !(scale > 0 && size <= tensor.MaxElements) {
				rejectf("it cannot scale by %v", scale)
			}
			sizes = append(sizes, int(size))
		}
		return scales, sizes
	}
	for i, size := range sizes {
		scales = append(scales, float64(size)/float64(max(shape[axes[i]], 1)))
	}
	if policy := choice(n, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"); policy != "stretch" {
		scale := slices.Min(scales)
		if policy == "not_smaller" {
			scale = slices.Max(scales)
		}
		for i, axis := range axes {
			scales[i], sizes[i] = scale, int(math.Round(min(scale*float64(shape[axis]), 2*tensor.MaxElements)))
		}
	}
	return scales, sizes
}
