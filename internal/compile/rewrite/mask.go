package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	// A mask of up to smallMask elements is not worth a formula.
	smallMask = 64 << 10
	// maxMaskSize limits the terms and operands of a mask's expression, counted once for each use.
	maxMaskSize = 256
)

// maskOps are the operators, besides those that op.FormulaOf describes, that may be terms of a mask's formula.
var maskOps = []string{
	"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Floor", "Log", "Cast", "Where", "Not", "And", "Or", "Xor",
	"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
}

// inlineMask replaces attention's mask, whose size is quadratic in the length, by the formula that
// computes it from vectors. A mask that is no larger than the queries stays as it is: it cannot
// dominate memory, and computing it once is faster than computing it for each head of each layer.
func inlineMask(f *fuser, n *graph.Node) {
	mask := n.Input(op.MaskInput)
	if n.Op != "BlockAttention" && n.Op != "AttentionGrad" || mask == nil || mask.Shape.Len() <= max(smallMask, n.Inputs[0].Shape.Len()) {
		return
	}
	e := f.maskExpression(mask)
	if e.operand != nil {
		if shape := slices.Clone(e.operand.Shape); shape.Len() < mask.Shape.Len() {
			shape[len(shape)-1] = mask.Shape[len(shape)-1]
			n.Inputs[op.MaskInput] = f.expand(e.operand, shape)
		}
		return
	}
	if formula, operands := e.flatten(); f.device.Traits().EvaluatesMasks && savesMemory(operands, mask) {
		setMaskFormula(n, formula, operands)
	}
}

// savesMemory reports whether a formula's operands are much smaller than the value that it computes.
func savesMemory(operands []*graph.Value, v *graph.Value) bool {
	bytes := 0
	for _, x := range operands {
		bytes += x.Bytes()
	}
	return 2*bytes <= v.Bytes()
}

func setMaskFormula(n *graph.Node, formula op.MaskFormula, operands []*graph.Value) {
	n.Attrs, n.Inputs[op.MaskInput] = n.Attrs.With("mask", formula), nil
	for i, v := range operands {
		n.SetInput(op.MaskOperands+i, v)
	}
}

// A maskExpr computes a tensor element by element. It is either an operand, or a term and its arguments.
// Each operand has the tensor's rank, and size 1 along the axes on which it does not vary.
type maskExpr struct {
	operand *graph.Value
	term    op.MaskTerm
	args    []*maskExpr
	size    int
}

func operandExpr(v *graph.Value) *maskExpr { return &maskExpr{operand: v, size: 1} }

// maskExpression returns an expression for v. It is remembered, so that layers with one mask share its operands.
func (f *fuser) maskExpression(v *graph.Value) *maskExpr {
	if e := f.masks[v]; e != nil {
		return e
	}
	var e *maskExpr
	if v.Producer != nil && worthTracing(v.Shape) && !slices.ContainsFunc(v.Producer.Inputs, isUnknown) {
		e = f.traceMask(v.Producer)
	}
	if e == nil || e.size > maxMaskSize || e.operand != nil && e.operand.Shape.Equal(v.Shape) {
		e = operandExpr(v)
	}
	f.masks[v] = e
	return e
}

// worthTracing reports whether a value is large, or would be once it is joined to other matrices.
func worthTracing(shape tensor.Shape) bool {
	rank := len(shape)
	return rank >= 2 && (shape.Len() > smallMask || shape.Len() > 0 && min(shape[rank-2], shape[rank-1]) > 1)
}

// traceMask returns an expression for a node's result, or nil if the node is neither element-wise nor a rearrangement.
func (f *fuser) traceMask(n *graph.Node) *maskExpr {
	out := n.Outputs[0]
	switch {
	case n.Op == "ConstantOfShape":
		return operandExpr(f.withRank(op.Reshape(f, graph.Const("", op.Filler(n))), len(out.Shape)))
	case n.Op == "Expand":
		return f.broadcastMask(n.Inputs[0], len(out.Shape))
	case n.Op == "Transpose":
		return f.maskExpression(n.Inputs[0]).mapOperands(func(x *graph.Value) *graph.Value { return f.Add("Transpose", n.Attrs, x) })
	case n.Op == "Slice":
		kept := op.SliceRangeOf(n)
		return f.maskExpression(n.Inputs[0]).mapOperands(func(x *graph.Value) *graph.Value {
			return f.sliceAxes(x, kept, func(axis int) bool { return x.Shape[axis] > 1 })
		})
	case op.Reshapes(n):
		return f.reshapeMask(n.Inputs[0], out.Shape)
	case n.Op == "Tile":
		return f.tileMask(n)
	case n.Op == "Concat":
		return f.concatMasks(n.Inputs, op.Axis(n, 0), out.Shape)
	case n.Op == "Pad":
		return f.padMask(n)
	case n.Op == "ScatterND" && overwritesAll(n):
		return f.maskExpression(n.Inputs[2])
	}
	return f.elementwiseMask(n)
}

