package rewrite

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// maxTerms bounds a fused chain, whose intermediate results should stay in the first-level cache.
const maxTerms = 12

// mergeFuncs turns each run of functions of one value into a Map.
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
	become(n, "Map", graph.Of("then", merged), x)
}

// funcsOf returns a node as functions of one value, or a nil value.
func funcsOf(n *graph.Node) (*graph.Value, []op.Func) {
	switch n.Op {
	case "Map":
		return n.Inputs[0], op.Then(n)
	case "Add", "Sub", "Mul", "Div":
		x, c, ok := withScalar(n)
		if !ok || n.Op == "Div" && !dividesByProduct(x, c) {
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

// dividesByProduct reports whether x/c may become x*(1/c). That is exact for a power of
// two. Otherwise it could turn a whole quotient into one just below, which matters unless
// x is already the rounded result of a layer.
func dividesByProduct(x *graph.Value, c float64) bool {
	fraction, _ := math.Frexp(math.Abs(c))
	if before := producer(x, "Map"); before != nil && op.Then(before)[len(op.Then(before))-1].Name == "Gate" {
		return moderate(c)
	}
	return moderate(c) && (fraction == 0.5 || producer(x, "Conv", "ConvTranspose") != nil)
}

// moderate reports whether merging a factor with others is safe from overflow and underflow.
func moderate(c float64) bool { return math.Abs(c) > 1e-12 && math.Abs(c) < 1e12 }

// appendFunc adds a function to a list, merging it into the last where one can do both.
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
		// Adding a large number and taking it away again is a way to round.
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
