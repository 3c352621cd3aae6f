package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// isElementwise reports whether each element of a node's result depends only on the same element of its broadcast inputs.
func isElementwise(n *graph.Node) bool {
	return op.FormulaOf(n) != nil || slices.Contains(maskOps, n.Op) ||
		slices.Contains([]string{"Pow", "Reciprocal", "Round", "Sin", "Cos", "IsNaN", "Rescale", "Flip"}, n.Op)
}

// sliceAxes applies a slice to those axes of x that it is asked to.
func (f *fuser) sliceAxes(x *graph.Value, kept op.SliceRange, applies func(axis int) bool) *graph.Value {
	var starts, ends, axes, steps []int
	for axis, size := range x.Shape {
		start, step := kept.Start[axis], kept.Step[axis]
		if !applies(axis) || kept.Shape[axis] == size && step > 0 {
			continue
		}
		end := start + kept.Shape[axis]*step
		if end < 0 { // it would count from the end
			end = -size - 1
		}
		starts, ends, axes, steps = append(starts, start), append(ends, end), append(axes, axis), append(steps, step)
	}
	if axes == nil {
		return x
	}
	return f.Add("Slice", nil, x, op.Ints(starts...), op.Ints(ends...), op.Ints(axes...), op.Ints(steps...))
}

// repeat adds a node like n that reads other inputs, and has a result of the given shape.
func (f *fuser) repeat(n *graph.Node, attrs graph.Attrs, inputs []*graph.Value, shape tensor.Shape) *graph.Value {
	copied := f.node(n.Op, attrs, inputs, 1)
	copied.Origin = n.Origin
	out := f.keep(copied)[0]
	out.Type, out.Shape = n.Outputs[0].Type, shape
	return out
}

// rowCount returns the number of rows, which are the lines along a tensor's last axis.
func rowCount(v *graph.Value) int { return v.Shape[:max(len(v.Shape)-1, 0)].Len() }

// selectRowsEarly moves a Slice or a Gather of rows up through the nodes that compute each row
// separately, if they include a product and nothing else reads their results. A language model
// then computes the logits of only the positions that are read.
func selectRowsEarly(f *fuser, n *graph.Node) {
	if !selectsRows(n) {
		return
	}
	added := len(f.nodes)
	s := &rowSelection{fuser: f, selector: n, reads: map[*graph.Value]int{}, selected: map[*graph.Value]*graph.Value{}}
	s.countRead(n.Inputs[0])
	if !s.savesProduct {
		return
	}
	out := n.Outputs[0].Shape
	rows := op.Reshape(f, s.rowsOf(n.Inputs[0]), append(slices.Clone(out[:len(out)-1]), -1)...)
	if n.Op == "Slice" {
		rows = f.sliceAxes(rows, op.SliceRangeOf(n), func(axis int) bool { return axis == len(out)-1 })
	}
	for _, node := range f.nodes[added:] { // so that a second selection can move through the new nodes too
		for _, x := range node.Inputs {
			if isVariable(x) && s.reads[x] == 0 {
				x.Readers++
			}
		}
	}
	rows.Readers++
	f.alias(n, rows)
}

func selectsRows(n *graph.Node) bool {
	if !isSelection(n) || rowCount(n.Outputs[0]) >= rowCount(n.Inputs[0]) {
		return false
	}
	last := len(n.Inputs[0].Shape) - 1
	switch n.Op {
	case "Gather":
		return op.Axis(n, 0) < last
	case "GatherND":
		indices := n.Inputs[1].Shape
		return n.Attrs.Int("batch_dims", 0)+indices[len(indices)-1] <= last
	}
	return true
}

func isSelection(n *graph.Node) bool {
	return n.Op == "Slice" || n.Op == "Gather" || n.Op == "GatherND"
}

// A rowSelection moves one selector.
type rowSelection struct {
	*fuser
	selector *graph.Node
	// reads counts how often the nodes that will compute only the selected rows read each value.
	// A value with no other reader is not needed whole.
	reads        map[*graph.Value]int
	selected     map[*graph.Value]*graph.Value
	savesProduct bool
}

func (s *rowSelection) countRead(v *graph.Value) {
	s.reads[v]++
	if !s.movesAbove(v) {
		return
	}
	s.savesProduct = s.savesProduct || isProduct(v.Producer)
	for i, x := range v.Producer.Inputs {
		if readsByRow(v.Producer, i) {
			s.countRead(x)
		}
	}
}

