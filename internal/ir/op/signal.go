package op

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	for name, terms := range map[string][]float64{"HannWindow": {0.5, -0.5}, "HammingWindow": {25.0 / 46, -21.0 / 46}, "BlackmanWindow": {0.42, -0.5, 0.08}} {
		attrs := "output_datatype:i periodic:i"
		if name == "HammingWindow" {
			attrs += " alpha:f beta:f"
		}
		define(decomposed(Arity{}, attrs, func(s decomposer, n *graph.Node) value {
			terms := terms
			if name == "HammingWindow" && n.Origin != nil && n.Origin.Opset >= 29 { // which changed the defaults
				terms = []float64{number(n, "alpha", 0.54), -number(n, "beta", 0.46)}
			}
			length := single(n.Inputs[0], "the size", 0)
			period, sum := length-1+min(n.Attrs.Int("periodic", 1), 1), value(nil)
			for k, term := range terms {
				sum = s.plus(sum, s.do("Mul", s.do("Cos", s.do("Mul", s.count(tensor.Float64, length), 2*math.Pi*float64(k)/float64(period))), term))
			}
			return Cast(s, sum, typeOf(n, "output_datatype", tensor.Float32))
		}, 0), name)
	}
	define(decomposed(Arity{5, 5}, "output_datatype:i", decomposeMelWeights, 0, 1, 2, 3, 4), "MelWeightMatrix")
	transform := decomposed(Arity{1, 3}, "axis:i inverse:i onesided:i", decomposeDFT, 1, 2)
	transform.Moved, transform.Upgrade = map[string]int{"axis": 2}, func(n *graph.Node) {
		if n.Origin.Opset < 20 && n.Input(2) == nil {
			n.SetInput(2, Ints(1))
		}
	}
	define(transform, "DFT")
	define(decomposed(Arity{2, 4}, "onesided:i", decomposeSTFT, 1, 3), "STFT")
	// Fourier computes a DFT of the given "length" along the second-to-last axis. The last axis holds the real and
	// imaginary parts.
	define(Def{Internal: true, Infer: inferFourier, Region: leadingAxes(2)}, "Fourier")
	// Frames copies a signal of shape [batch, samples, parts] to [batch, frames, "length", parts]. A frame starts
	// every "step" samples.
	define(Def{Internal: true, Moves: true, Region: framesRegion, Infer: func(n *graph.Node) {
		signal, length := n.Inputs[0].Shape, n.Attrs.Int("length", 0)
		reshaped(n, tensor.Shape{signal[0], (signal[1]-length)/n.Attrs.Int("step", 0) + 1, length, signal[2]})
	}}, "Frames")
	define(Def{Region: leadingAxes(2), Infer: func(n *graph.Node) {
		shape := shaped(n.Inputs[0], "the input", 2, tensor.MaxRank)
		if last := len(shape) - 1; shape[last] != shape[last-1] {
			rejectf("the matrices of shape %v are not square", shape)
		}
		setOutput(n, 0, commonType(tensor.IsFloat, n.Inputs[0]), shape[:len(shape)-2])
	}}, "Det")
}

func decomposeDFT(s decomposer, n *graph.Node) value {
	x := n.Inputs[0]
	axis := axisIn(single(n.Input(2), "the axis", -2), len(shaped(x, "the input", 2, tensor.MaxRank)))
	if axis == len(x.Shape)-1 {
		rejectf("its last axis has the parts of complex numbers, and cannot be transformed")
	}
	length := x.Shape[axis]
	if n.Attrs.Flag("inverse") && n.Attrs.Flag("onesided") {
		length = 2 * (length - 1)
	}
	return s.moveAxis(s.do("Fourier", n.Attrs.With("length", single(n.Input(1), "the length", length)), s.moveAxis(x, axis, -2)), -2, axis)
}

func inferFourier(n *graph.Node) {
	shape, length := slices.Clone(n.Inputs[0].Shape), size(n, "length", 0)
	line := shape[len(shape)-2:]
	if line[1] != 1 && line[1] != 2 {
		rejectf("the last axis of shape %v should have one or two parts", shape)
	}
	line[0], line[1] = length, 2
	if n.Attrs.Flag("onesided") && n.Attrs.Flag("inverse") {
		line[1] = 1
	} else if n.Attrs.Flag("onesided") {
		line[0] = length/2 + 1
	}
	setOutput(n, 0, commonType(tensor.IsFloat, n.Inputs[0]), shape)
}

func decomposeSTFT(s decomposer, n *graph.Node) value {
	signal, window := n.Inputs[0], n.Input(2)
	if len(shaped(signal, "the signal", 2, 3)) == 2 {
		signal = s.do("Unsqueeze", signal, []int{2})
	}
	length, step := signal.Shape[1], positive(single(n.Inputs[1], "the step", 0), "step")
	if window != nil {
		length = window.Shape.Len()
	}
	length = positive(single(n.Input(3), "the frame's length", length), "frame")
	if length > signal.Shape[1] {
		rejectf("a frame of %d does not fit a signal of %d", length, signal.Shape[1])
	}
	frames := s.do("Frames", graph.Of("length", length, "step", step), signal)
	if window != nil {
		frames = s.do("Mul", frames, Reshape(s, window, length, 1))
	}
	return s.do("DFT", graph.Of("onesided", n.Attrs.Int("onesided", 1)), frames)
}

func decomposeMelWeights(s decomposer, n *graph.Node) value {
	bands, length, rate := positive(single(n.Inputs[0], "the bins", 0), "number of bins"), single(n.Inputs[1], "the length", 0), single(n.Inputs[2], "the rate", 0)
	mel := func(hertz value) float64 {
		needSingle(hertz, "an edge")
		return math.Log1p(floats(hertz)[0] / 700)
	}
	low, high := mel(n.Inputs[3]), mel(n.Inputs[4])
	hertz := s.do("Sub", s.do("Exp", s.do("Add", s.do("Mul", s.count(tensor.Float64, bands+2), (high-low)/float64(bands+2)), low)), 1)
	edges := s.do("Floor", s.do("Mul", hertz, 700*float64(length+1)/float64(rate)))
	left, centre, right := Slice(s, edges, 0, 0, bands), Slice(s, edges, 0, 1, bands+1), Slice(s, edges, 0, 2, bands+2)
	bin := along(s, s.count(tensor.Float64, length/2+1), 0, 2)
	fall := func(distance, width value) value { return s.do("Div", distance, s.do("Max", width, 1)) }
	below := s.do("Max", fall(s.do("Sub", centre, bin), s.do("Sub", centre, left)), fall(s.do("Sub", bin, centre), s.do("Sub", right, centre)))
	return Cast(s, s.do("Relu", s.do("Sub", 1, below)), typeOf(n, "output_datatype", tensor.Float32))
}