func (f *fuser) elementwiseMask(n *graph.Node) *maskExpr {
	out := n.Outputs[0]
	formula := op.FormulaOf(n)
	isFunc := len(formula) > 0 && formula[0].Op == "" && n.Op != "Formula" && out.Type == tensor.Float32
	unusual := func(v *graph.Value) bool { return v != nil && !tensor.IsNumber(v.Type) && v.Type != tensor.Bool }
	if !isFunc && !slices.Contains(maskOps, n.Op) || unusual(out) || slices.ContainsFunc(n.Inputs, unusual) {
		return nil
	}
	if isFunc {
		e := f.maskExpression(n.Inputs[0])
		for _, t := range formula {
			e = f.maskTerm(op.MaskTerm{Func: t.Func, Type: out.Type}, e)
		}
		return e
	}
	args := make([]*maskExpr, len(n.Inputs))
	for i, v := range n.Inputs {
		args[i] = f.broadcastMask(v, len(out.Shape))
	}
	return f.maskTerm(op.MaskTerm{Op: n.Op, Attrs: n.Attrs, Type: out.Type}, args...)
}

// maskTerm applies a term to its arguments. If the result varies along at most one of the last two
// axes then it is small, so an ordinary node computes it once and it becomes an operand.
func (f *fuser) maskTerm(t op.MaskTerm, args ...*maskExpr) *maskExpr {
	e, rows, cols := &maskExpr{term: t, args: args, size: 1}, 1, 1
	var operands []*graph.Value
	for _, arg := range args {
		e.size += arg.size
		if x := arg.operand; x != nil {
			operands = append(operands, x)
			rows, cols = max(rows, x.Shape[len(x.Shape)-2]), max(cols, x.Shape[len(x.Shape)-1])
		}
	}
	switch {
	case len(operands) < len(args) || rows > 1 && cols > 1:
		return e
	case t.Op == "":
		return operandExpr(f.Add("Map", graph.Of("then", []op.Func{t.Func}), operands...))
	}
	return operandExpr(f.Add(t.Op, t.Attrs, operands...))
}

// mapOperands returns a copy of e in which each operand is replaced.
func (e *maskExpr) mapOperands(replace func(*graph.Value) *graph.Value) *maskExpr {
	return e.substitute(func(x *graph.Value) *maskExpr { return operandExpr(replace(x)) })
}

// substitute returns a copy of e with an expression in place of each operand.
func (e *maskExpr) substitute(replace func(*graph.Value) *maskExpr) *maskExpr {
	copies := map[*maskExpr]*maskExpr{}
	var visit func(e *maskExpr) *maskExpr
	visit = func(e *maskExpr) *maskExpr {
		if c := copies[e]; c != nil {
			return c
		}
		c := &maskExpr{term: e.term, size: e.size}
		if e.operand != nil {
			c = replace(e.operand)
		}
		for _, arg := range e.args {
			c.args = append(c.args, visit(arg))
		}
		copies[e] = c
		return c
	}
	return visit(e)
}

// flatten lists e's terms, each after its arguments, and its operands.
func (e *maskExpr) flatten() (formula op.MaskFormula, operands []*graph.Value) {
	var terms []*maskExpr
	var visit func(e *maskExpr)
	visit = func(e *maskExpr) {
		switch {
		case e.operand != nil && !slices.Contains(operands, e.operand):
			operands = append(operands, e.operand)
		case e.operand == nil && !slices.Contains(terms, e):
			for _, arg := range e.args {
				visit(arg)
			}
			terms = append(terms, e)
		}
	}
	visit(e)
	for _, t := range terms {
		term := t.term
		for _, arg := range t.args {
			index := slices.Index(operands, arg.operand)
			if index < 0 {
				index = len(operands) + slices.Index(terms, arg)
			}
			term.Args = append(term.Args, index)
		}
		formula = append(formula, term)
	}
	return formula, operands
}