func (s *rowSelection) movesAbove(v *graph.Value) bool {
	return v.Producer != nil && s.reads[v] == v.Readers && computesByRow(v.Producer)
}

func isProduct(n *graph.Node) bool { return n.Op == "MatMul" || n.Op == "IntegerMatMul" }

// readsByRow reports whether an input of a node that computes by row has a row for each row of the result.
func readsByRow(n *graph.Node, input int) bool {
	x := n.Inputs[input]
	return x != nil && (input != 1 || !isProduct(n)) && rowCount(x) > 1
}

// computesByRow reports whether each row of a node's result depends only on the same row of some inputs, and on the whole of the others.
func computesByRow(n *graph.Node) bool {
	if len(n.Outputs) != 1 || slices.ContainsFunc(n.Inputs, isUnknown) {
		return false
	}
	rows := rowCount(n.Outputs[0])
	for i, x := range n.Inputs {
		if readsByRow(n, i) && rowCount(x) != rows {
			return false
		}
	}
	switch n.Op {
	case "MatMul", "IntegerMatMul":
		return len(n.Inputs[1].Shape) == 2
	case "Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization":
		return op.Axis(n, -1) == len(n.Inputs[0].Shape)-1
	case "ReduceSum", "ReduceMean", "ReduceMax":
		return len(n.Outputs[0].Shape) == len(n.Inputs[0].Shape) && slices.Equal(op.ReducedAxes(n), []int{len(n.Inputs[0].Shape) - 1})
	}
	return isElementwise(n) || keepsRows(n)
}

// keepsRows reports whether a node's result has all the rows of its first input, in their order. A Slice may shorten them.
func keepsRows(n *graph.Node) bool {
	if !op.Reshapes(n) && !isSelection(n) || rowCount(n.Inputs[0]) != rowCount(n.Outputs[0]) {
		return false
	}
	switch n.Op {
	case "Gather": // of the only item of a batch
		index, known := n.Inputs[1].Scalar()
		return known && index == 0 && n.Inputs[0].Shape[op.Axis(n, 0)] == 1
	case "Slice":
		return slices.Min(op.SliceRangeOf(n).Step) > 0
	}
	return op.Reshapes(n)
}

// rowsOf returns the selected rows of v, as a matrix.
func (s *rowSelection) rowsOf(v *graph.Value) *graph.Value {
	if s.selected[v] == nil {
		s.selected[v] = s.computeRows(v)
	}
	return s.selected[v]
}

func (s *rowSelection) computeRows(v *graph.Value) *graph.Value {
	n, shape := v.Producer, tensor.Shape{rowCount(s.selector.Outputs[0]), v.Shape[len(v.Shape)-1]}
	switch {
	case !s.movesAbove(v):
		return op.Reshape(s, s.applySelector(v), shape...)
	case n.Op == "Slice":
		kept, last := op.SliceRangeOf(n), len(v.Shape)-1
		columns := op.SliceRange{Shape: shape, Start: []int{0, kept.Start[last]}, Step: []int{1, kept.Step[last]}}
		return s.sliceAxes(s.rowsOf(n.Inputs[0]), columns, func(int) bool { return true })
	case keepsRows(n):
		return op.Reshape(s, s.rowsOf(n.Inputs[0]), shape...)
	}
	inputs, attrs := slices.Clone(n.Inputs), n.Attrs
	for i, x := range inputs {
		if readsByRow(n, i) {
			inputs[i] = s.rowsOf(x)
		} else if x != nil && len(x.Shape) > 2 {
			inputs[i] = op.Reshape(s, x, x.Shape.Len())
		}
	}
	switch n.Op {
	case "ReduceSum", "ReduceMean", "ReduceMax":
		return s.Add(n.Op, nil, inputs[0], op.Ints(1))
	case "Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization":
		attrs = attrs.With("axis", -1)
	}
	return s.repeat(n, attrs, inputs, shape)
}

func (s *rowSelection) applySelector(v *graph.Value) *graph.Value {
	n, last := s.selector, len(s.selector.Inputs[0].Shape)-1
	x := op.Reshape(s, v, append(slices.Clone(n.Inputs[0].Shape[:last]), v.Shape[len(v.Shape)-1])...)
	if n.Op == "Slice" {
		return s.sliceAxes(x, op.SliceRangeOf(n), func(axis int) bool { return axis < last })
	}
	return s.Add(n.Op, n.Attrs, x, n.Inputs[1])
}
