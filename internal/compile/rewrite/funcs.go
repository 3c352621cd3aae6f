package rewrite

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// maxTerms bounds a fused chain, whose intermediate results should stay in the first-level cache.
const maxTerms = 12

// mergeFuncs turns a chain of element-wise functions of one value into a single Map.
func mergeFuncs(f *fuser, n *graph.Node) {
	sensitive := f.sensitive[n.Outputs[0]]
	x, funcs := funcsOf(n, sensitive)
	if x == nil {
		return
	}
	var merged []op.Func
	if before := soleProducer(x, "Map"); before != nil && len(op.Then(before))+len(funcs) <= maxTerms {
		x, merged = before.Inputs[0], slices.Clone(op.Then(before))
	}
	for _, next := range funcs {
		merged = appendFunc(merged, next, sensitive)
	}
	if len(merged) == 0 {
		f.alias(n, x)
		return
	}
	replaceOp(n, "Map", graph.Of("then", merged), x)
}

// funcsOf returns the one variable input of n and the functions that n applies to it. The value is nil if n has another form.
func funcsOf(n *graph.Node, sensitive bool) (*graph.Value, []op.Func) {
	switch n.Op {
	case "Map":
		return n.Inputs[0], op.Then(n)
	case "Add", "Sub", "Mul", "Div":
		x, c, ok := withScalar(n)
		if !ok || n.Op == "Div" && !canUseReciprocal(x, c, sensitive) {
			return nil, nil
		}
		line := map[string][2]float64{"Add": {1, c}, "Sub": {1, -c}, "Mul": {c, 0}, "Div": {1 / c, 0}}[n.Op]
		return x, []op.Func{op.Affine(line[0], line[1])}
	}
	if f, ok := op.FuncOf(n); ok {
		return n.Inputs[0], []op.Func{f}
	}
	return nil, nil
}

// canUseReciprocal reports whether x/c may become x*(1/c). That is exact if c is a power of two.
// Otherwise a quotient that should be a whole number may come out just below it, which is acceptable only
// if the quotient is not sensitive, and x is the result of a layer, and so has rounding errors already.
func canUseReciprocal(x *graph.Value, c float64, sensitive bool) bool {
	before := producer(x, "Map")
	gated := before != nil && op.Then(before)[len(op.Then(before))-1].Name == "Gate"
	return moderate(c) && (isPowerOfTwo(c) || !sensitive && (gated || producer(x, "Conv", "ConvTranspose") != nil))
}

// appendFunc appends f to a list, or merges it into the last function if one function can do the work of both.
// If the result is sensitive, it merges only where that changes no bits.
func appendFunc(funcs []op.Func, f op.Func, sensitive bool) []op.Func {
	if f.Name == "Affine" && f.Alpha == 1 && f.Beta == 0 {
		return funcs
	}
	if len(funcs) == 0 {
		return append(funcs, f)
	}
	last, rest := funcs[len(funcs)-1], funcs[:len(funcs)-1]
	switch {
	case last.Name == "Affine" && f.Name == "Clamp":
		f.Name, f.Alpha, f.Beta = "Ramp", last.Alpha, last.Beta
		return append(rest, f)
	case last.Name == "Affine" && f.Name == "Affine":
		merged, exact := mergeAffines(last, f)
		// A GELU is recognised before its final factor of a half, and so comes with a factor of 2.
		if exact || len(rest) > 0 && strings.HasPrefix(rest[len(rest)-1].Name, "Gelu") && merged == op.Affine(1, 0) && last == op.Affine(2, 0) {
			return appendFunc(rest, merged, sensitive)
		}
	case last.Name == "Gate" && f.Name == "Affine" && !sensitive && canScaleGate(last, f):
		low, high := f.Alpha*last.Low, f.Alpha*last.High
		return append(rest, op.Func{
			Name: "Gate", Alpha: f.Alpha * last.Alpha, Beta: f.Alpha * last.Beta,
			Low: min(low, high), High: max(low, high), Shift: f.Beta,
		})
	}
	return append(funcs, f)
}

// canScaleGate reports whether a Gate can take in the Affine after it. One with a shift cannot, since
// multiplying out (y + shift)*scale would lose the digits of a result that nearly cancels.
func canScaleGate(gate, affine op.Func) bool {
	return gate.Low <= gate.High && gate.Shift == 0 && moderateShift(float64(affine.Beta)) &&
		moderate(float64(affine.Alpha)) && moderate(float64(affine.Alpha)*float64(gate.Alpha))
}
