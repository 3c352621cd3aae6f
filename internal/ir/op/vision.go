package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(decomposed(Arity{}, poolAttrs+"p:i", decomposeLpPool), "LpPool")
	define(decomposed(Arity{2, 3}, "kernel_shape:I! pads:I strides:I", decomposeMaxUnpool, 2), "MaxUnpool")
	define(decomposed(Arity{3, 3}, "dilations:I pads:I strides:I", decomposeCol2Im, 1, 2), "Col2Im")
	define(decomposed(Arity{2, 2}, "align_corners:i", decomposeAffineGrid, 1), "AffineGrid")
	define(decomposed(Arity{3, 5}, windowAttrs+"kernel_shape:I group:i offset_group:i", decomposeDeformConv), "DeformConv")
	// With "pixels", which only a decomposition sets, the grid holds pixel positions rather than numbers from -1 to 1.
	define(Def{In: Arity{2, 2}, Attrs: "align_corners:i mode:s padding_mode:s", Expand: viaFloat32(isDouble), Infer: inferGridSample, Region: gridSampleRegion}, "GridSample")
	define(Def{
		In: Arity{3, 3}, Attrs: coordinateMode + ":s mode:s output_height:i output_width:i sampling_ratio:i spatial_scale:f",
		Upgrade: upgradeRoiAlign, Expand: viaFloat32(isDouble), Infer: inferRoiAlign, Region: roiRegion,
	}, "RoiAlign")
	define(Def{In: Arity{2, 2}, Attrs: "pooled_shape:I! spatial_scale:f", Region: roiRegion, Expand: viaFloat32(isDouble), Infer: func(n *graph.Node) {
		inferRegions(n, 5, windowList(n, "pooled_shape", 2, 1)...)
	}}, "MaxRoiPool")
	define(decomposed(Arity{2, 5}, "center_point_box:i", func(s decomposer, n *graph.Node) value {
		found := s.AddMany("Suppress", n.Attrs.With("max_boxes", max(single(n.Input(2), "the maximum number of boxes", 0), 0)), 2, n.Inputs[0], n.Inputs[1], n.Input(3), n.Input(4))
		return s.firstRows(found[1], found[0])
	}, 2), "NonMaxSuppression")
	// Suppress takes boxes, scores and the two thresholds. It gives the number of boxes that it keeps, and a list
	// of them that is long enough for the most that it could keep.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		commonType(isFloat32, n.Inputs...)
		scores := shaped(n.Inputs[1], "the scores", 3, 3)
		needShape(n.Inputs[0], "the boxes", scores[0], scores[2], 4)
		needSingle(n.Input(2), "the overlap's threshold")
		needSingle(n.Input(3), "the score's threshold")
		setOutput(n, 0, tensor.Int64, tensor.Shape{1})
		setOutput(n, 1, tensor.Int64, tensor.Shape{scores[0] * scores[1] * min(scores[2], n.Attrs.Int("max_boxes", 0)), 3})
	}}, "Suppress")
}

func isFloat32(t tensor.DType) bool { return t == tensor.Float32 }

// decomposeLpPool sums each window by convolving with a kernel of ones.
func decomposeLpPool(s decomposer, n *graph.Node) value {
	x, p, spans := n.Inputs[0], size(n, "p", 2), Spans(n)
	pads, kernel := make([]int, 2*len(spans)), []int{x.Shape[1], 1}
	for i, span := range spans {
		pads[i], pads[len(spans)+i] = span.Before, max((span.Out-1)*span.Stride+span.Reach()-span.In-span.Before, 0)
		kernel = append(kernel, span.Kernel)
	}
	attrs := n.Attrs.Without("auto_pad").Without("ceil_mode").With("pads", pads).With("group", x.Shape[1])
	return s.root(s.do("Conv", attrs, s.power(x, p), Full(s, x.Type, 1, kernel...)), p)
}

func decomposeMaxUnpool(s decomposer, n *graph.Node) value {
	x := n.Inputs[0]
	shape, axes := slices.Clone(shaped(x, "the input", 3, tensor.MaxRank)), len(x.Shape)-2
	kernel, strides, pads := windowList(n, "kernel_shape", axes, 1), windowList(n, "strides", axes, 1), windowList(n, "pads", 2*axes, 0)
	for i := range axes {
		shape[2+i] = (shape[2+i]-1)*strides[i] + kernel[i] - pads[i] - pads[axes+i]
	}
	zeros, count := Full(s, x.Type, 0, shape...), x.Shape.Len()
	out := Reshape(s, s.do("ScatterElements", Reshape(s, zeros, shape.Len()), Reshape(s, n.Inputs[1], count), Reshape(s, x, count)), shape...)
	if n.Input(2) == nil {
		return out
	}
	needShape(n.Inputs[2], "the output's shape", len(shape))
	more := make([]int, len(shape))
	for i, d := range ints(n.Inputs[2]) {
		more = append(more, d-shape[i])
	}
	return s.do("Pad", out, more)
}

