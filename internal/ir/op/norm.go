package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	lines := across(func(n *graph.Node, axis int) bool { return axis != Axis(n, -1) })
	rows := across(func(n *graph.Node, axis int) bool { return axis < Axis(n, -1) })
	define(Def{Attrs: "axis:i flatten:i", Region: lines, Upgrade: upgradeSoftmax, Expand: expandOldSoftmax, Infer: func(n *graph.Node) {
		Axis(n, -1)
		setOutput(n, 0, commonType(tensor.IsFloat, n.Inputs[0]), n.Inputs[0].Shape)
	}}, "Softmax")
	define(Def{Attrs: "axis:i flatten:i", Upgrade: upgradeSoftmax, Expand: expandOldSoftmax, Infer: table["Softmax"].Infer, Lower: lowerLogSoftmax}, "LogSoftmax")
	define(Def{Attrs: "axis:i flatten:i", Upgrade: upgradeSoftmax, Expand: expandOldSoftmax}, "Hardmax")
	// Standardize takes x, a scale, an offset, and the mean and inverse deviation of each channel of x. Its
	// gradient for x includes the part that flows through those two statistics.
	define(Def{Internal: true, Infer: likeInput, Lower: func(b Builder, n *graph.Node) *graph.Value {
		return standardize(b, n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Inputs[3], n.Inputs[4])
	}}, "Standardize")
	// SumOfProducts sums (x - centre) * y for each channel, where y is a third input or else x - centre again.
	define(Def{Internal: true, Infer: func(n *graph.Node) { reshaped(n, n.Inputs[1].Shape) }}, "SumOfProducts")
	define(Def{
		In: Arity{5, 5}, Out: Arity{1, 5}, Attrs: "epsilon:f momentum:f spatial:i training_mode:i is_test:i", Expand: expandBatchNorm,
	}, "BatchNormalization")
	const attrs = "axis:i epsilon:f stash_type:i"
	define(Def{In: Arity{2, 3}, Out: Arity{1, 3}, Attrs: attrs, Expand: expandLayerNorm, Infer: inferNorm, Region: rows}, "LayerNormalization")
	define(Def{In: Arity{2, 2}, Attrs: attrs, Expand: expandLayerNorm, Infer: inferNorm, Region: rows}, "RMSNormalization")
}

// Epsilon returns what a normalisation adds to the variance.
func Epsilon(n *graph.Node) float32 { return n.Attrs.Float("epsilon", 1e-5) }

// Before opset 13, Softmax flattened all axes from "axis" to the last into one.
func upgradeSoftmax(n *graph.Node) {
	if n.Origin.Opset < 13 {
		n.Attrs = graph.Of("axis", n.Attrs.Int("axis", 1), "flatten", 1)
	}
}

func expandOldSoftmax(b Builder, n *graph.Node) []*graph.Value {
	x, axis := n.Inputs[0], Axis(n, -1)
	if !n.Attrs.Flag("flatten") || axis == len(x.Shape)-1 {
		return plainSoftmax(decomposer{b}, n, x, axis)
	}
	flat := Reshape(b, x, x.Shape[:axis].Len(), x.Shape[axis:].Len())
	return one(Reshape(b, b.Add(n.Op, nil, flat), x.Shape...))
}

// plainSoftmax decomposes the forms of softmax that have no kernel.
func plainSoftmax(s decomposer, n *graph.Node, x value, axis int) []value {
	switch {
	case n.Op == "Hardmax":
		best := s.do("ArgMax", graph.Of("axis", axis), x)
		return one(Cast(s, s.do("Equal", best, along(s, s.count(tensor.Int64, x.Shape[axis]), axis, len(x.Shape))), x.Type))
	case n.Op == "Softmax" && x.Type == tensor.Float64:
		return one(s.do("Exp", s.do("LogSoftmax", graph.Of("axis", axis), x)))
	}
	return nil
}

func lowerLogSoftmax(b Builder, n *graph.Node) *graph.Value {
	axis := Ints(Axis(n, -1))
	shifted := b.Add("Sub", nil, n.Inputs[0], b.Add("ReduceMax", nil, n.Inputs[0], axis))
	return b.Add("Sub", nil, shifted, b.Add("Log", nil, b.Add("ReduceSum", nil, b.Add("Exp", nil, shifted), axis)))
}

// moments returns the mean and the variance over the given axes, which are kept with size 1.
func moments(b Builder, x *graph.Value, axes []int) (mean, variance *graph.Value) {
	mean = b.Add("ReduceMean", nil, x, Ints(axes...))
	centred := b.Add("Sub", nil, x, mean)
	return mean, b.Add("ReduceMean", nil, b.Add("Mul", nil, centred, centred), Ints(axes...))
}

func inverseDeviation(b Builder, n *graph.Node, variance *graph.Value) *graph.Value {
	return b.Add("Reciprocal", nil, b.Add("Sqrt", nil, b.Add("Add", nil, variance, Number(variance.Type, float64(Epsilon(n))))))
}

