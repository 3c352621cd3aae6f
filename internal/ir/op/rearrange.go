package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(moving(decomposed(Arity{}, "blocksize:i! mode:s", decomposeDepthToSpace)), "DepthToSpace")
	define(moving(decomposed(Arity{}, "blocksize:i! mode:s", func(s decomposer, n *graph.Node) value {
		d, k := shaped(n.Inputs[0], "the input", 4, 4), size(n, "blocksize", 0)
		blocks := Reshape(s, n.Inputs[0], d[0], d[1], d[2]/k, k, d[3]/k, k)
		order := map[string][]int{"DCR": {0, 3, 5, 1, 2, 4}, "CRD": {0, 1, 3, 5, 2, 4}}[choice(n, "mode", "DCR", "CRD")]
		return Reshape(s, s.transpose(blocks, order...), d[0], d[1]*k*k, d[2]/k, d[3]/k)
	})), "SpaceToDepth")
	define(moving(decomposed(Arity{1, 2}, "upper:i", func(s decomposer, n *graph.Node) value {
		x, keeps := n.Inputs[0], "GreaterOrEqual"
		if n.Attrs.Int("upper", 1) == 0 {
			keeps = "LessOrEqual"
		}
		return s.do("Where", s.diagonals(keeps, x, n.Input(1)), x, graph.Const("", tensor.NewDense(x.Type, tensor.Shape{})))
	})), "Trilu")
	define(moving(decomposed(Arity{}, "dtype:i k:i", func(s decomposer, n *graph.Node) value {
		needRank(n.Inputs[0], "the input", 2, 2)
		return Cast(s, s.diagonals("Equal", n.Inputs[0], Ints(n.Attrs.Int("k", 0))), typeOf(n, "dtype", n.Inputs[0].Type))
	})), "EyeLike")
	define(moving(decomposed(Arity{3, 3}, "axis:i", decomposeOneHot, 1)), "OneHot")
	define(moving(decomposed(Arity{2, 2}, "batch_axis:i time_axis:i", decomposeReverseSequence)), "ReverseSequence")
	define(moving(decomposed(Arity{2, 2}, "axes:I", decomposeCenterCropPad, 1)), "CenterCropPad")
	define(Def{Internal: true, Moves: true, Expand: func(b Builder, n *graph.Node) []value {
		return one(decomposer{b}.moveAxis(n.Inputs[0], 0, Axis(n, 0)))
	}}, "MoveFirstAxis")
}

func decomposeDepthToSpace(s decomposer, n *graph.Node) value {
	x, k := n.Inputs[0], size(n, "blocksize", 0)
	d := shaped(x, "the input", 4, 4)
	if channels := d[1] / (k * k); choice(n, "mode", "DCR", "CRD") == "DCR" {
		x = s.transpose(Reshape(s, x, d[0], k, k, channels, d[2], d[3]), 0, 3, 4, 1, 5, 2)
	} else {
		x = s.transpose(Reshape(s, x, d[0], channels, k, k, d[2], d[3]), 0, 1, 4, 2, 5, 3)
	}
	return Reshape(s, x, d[0], x.Shape[1], d[2]*k, d[3]*k)
}

// diagonals compares the column index of each element of x's matrices with its row index plus an offset, which
// may be nil.
func (s decomposer) diagonals(comparison string, x, offset value) value {
	d := shaped(x, "the input", 2, tensor.MaxRank)
	rows := Reshape(s, s.count(tensor.Int64, d[len(d)-2]), d[len(d)-2], 1)
	if offset != nil {
		rows = s.plus(rows, s.do("Clip", Reshape(s, offset), -tensor.MaxElements, tensor.MaxElements))
	}
	return s.do(comparison, s.count(tensor.Int64, d[len(d)-1]), rows)
}

func decomposeOneHot(s decomposer, n *graph.Node) value {
	depth, rank := positive(single(n.Inputs[1], "the depth", 0), "depth"), len(n.Inputs[0].Shape)+1
	axis, values := axisIn(n.Attrs.Int("axis", -1), rank), Reshape(s, n.Inputs[2], 2)
	indices := s.do("Unsqueeze", Cast(s, n.Inputs[0], tensor.Int64), []int{axis})
	indices = s.do("Where", s.do("Less", indices, 0), s.do("Add", indices, depth), indices)
	return s.do("Where", s.do("Equal", indices, along(s, s.count(tensor.Int64, depth), axis, rank)), Slice(s, values, 0, 1, 2), Slice(s, values, 0, 0, 1))
}

func decomposeReverseSequence(s decomposer, n *graph.Node) value {
	x := n.Inputs[0]
	rank := len(shaped(x, "the input", 2, tensor.MaxRank))
	axes := axesIn([]int{n.Attrs.Int("time_axis", 0), n.Attrs.Int("batch_axis", 1)}, 2)
	needShape(n.Inputs[1], "sequence_lens", x.Shape[axes[1]])
	steps, lengths := along(s, s.count(tensor.Int64, x.Shape[axes[0]]), axes[0], rank), along(s, n.Inputs[1], axes[1], rank)
	from := s.do("Where", s.do("Less", steps, lengths), s.do("Sub", s.do("Sub", lengths, 1), steps), steps)
	return s.do("GatherElements", graph.Of("axis", axes[0]), x, s.do("Expand", from, []int(x.Shape)))
}

func decomposeCenterCropPad(s decomposer, n *graph.Node) value {
	x, sizes := n.Inputs[0], ints(n.Inputs[1])
	axes := axesIn(graph.Get(n.Attrs, "axes", tensor.Axes(len(x.Shape))), len(x.Shape))
	needShape(n.Inputs[1], "the shape", len(axes))
	pads := make([]int, 2*len(axes))
	for i, axis := range axes {
		more := sizes[i] - x.Shape[axis]
		pads[i], pads[len(axes)+i] = more/2, more-more/2
	}
	return s.do("Pad", x, pads, nil, axes)
}
