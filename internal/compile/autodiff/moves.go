package autodiff

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// firstInputOnly returns the rule of an operator whose other inputs have no gradient.
func firstInputOnly(gradient func(r *backprop, n *graph.Node, dy value) value) rule {
	return func(r *backprop, n *graph.Node, dy value) {
		r.addGradient(n.Inputs[0], func() value { return gradient(r, n, dy) })
	}
}

func init() {
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value { return op.Reshape(r, dy, n.Inputs[0].Shape...) }),
		"Reshape", "Flatten", "Squeeze", "Unsqueeze")
	register(firstInputOnly(func(_ *backprop, _ *graph.Node, dy value) value { return dy }), "Expand")
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value { return r.transpose(dy, inverse(op.Permutation(n))) }), "Transpose")
	register(firstInputOnly(scatterToSources), "Tile", "GatherND", "Nearest")
	register(firstInputOnly(gatherGradient), "Gather")
	register(firstInputOnly(gatherElementsGradient), "GatherElements")
	register(firstInputOnly(interpolateGradient), "Interpolate")
	register(firstInputOnly(sliceGradient), "Slice")
	register(padGradient, "Pad")
	register(func(r *backprop, n *graph.Node, dy value) {
		axis, at := op.Axis(n, 0), 0
		for _, v := range n.Inputs {
			r.addGradient(v, func() value { return op.Slice(r, dy, axis, at, at+v.Shape[axis]) })
			at += v.Shape[axis]
		}
	}, "Concat")
}

func inverse(order []int) []int {
	back := make([]int, len(order))
	for i, axis := range order {
		back[axis] = i
	}
	return back
}

func (r *backprop) transpose(x value, order []int) value {
	if slices.IsSorted(order) {
		return x
	}
	return r.Add("Transpose", graph.Of("perm", order), x)
}

func (r *backprop) count(from, to int) value {
	return r.do("Range", op.Number(tensor.Int64, float64(from)), op.Number(tensor.Int64, float64(to)), op.Number(tensor.Int64, 1))
}

// scatter adds rows of dy, one for each index, into that many rows of zeros.
func (r *backprop) scatter(dy, indices value, rows int) value {
	count := indices.Shape.Len()
	return r.Add("ScatterRows", graph.Of("rows", rows), op.Reshape(r, dy, count, dy.Shape.Len()/count), op.Reshape(r, indices, count))
}

// scatterToSources is the gradient of any operator that only copies elements of its first input. It runs
// the operator on the elements' positions, counted from 1, to find the source of each result.
func scatterToSources(r *backprop, n *graph.Node, dy value) value {
	x, inputs := n.Inputs[0], slices.Clone(n.Inputs)
	inputs[0] = op.Reshape(r, r.count(1, x.Shape.Len()+1), x.Shape...)
	if n.Op == "Pad" && n.Input(2) != nil {
		inputs[2] = nil
	}
	sums := r.scatter(dy, r.Add(n.Op, n.Attrs.Without("extrapolation_value"), inputs...), x.Shape.Len()+1)
	return op.Reshape(r, op.Slice(r, sums, 0, 1, x.Shape.Len()+1), x.Shape...)
}

func sliceGradient(r *backprop, n *graph.Node, dy value) value {
	x, cut := n.Inputs[0], op.SliceRangeOf(n)
	var axes []int
	for axis, step := range cut.Step {
		if step != 1 {
			return scatterToSources(r, n, dy)
		}
		if cut.Shape[axis] != x.Shape[axis] {
			axes = append(axes, axis)
		}
	}
	if len(axes) == 1 {
		from := cut.Start[axes[0]]
		r.partials[x] = append(r.partials[x], partialGradient{op.Tile{Axis: axes[0], From: from, To: from + cut.Shape[axes[0]]}, dy})
		return nil
	}
	pads := slices.Repeat(cut.Start, 2)
	for axis, size := range x.Shape {
		pads[len(x.Shape)+axis] = size - cut.Start[axis] - cut.Shape[axis]
	}
	return r.do("Pad", dy, op.Ints(pads...))
}

func padGradient(r *backprop, n *graph.Node, dy value) {
	if n.Attrs.Text("mode", "constant") != "constant" {
		firstInputOnly(scatterToSources)(r, n, dy)
		return
	}
	pads := slices.Concat(op.Padding(n))
	for i := range pads {
		pads[i] = -pads[i]
	}
	inner := r.do("Pad", dy, op.Ints(pads...))
	r.addGradient(n.Inputs[0], func() value { return inner })
	r.addGradient(n.Input(2), func() value {
		return r.do("Sub", r.Add("ReduceSum", graph.Of("keepdims", 0), dy), r.Add("ReduceSum", graph.Of("keepdims", 0), inner))
	})
}

// gatherGradient leaves an embedding's gradient as a ScatterRows node, so that an update can apply just
// those rows.
func gatherGradient(r *backprop, n *graph.Node, dy value) value {
	x, indices, axis := n.Inputs[0], n.Inputs[1], op.Axis(n, 0)
	if axis == 0 {
		return op.Reshape(r, r.scatter(dy, indices, x.Shape[0]), x.Shape...)
	}
	outer, swap := x.Shape[:axis].Len(), []int{1, 0, 2}
	sums := r.scatter(r.transpose(op.Reshape(r, dy, outer, indices.Shape.Len(), x.Shape[axis+1:].Len()), swap), indices, x.Shape[axis])
	return op.Reshape(r, r.transpose(op.Reshape(r, sums, x.Shape[axis], outer, x.Shape[axis+1:].Len()), swap), x.Shape...)
}

func gatherElementsGradient(r *backprop, n *graph.Node, dy value) value {
	x, axis := n.Inputs[0], op.Axis(n, 0)
	integer := func(i int) value { return op.Number(tensor.Int64, float64(i)) }
	offsets := integer(0)
	for i, stride := range tensor.RowMajor(x.Shape).Strides {
		positions := op.Reshape(r, r.count(0, dy.Shape[i]), slices.Concat([]int{dy.Shape[i]}, slices.Repeat([]int{1}, len(dy.Shape)-1-i))...)
		if i == axis {
			positions = r.do("Mod", op.Cast(r, n.Inputs[1], tensor.Int64), integer(x.Shape[i]))
		}
		offsets = r.do("Add", offsets, r.mul(positions, integer(stride)))
	}
	return op.Reshape(r, r.scatter(dy, offsets, x.Shape.Len()), x.Shape...)
}

// interpolateGradient finds the operator's matrix by applying it to the identity.
func interpolateGradient(r *backprop, n *graph.Node, dy value) value {
	axis := n.Attrs.Int("axis", 0)
	s := op.AxisResizes(n)[axis]
	positions := r.count(0, s.In)
	identity := op.Cast(r, r.do("Equal", op.Reshape(r, positions, s.In, 1), positions), tensor.Float32)
	attrs := n.Attrs.Without("extrapolation_value").With("axis", 0).With("resizes", []op.AxisResize{s, {In: s.In, Out: s.In}})
	order := tensor.LastOrder(len(dy.Shape), axis)
	return r.transpose(r.do("MatMul", r.transpose(dy, order), r.Add("Interpolate", attrs, identity)), inverse(order))
}
