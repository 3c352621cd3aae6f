package op

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The inputs of BlockAttention and AttentionGrad that describe the mask. A node has either the mask itself, or
// a MaskFormula and that formula's operands, which are its inputs from MaskOperands on.
const (
	MaskInput    = 3
	MaskOperands = 5
)

// MaskFormula computes attention's mask element by element, from operands that broadcast to the scores.
// A kernel evaluates it for one block of scores at a time. The last term gives the mask, as float32.
type MaskFormula []MaskTerm

// Scores is the Op of a term that has no arguments, and gives the products of queries and keys. If a formula has
// such a term, its result replaces the scores, where otherwise it is added to them.
const Scores = "Scores"

// MaskTerm is one step of a MaskFormula.
type MaskTerm struct {
	// Op is an element-wise operator. If it is empty, the term applies Func to a float32.
	Op    string
	Attrs graph.Attrs
	Func  Func
	Type  tensor.DType
	// Args are indices into the formula's operands followed by the earlier terms.
	Args []int
}

// MaskFormulaOf returns the formula of a node's mask, or nil.
func MaskFormulaOf(n *graph.Node) MaskFormula { return graph.Get[MaskFormula](n.Attrs, "mask", nil) }

func (m MaskFormula) String() string {
	terms := make([]string, len(m))
	for i, t := range m {
		terms[i] = fmt.Sprint(t.Op, t.Func.Name, t.Args)
	}
	return "{" + strings.Join(terms, " ") + "}"
}