func expandBatchNorm(b Builder, n *graph.Node) []*graph.Value {
	x := n.Inputs[0]
	t := commonType(tensor.IsFloat, x)
	needRank(x, "the input", 2, tensor.MaxRank)
	each := slices.Repeat([]int{1}, len(x.Shape))
	each[1] = x.Shape[1]
	if n.Attrs.Int("spatial", 1) == 0 {
		copy(each[1:], x.Shape[1:])
	}
	var p [4]*graph.Value // scale, offset, mean, variance
	for i, v := range n.Inputs[1:] {
		if v.Shape.Len() != tensor.Shape(each).Len() {
			rejectf("a parameter of shape %v does not suit an input of shape %v", v.Shape, x.Shape)
		}
		p[i] = Reshape(b, Cast(b, v, t), each...)
	}
	switch training := n.Attrs.Flag("training_mode"); {
	case training && len(n.Outputs) <= 3 && x.Shape.Len() > 0:
		return trainBatchNorm(b, n, p)
	case len(n.Outputs) > 1:
		rejectf("it has outputs that only training_mode gives, on a batch that is not empty")
	}
	return one(standardize(b, x, p[0], p[1], p[2], inverseDeviation(b, n, p[3])))
}

func standardize(b Builder, x, scale, offset, mean, inverse *graph.Value) *graph.Value {
	gain := b.Add("Mul", nil, scale, inverse)
	return b.Add("Add", nil, b.Add("Mul", nil, b.Add("Sub", nil, x, mean), gain), offset)
}

// trainBatchNorm normalises with the statistics of the batch. ONNX's running variance is biased, and the
// attribute "unbiased" selects PyTorch's unbiased one instead.
func trainBatchNorm(b Builder, n *graph.Node, p [4]*graph.Value) []*graph.Value {
	x, fixed := n.Inputs[0], b.Add("Detach", nil, n.Inputs[0])
	t, count := commonType(func(t tensor.DType) bool { return t == tensor.Float32 }, x), float64(x.Shape.Len()/x.Shape[1])
	mean := b.Add("ReduceMean", nil, fixed, Ints(slices.Delete(tensor.Axes(len(x.Shape)), 1, 2)...))
	variance := b.Add("Mul", nil, b.Add("SumOfProducts", nil, fixed, mean), Number(t, 1/count))
	outputs := one(b.Add("Standardize", nil, x, p[0], p[1], mean, inverseDeviation(b, n, variance)))
	momentum := float64(n.Attrs.Float("momentum", 0.9))
	weights := [2]float64{1 - momentum, 1 - momentum}
	if n.Attrs.Flag("unbiased") && count > 1 {
		weights[1] *= count / (count - 1)
	}
	for i, now := range []*graph.Value{mean, variance} {
		mixed := b.Add("Add", nil, b.Add("Mul", nil, p[2+i], Number(t, momentum)), b.Add("Mul", nil, now, Number(t, weights[i])))
		outputs = append(outputs, Cast(b, Reshape(b, mixed, x.Shape[1]), n.Inputs[3+i].Type))
	}
	return outputs
}

// expandLayerNorm rewrites a node into the form that the kernel takes: one output, and parameters whose shape
// is exactly that of the normalised axes.
func expandLayerNorm(b Builder, n *graph.Node) []*graph.Value {
	x, axis := n.Inputs[0], Axis(n, -1)
	row := x.Shape[axis:]
	if len(n.Outputs) > 1 {
		mean, variance := moments(b, x, tensor.Axes(len(x.Shape))[axis:])
		return []*graph.Value{b.Add(n.Op, n.Attrs, n.Inputs...), mean, inverseDeviation(b, n, variance)}
	}
	exact := true
	for _, v := range n.Inputs[1:] {
		if v != nil && !tensor.Covers(x.Shape, v.Shape) {
			rejectf("a parameter of shape %v does not suit an input of shape %v", v.Shape, x.Shape)
		}
		exact = exact && (v == nil || v.Shape.Equal(row))
	}
	var out *graph.Value
	switch s, axes := (decomposer{b}), tensor.Axes(len(x.Shape))[axis:]; {
	case x.Type == tensor.Float64: // which the kernel does not take
		if n.Op == "LayerNormalization" {
			x = s.do("Sub", x, s.do("ReduceMean", x, axes))
		}
		out = s.do("Mul", x, inverseDeviation(b, n, s.do("ReduceMean", s.do("Mul", x, x), axes)))
	case exact:
		return nil
	default:
		out = b.Add(n.Op, n.Attrs, x, Full(b, x.Type, 1, row...))
	}
	out = b.Add("Mul", nil, out, n.Inputs[1])
	if offset := n.Input(2); offset != nil {
		out = b.Add("Add", nil, out, offset)
	}
	return one(out)
}

func inferNorm(n *graph.Node) {
	setOutput(n, 0, commonType(tensor.IsFloat, n.Inputs...), n.Inputs[0].Shape)
}
