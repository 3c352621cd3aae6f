package rewrite

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// A filter is a convolution with constant float32 weights.
type filter struct {
	node             *graph.Node
	weights, bias    *weight.Weight
	channels, groups int
}

// foldIntoFilters moves BatchNormalization, and constant scales and shifts by channel,
// into the weights of the convolution before them.
func foldIntoFilters(_ target.Target, g *graph.Graph) error {
	return g.Walk(func(g *graph.Graph) error {
		err := foldIntoFiltersOf(g)
		g.Sweep()
		return err
	})
}

func foldIntoFiltersOf(g *graph.Graph) error {
	sensitive := sensitiveValues(g)
	for _, n := range g.Nodes {
		for side := range min(len(n.Inputs), 2) {
			f := filterOf(n.Inputs[side])
			if f == nil || sensitive[n.Outputs[0]] || !f.absorb(n, side) {
				continue
			}
			weights, err := graph.FromWeight(f.weights)
			if err != nil {
				return err
			}
			bias, err := graph.FromWeight(f.bias)
			if err != nil {
				return err
			}
			copyOpFrom(n, f.node)
			n.Inputs = []*graph.Value{n.Inputs[0], weights, bias}
			break
		}
	}
	return nil
}

func isFloatConstant(v *graph.Value) bool { return v.Constant() && v.Type == tensor.Float32 }

// filterOf returns the filter that produces v, or nil if there is none or v has other readers.
func filterOf(v *graph.Value) *filter {
	n := soleProducer(v, "Conv", "ConvTranspose")
	if n == nil || !isFloatConstant(n.Inputs[1]) || len(n.Inputs[1].Shape) < 3 || n.Inputs[1].Shape.Len() == 0 {
		return nil
	}
	w := weightOf(n.Inputs[1])
	f := &filter{node: n, weights: w, channels: w.Shape[0], groups: n.Attrs.Int("group", 1)}
	if f.groups < 1 || w.Shape[0]%f.groups != 0 {
		return nil
	}
	if n.Op == "ConvTranspose" {
		f.channels = w.Shape[1] * f.groups
	}
	switch bias := n.Input(op.BiasInput); {
	case bias == nil:
		f.bias = weight.FromDense(w.Name, tensor.Scalar[float32](0))
	case isFloatConstant(bias) && bias.Shape.Equal(tensor.Shape{f.channels}):
		f.bias = weightOf(bias)
	default:
		return nil
	}
	return f
}

// absorb changes the weights and bias so that the convolution also does the work of n, and reports
// whether it could. side is the input of n that is the convolution's result.
func (f *filter) absorb(n *graph.Node, side int) bool {
	if n.Op == "BatchNormalization" {
		return side == 0 && f.absorbBatchNorm(n)
	}
	arithmetic := map[string]func(x []float64) float64{
		"Add": func(x []float64) float64 { return x[0] + x[1] }, "Sub": func(x []float64) float64 { return x[0] - x[1] },
		"Mul": func(x []float64) float64 { return x[0] * x[1] }, "Div": func(x []float64) float64 { return x[0] / x[1] },
	}[n.Op]
	if arithmetic == nil || side == 1 && (n.Op == "Sub" || n.Op == "Div") {
		return false
	}
	other, perChannel := n.Inputs[1-side], slices.Repeat([]int{1}, len(f.weights.Shape))
	perChannel[1] = f.channels
	if !isFloatConstant(other) || !tensor.Covers(perChannel, other.Shape) {
		return false
	}
	if n.Op == "Mul" || n.Op == "Div" {
		if !f.scale(weight.Zip(f.channels, arithmetic, weight.FromDense("", tensor.Scalar[float32](1)), weightOf(other))) {
			return false
		}
	} else if !allElements(weightOf(other), moderateShift) {
		return false
	}
	f.bias = weight.Zip(f.channels, arithmetic, f.bias, weightOf(other))
	return true
}

func (f *filter) absorbBatchNorm(n *graph.Node) bool {
	if len(n.Outputs) > 1 || n.Attrs.Flag("training_mode") || n.Attrs.Int("spatial", 1) == 0 {
		return false
	}
	var p []*weight.Weight // scale, offset, mean, variance
	for _, v := range n.Inputs[1:] {
		if !isFloatConstant(v) || v.Shape.Len() != f.channels {
			return false
		}
		p = append(p, weightOf(v))
	}
	epsilon := float64(op.Epsilon(n))
	gain := func(x []float64) float64 { return x[0] / math.Sqrt(x[1]+epsilon) }
	if !f.scale(weight.Zip(f.channels, gain, p[0], p[3])) {
		return false
	}
	f.bias = weight.Zip(f.channels, func(x []float64) float64 { return (x[2]-x[3])*gain(x) + x[4] }, p[0], p[3], f.bias, p[2], p[1])
	return true
}

// scale multiplies the weights of each output channel by its factor, and reports whether it could.
// A huge factor could make weights infinite, and their sum NaN, where the scaled result is not.
func (f *filter) scale(factors *weight.Weight) bool {
	if !allElements(factors, func(c float64) bool { return math.Abs(c) < 1 || moderate(c) }) {
		return false
	}
	shape := f.weights.Shape
	if f.node.Op == "Conv" {
		f.weights = f.weights.Scale(factors, shape[1:].Len(), func(run int) int { return run })
		return true
	}
	runsPerGroup := shape[0] / f.groups * shape[1]
	f.weights = f.weights.Scale(factors, shape[2:].Len(), func(run int) int { return run/runsPerGroup*shape[1] + run%shape[1] })
	return true
}

// allElements reads a short vector and tests its elements. An error in reading is left for the run to report.
func allElements(w *weight.Weight, test func(float64) bool) bool {
	d, err := w.Dense()
	return err == nil && !slices.ContainsFunc(tensor.Values[float64](d), func(c float64) bool { return !test(c) })
}
