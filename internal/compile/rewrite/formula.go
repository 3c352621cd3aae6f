package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

var formulaOps = []string{"Formula", "Map", "Add", "Sub", "Mul", "Div"}

// fuseFormula merges the element-wise nodes that no other pass has taken into a Formula, which makes one pass over memory.
func fuseFormula(_ *fuser, n *graph.Node) {
	for i := 0; i < len(n.Inputs) && slices.Contains(formulaOps, n.Op); i++ {
		v, uses := n.Inputs[i], 0
		for _, other := range n.Inputs {
			if other == v {
				uses++
			}
		}
		before := producer(v, formulaOps...)
		if before == nil || v.Readers != uses || !v.Shape.Equal(n.Outputs[0].Shape) {
			continue
		}
		if first, second := op.FormulaOf(before), op.FormulaOf(n); len(first)+len(second) <= maxTerms {
			var inputs []*graph.Value
			for _, input := range slices.Concat(before.Inputs, n.Inputs) {
				if input != v && !slices.Contains(inputs, input) {
					inputs = append(inputs, input)
				}
			}
			merged := appendTerms(appendTerms(nil, first, before.Inputs, inputs), second, n.Inputs, inputs)
			replaceOp(n, "Formula", graph.Of("formula", merged), inputs...)
			i = -1 // the inputs have changed, so start again
		}
	}
}

// appendTerms appends terms to a formula, and renumbers their operands. The terms were numbered for
// the inputs in from, and the formula is numbered for those in to. An input that is missing from
// the latter stands for the result of the formula so far.
func appendTerms(formula, terms op.Formula, from, to []*graph.Value) op.Formula {
	next := len(to) + len(formula)
	renumber := func(operand int) int {
		if operand >= len(from) {
			return next + operand - len(from)
		}
		if at := slices.Index(to, from[operand]); at >= 0 {
			return at
		}
		return next - 1
	}
	for _, t := range terms {
		t.A, t.B = renumber(t.A), renumber(t.B)
		formula = append(formula, t)
	}
	return formula
}