// decomposeCol2Im uses a transposed convolution in which each input channel feeds one position of the kernel.
func decomposeCol2Im(s decomposer, n *graph.Node) value {
	x, image, block := n.Inputs[0], ints(n.Inputs[1]), tensor.Shape(ints(n.Inputs[2]))
	columns := shaped(x, "the input", 3, 3)
	attrs := n.Attrs.With("kernel_shape", []int(block))
	spans := Spans(&graph.Node{Op: "MaxPool", Attrs: attrs, Inputs: one(Full(s, x.Type, 0, slices.Concat([]int{1, 1}, image)...))})
	taps := positive(block.Len(), "block")
	places, rest := []int{columns[0] * (columns[1] / taps), taps}, []int(nil)
	for _, span := range spans {
		places, rest = append(places, span.Out), append(rest, (span.In+span.Before+span.After-span.Reach())%span.Stride)
	}
	eye := Reshape(s, s.do("EyeLike", Full(s, x.Type, 0, taps, taps)), slices.Concat([]int{taps, 1}, block)...)
	planes := s.do("ConvTranspose", attrs.With("output_padding", rest), Reshape(s, x, places...), eye)
	return Reshape(s, planes, slices.Concat([]int{columns[0], columns[1] / taps}, image)...)
}

func decomposeAffineGrid(s decomposer, n *graph.Node) value {
	theta, sizes := n.Inputs[0], ints(n.Inputs[1])
	axes := shaped(theta, "theta", 3, 3)[1]
	needShape(n.Inputs[1], "the size", 2+axes)
	image, points := sizes[2:], []value(nil)
	whole := append(slices.Clone(image), 1)
	for axis, d := range slices.Backward(image) {
		step, start := 2/float64(d), 1/float64(d)-1
		if n.Attrs.Flag("align_corners") {
			step, start = 2/float64(max(d-1, 1)), -1
		}
		line := s.do("Add", s.do("Mul", s.count(tensor.Float64, d), step), start)
		points = append(points, s.do("Expand", along(s, Cast(s, line, theta.Type), axis, axes+1), whole))
	}
	base := Reshape(s, s.concat(axes, append(points, Full(s, theta.Type, 1, whole...))...), tensor.Shape(image).Len(), axes+1)
	return Reshape(s, s.do("MatMul", base, s.moveAxis(theta, 1, 2)), slices.Concat(sizes[:1], image, []int{axes})...)
}

// decomposeDeformConv samples the image at each position of the kernel, and then combines the samples of all
// channels with a pointwise convolution.
func decomposeDeformConv(s decomposer, n *graph.Node) value {
	x, w, spans, groups := n.Inputs[0], n.Inputs[1], Spans(n), size(n, "offset_group", 1)
	out := imageShape(n, spans, w.Shape[0])
	axes, taps, pixels, images := len(spans), w.Shape[2:].Len(), out[2:].Len(), x.Shape[0]*groups
	offsets, points := Reshape(s, n.Inputs[2], images, taps, axes, pixels), []value(nil)
	for axis, span := range slices.Backward(spans) {
		tap := along(s, s.do("Mul", s.count(x.Type, span.Kernel), span.Dilation), axis, 2*axes)
		origin := along(s, s.do("Sub", s.do("Mul", s.count(x.Type, span.Out), span.Stride), span.Before), axes+axis, 2*axes)
		usual := Reshape(s, s.do("Expand", s.plus(tap, origin), []int(slices.Concat(w.Shape[2:], out[2:]))), taps, 1, pixels)
		points = append(points, s.plus(Slice(s, offsets, 2, axis, axis+1), usual))
	}
	planes := Reshape(s, x, slices.Concat([]int{images, x.Shape[1] / groups}, x.Shape[2:])...)
	sampled := s.do("GridSample", graph.Of("pixels", 1), planes, s.moveAxis(s.concat(2, points...), 2, 3))
	if mask := n.Input(4); mask != nil {
		sampled = s.do("Mul", sampled, Reshape(s, mask, images, 1, taps, pixels))
	}
	sampled = Reshape(s, sampled, x.Shape[0], x.Shape[1]*taps, pixels)
	return Reshape(s, s.do("Conv", graph.Of("group", n.Attrs.Int("group", 1)), sampled, Reshape(s, w, w.Shape[0], w.Shape[1]*taps, 1), n.Input(3)), out...)
}

func inferGridSample(n *graph.Node) {
	choice(n, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
	choice(n, "padding_mode", "zeros", "border", "reflection")
	image, grid := shaped(n.Inputs[0], "the input", 3, 2+MaxImageAxes), shaped(n.Inputs[1], "the grid", 3, 2+MaxImageAxes)
	if last := len(grid) - 1; grid[0] != image[0] || grid[last] != len(image)-2 || image[2:].Len() == 0 {
		rejectf("a grid of shape %v does not suit an input of shape %v", grid, image)
	}
	setOutput(n, 0, commonType(isFloat32, n.Inputs...), slices.Concat(image[:2], grid[1:len(grid)-1]))
}

func upgradeRoiAlign(n *graph.Node) {
	if n.Origin.Opset < 16 {
		n.Attrs = n.Attrs.With(coordinateMode, "output_half_pixel")
	}
}

func inferRoiAlign(n *graph.Node) {
	choice(n, "mode", "avg", "max")
	choice(n, coordinateMode, "half_pixel", "output_half_pixel")
	inferRegions(n, 4, size(n, "output_height", 1), size(n, "output_width", 1))
	commonType(func(t tensor.DType) bool { return t == tensor.Int64 }, n.Inputs[2])
	needShape(n.Inputs[2], "the batch indices", n.Inputs[1].Shape[0])
}

func inferRegions(n *graph.Node, numbers int, pooled ...int) {
	image, count := shaped(n.Inputs[0], "the input", 4, 4), shaped(n.Inputs[1], "the regions", 2, 2)[0]
	needShape(n.Inputs[1], "the regions", count, numbers)
	positive(image[2:].Len(), "number of pixels")
	setOutput(n, 0, commonType(isFloat32, n.Inputs[:2]...), tensor.Shape{count, image[1], pooled[0], pooled[1]})
}
