package rewrite

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// maxTerms bounds a fused chain, whose intermediate results should stay in the first-level cache.
const maxTerms = 12

// mergeFuncs turns a chain of element-wise functions of one value into a single Map.
func mergeFuncs(f *fuser, n *graph.Node) {
	x, funcs := funcsOf(n)
	if x == nil {
		return
	}
	var merged []op.Func
	if before := soleProducer(x, "Map"); before != nil && len(op.Then(before))+len(funcs) <= maxTerms {
		x, merged = before.Inputs[0], slices.Clone(op.Then(before))
	}
	for _, next := range funcs {
		merged = appendFunc(merged, next)
	}
	if len(merged) == 0 {
		f.alias(n, x)
		return
	}
	replaceOp(n, "Map", graph.Of("then", merged), x)
}

// funcsOf returns the one variable input of n and the functions that n applies to it. The value is nil if n has another form.
func funcsOf(n *graph.Node) (*graph.Value, []op.Func) {
	switch n.Op {
	case "Map":
		return n.Inputs[0], op.Then(n)
	case "Add", "Sub", "Mul", "Div":
		x, c, ok := withScalar(n)
		if !ok || n.Op == "Div" && !canUseReciprocal(x, c) {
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
// Otherwise a quotient that should be a whole number may come out just below it, which is
// acceptable only if x is the result of a layer, and so has rounding errors already.
func canUseReciprocal(x *graph.Value, c float64) bool {
	fraction, _ := math.Frexp(math.Abs(c))
	if before := producer(x, "Map"); before != nil && op.Then(before)[len(op.Then(before))-1].Name == "Gate" {
		return moderate(c)
	}
	return moderate(c) && (fraction == 0.5 || producer(x, "Conv", "ConvTranspose") != nil)
}

// moderate reports whether merging a factor with others is safe from overflow and underflow.
func moderate(c float64) bool { return math.Abs(c) > 1e-12 && math.Abs(c) < 1e12 }

// appendFunc appends f to a list, or merges it into the last function if one function can do the work of both.
func appendFunc(funcs []op.Func, f op.Func) []op.Func {
	if f.Name == "Affine" && f.Alpha == 1 && f.Beta == 0 {
		return funcs
	}
	if len(funcs) == 0 {
		return append(funcs, f)
	}
	last, rest := funcs[len(funcs)-1], funcs[:len(funcs)-1]
	scale, shift := float64(f.Alpha), float64(f.Beta)
	switch {
	case last.Name == "Affine" && f.Name == "Clamp":
		f.Name, f.Alpha, f.Beta = "Ramp", last.Alpha, last.Beta
		return append(rest, f)
	case f.Name != "Affine" || !moderate(scale) || !moderate(float64(last.Alpha)):
	case last.Name == "Affine":
		// Models round a value by adding a large number and subtracting it again, so shifts that nearly cancel are not merged.
		if earlier := scale * float64(last.Beta); math.Abs(earlier+shift) >= math.Abs(earlier)/16 {
			return appendFunc(rest, op.Affine(scale*float64(last.Alpha), earlier+shift))
		}
	case last.Name == "Gate" && last.Low <= last.High:
		low, high := f.Alpha*last.Low, f.Alpha*last.High
		return append(rest, op.Func{
			Name: "Gate", Alpha: f.Alpha * last.Alpha, Beta: f.Alpha * last.Beta,
			Low: min(low, high), High: max(low, high), Shift: f.Alpha*last.Shift + f.Beta,
		})
	}
	return append(funcs, f)
}
