package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The functions here trace a mask through an operator that moves elements, by moving those of each
// operand instead. They return nil where that would make the operands as large as the mask.

func (f *fuser) expand(x *graph.Value, shape tensor.Shape) *graph.Value {
	if x.Shape.Equal(shape) {
		return x
	}
	return f.Add("Expand", nil, x, op.Ints(shape...))
}

func ones(rank int) tensor.Shape { return slices.Repeat([]int{1}, rank) }

// withRank puts axes of size 1 before those of x.
func (f *fuser) withRank(x *graph.Value, rank int) *graph.Value {
	return op.Reshape(f, x, append(ones(rank-len(x.Shape)), x.Shape...)...)
}

func (f *fuser) broadcastMask(v *graph.Value, rank int) *maskExpr {
	e := f.maskExpression(v)
	if len(v.Shape) == rank {
		return e
	}
	return e.mapOperands(func(x *graph.Value) *graph.Value { return f.withRank(x, rank) })
}

// reshapeMask follows a Reshape that changes only the axes before the last two.
func (f *fuser) reshapeMask(v *graph.Value, to tensor.Shape) *maskExpr {
	before, after := len(v.Shape)-2, len(to)-2
	if before < 0 || !v.Shape[before:].Equal(to[after:]) {
		return nil
	}
	return f.maskExpression(v).mapOperands(func(x *graph.Value) *graph.Value {
		matrix := x.Shape[before:]
		if x.Shape[:before].Len() == 1 {
			return op.Reshape(f, x, slices.Concat(ones(after), matrix)...)
		}
		return op.Reshape(f, f.expand(x, slices.Concat(v.Shape[:before], matrix)), slices.Concat(to[:after], matrix)...)
	})
}

func (f *fuser) tileMask(n *graph.Node) *maskExpr {
	from, to := n.Inputs[0].Shape, n.Outputs[0].Shape
	return f.maskExpression(n.Inputs[0]).mapOperands(func(x *graph.Value) *graph.Value {
		repeats := ones(len(to))
		for axis, size := range x.Shape {
			if size > 1 {
				repeats[axis] = to[axis] / from[axis]
			}
		}
		return f.Add("Tile", nil, x, op.Ints(repeats...))
	})
}

// concatMasks extends each part to the whole axis, and chooses among them by position.
func (f *fuser) concatMasks(parts []*graph.Value, axis int, shape tensor.Shape) (e *maskExpr) {
	if len(parts) > maxMaskSize {
		return nil
	}
	start := 0
	for _, part := range parts {
		size := part.Shape[axis]
		if size > 0 {
			e = f.placeMask(f.maskExpression(part), e, part.Type, shape, axis, start, start+size)
		}
		start += size
	}
	return e
}

func (f *fuser) padMask(n *graph.Node) *maskExpr {
	x, fill, shape := n.Inputs[0], n.Input(2), n.Outputs[0].Shape
	before, after := op.Padding(n)
	if n.Attrs.Text("mode", "constant") != "constant" || min(slices.Min(before), slices.Min(after)) < 0 || x.Shape.Len() == 0 {
		return nil
	}
	if fill == nil {
		fill = graph.Const("", tensor.NewDense(x.Type, nil))
	}
	e, outside := f.maskExpression(x), operandExpr(op.Reshape(f, fill, ones(len(shape))...))
	for axis, size := range x.Shape {
		if size < shape[axis] {
			e = f.placeMask(e, outside, x.Type, shape, axis, before[axis], before[axis]+size)
		}
	}
	return e
}

// placeMask returns an expression that is inside at positions [from, to) of an axis, and outside, which may be
// nil, at the others. Operands repeat their edges, since a padding of zeros could be divided by.
func (f *fuser) placeMask(inside, outside *maskExpr, t tensor.DType, shape tensor.Shape, axis, from, to int) *maskExpr {
	inside = inside.mapOperands(func(x *graph.Value) *graph.Value {
		if x.Shape[axis] == 1 {
			return x
		}
		return f.Add("Pad", graph.Of("mode", "edge"), x, op.Ints(from, shape[axis]-to), nil, op.Ints(axis))
	})
	if outside == nil {
		return inside
	}
	number := func(x int) *graph.Value { return op.Number(tensor.Int64, float64(x)) }
	along := ones(len(shape))
	along[axis] = shape[axis]
	positions := op.Reshape(f, f.Add("Range", nil, number(0), number(shape[axis]), number(1)), along...)
	within := f.Add("And", nil, f.Add("GreaterOrEqual", nil, positions, number(from)), f.Add("Less", nil, positions, number(to)))
	return f.maskTerm(op.MaskTerm{Op: "Where", Type: t}, operandExpr(within), inside, outside)
}

// overwritesAll reports whether a ScatterND writes each of its updates to the same position that it has among them,
// and so replaces all the data. That is how exporters write an assignment to a slice that covers the tensor.
func overwritesAll(n *graph.Node) bool {
	shape, indices := n.Inputs[0].Shape, producer(n.Inputs[1], "Concat")
	if indices == nil || n.Attrs.Text("reduction", "none") != "none" || !n.Inputs[2].Shape.Equal(shape) {
		return false
	}
	depth := len(indices.Inputs)
	if depth > len(shape) || op.Axis(indices, 0) != depth || !n.Inputs[1].Shape.Equal(append(shape[:depth:depth], depth)) {
		return false
	}
	for axis, v := range indices.Inputs {
		if v.Shape[depth] != 1 || !countsUp(v, shape[axis], shape[axis+1:depth].Len()) {
			return false
		}
	}
	return true
}

// countsUp reports whether the element of v with row-major index i is known to be i / step % size.
func countsUp(v *graph.Value, size, step int) bool {
	n := v.Producer
	switch {
	case v.Const != nil:
		for i, x := range tensor.Values[int64](v.Const) {
			if int(x) != i/step%size {
				return false
			}
		}
		return true
	case n == nil:
		return false
	case n.Op == "Range":
		start, known := n.Inputs[0].Scalar()
		delta, _ := n.Inputs[2].Scalar()
		return known && start == 0 && delta == 1 && step == 1 && v.Shape.Len() == size
	case op.Reshapes(n), n.Op == "Slice" && n.Inputs[0].Shape.Equal(v.Shape) && slices.Min(op.SliceRangeOf(n).Step) > 0:
		return countsUp(n.Inputs[0], size, step)
	case n.Op == "Expand":
		x := n.Inputs[0]
		axis := slices.Index(x.Shape, size)
		aligned := size == 1 || axis >= 0 && v.Shape[len(v.Shape)-len(x.Shape)+axis+1:].Len() == step
		return x.Shape.Len() == size && aligned && countsUp(x, size, 1)
	}
	return false
}
