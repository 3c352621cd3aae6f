package autodiff

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(matMulGradient, "MatMul")
	register(convGradient, "Conv", "ConvTranspose")
	register(normGradient, "LayerNormalization", "RMSNormalization")
	register(standardizeGradient, "Standardize")
	register(attentionGradient, "BlockAttention")
	register(firstInputOnly(reduceGradient), "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value { return r.Add("Drop", n.Attrs, dy, n.Inputs[1]) }), "Drop")
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value {
		attrs := n.Attrs.With("spans", op.Spans(n))
		if n.Op == "MaxPool" {
			return r.Add("PoolGrad", attrs, n.Inputs[0], dy, n.Outputs[0])
		}
		return r.Add("PoolGrad", attrs, r.zeros(n.Inputs[0].Shape), dy) // it needs only the shape
	}), "MaxPool", "AveragePool")
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value {
		return r.softmaxGradient(n.Outputs[0], dy, op.Axis(n, -1))
	}), "Softmax")
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value {
		return r.do("Sub", dy, r.mul(r.do("Exp", n.Outputs[0]), r.do("ReduceSum", dy, op.Ints(op.Axis(n, -1)))))
	}), "LogSoftmax")
}

func (r *backprop) softmaxGradient(y, dy value, axis int) value {
	return r.mul(y, r.do("Sub", dy, r.do("ReduceSum", r.mul(dy, y), op.Ints(axis))))
}

func (r *backprop) swapLast(x value) value {
	return r.transpose(x, tensor.LastOrder(len(x.Shape), len(x.Shape)-2))
}

func (r *backprop) asRows(x value) value {
	last := len(x.Shape) - 1
	return op.Reshape(r, x, x.Shape[:last].Len(), x.Shape[last])
}

// A weight's gradient comes before the input's, so that its update can follow at once.
func matMulGradient(r *backprop, n *graph.Node, dy value) {
	a, b := n.Inputs[0], n.Inputs[1]
	r.addGradient(b, func() value {
		switch {
		case len(b.Shape) > 2:
			return r.do("MatMul", r.swapLast(a), dy)
		case b.Producer != nil && b.Producer.Op == "Transpose": // so that it has the layout of the weight
			return r.swapLast(r.do("MatMul", r.swapLast(r.asRows(dy)), r.asRows(a)))
		}
		return r.do("MatMul", r.swapLast(r.asRows(a)), r.asRows(dy))
	})
	r.addGradient(a, func() value {
		if n.Attrs.Flag("transB") {
			return r.do("MatMul", dy, b)
		}
		return r.do("MatMul", dy, r.swapLast(b))
	})
}

func channelSums(shape tensor.Shape) value {
	return op.Ints(slices.Delete(tensor.Axes(len(shape)), 1, 2)...)
}

// Each kind of convolution is the other's gradient, with the same weight and geometry.
func convGradient(r *backprop, n *graph.Node, dy value) {
	x, w, forward := n.Inputs[0], n.Inputs[1], op.Spans(n)
	backward := slices.Clone(forward)
	for i, s := range forward {
		backward[i].In, backward[i].Out = s.Out, s.In
	}
	attrs := func(spans []op.Span) graph.Attrs { return graph.Of("group", n.Attrs.Int("group", 1), "spans", spans) }
	other, sliding, large, small := "ConvTranspose", forward, x, dy
	if n.Op == other {
		other, sliding, large, small = "Conv", backward, dy, x
	}
	r.addGradient(n.Input(op.BiasInput), func() value { return r.Add("ReduceSum", graph.Of("keepdims", 0), dy, channelSums(dy.Shape)) })
	r.addGradient(w, func() value { return r.Add("ConvGrad", attrs(sliding).With("shape", []int(w.Shape)), large, small) })
	r.addGradient(x, func() value { return r.Add(other, attrs(backward), dy, w) })
}

func normGradient(r *backprop, n *graph.Node, dy value) {
	attrs := graph.Of("axis", op.Axis(n, -1), "epsilon", op.Epsilon(n))
	if n.Op == "LayerNormalization" {
		attrs = attrs.With("centre", 1)
	}
	for i, gradient := range r.AddMany("NormGrad", attrs, 3, n.Inputs[0], n.Inputs[1], dy) {
		r.addGradient(n.Input(i), func() value { return op.Reshape(r, gradient, n.Inputs[i].Shape...) })
	}
}

func standardizeGradient(r *backprop, n *graph.Node, dy value) {
	x, scale, offset, mean, inverse := n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Inputs[3], n.Inputs[4]
	total, along := r.do("ReduceSum", dy, channelSums(dy.Shape)), r.mul(r.do("SumOfProducts", x, mean, dy), inverse)
	r.addGradient(offset, func() value { return total })
	r.addGradient(scale, func() value { return along })
	r.addGradient(x, func() value {
		gain := r.mul(scale, inverse)
		each := r.scale(gain, -float64(x.Shape[1])/float64(x.Shape.Len()))
		return r.do("Add", r.do("Add", r.mul(r.do("Sub", x, mean), r.mul(r.mul(along, inverse), each)), r.mul(total, each)), r.mul(dy, gain))
	})
}

func attentionGradient(r *backprop, n *graph.Node, dy value) {
	q, k, v, mask := n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Input(3)
	for i, gradient := range r.AddMany("AttentionGrad", n.Attrs, 3, q, k, v, mask, dy) {
		r.addGradient(n.Inputs[i], func() value { return gradient })
	}
	r.addGradient(mask, func() value { // a learned mask needs the whole matrix of scores
		weights := r.do("Softmax", r.do("Add", r.scale(r.do("MatMul", q, k), float64(n.Attrs.Float("scale", 1))), mask))
		if n.Attrs.Flag("zeroesNaN") {
			weights = r.masked(r.do("IsNaN", weights), weights, false)
		}
		return r.softmaxGradient(weights, r.do("MatMul", dy, r.swapLast(v)), -1)
	})
}

// reduceGradient divides the gradient of a maximum or minimum equally among the elements that tie for it.
func reduceGradient(r *backprop, n *graph.Node, dy value) value {
	x, axes := n.Inputs[0], op.ReducedAxes(n)
	kept := slices.Clone(x.Shape)
	for _, axis := range axes {
		kept[axis] = 1
	}
	dy = op.Reshape(r, dy, kept...)
	switch {
	case len(axes) == 0:
		return dy
	case n.Op == "ReduceMean":
		dy = r.scale(dy, float64(kept.Len())/float64(x.Shape.Len()))
	case n.Op != "ReduceSum":
		ties := op.Cast(r, r.do("Equal", x, op.Reshape(r, n.Outputs[0], kept...)), tensor.Float32)
		return r.mul(ties, r.do("Div", dy, r.do("ReduceSum", ties, op.Ints(axes...))))
	}
	return r.do("Expand", dy, op.Ints(x.Shape...))
}
