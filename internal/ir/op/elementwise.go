package op

import (
	"errors"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(unary(tensor.IsFloat, ""),
		"Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "HardSwish", "Log", "Log1p", "Reciprocal", "Round", "Sigmoid", "Sin", "Sqrt", "Tanh",
		"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
	define(unary(tensor.IsNumber, ""), "Abs", "Neg", "Relu", "Sign")
	define(unary(tensor.IsFloat, "alpha:f"), "LeakyRelu")
	define(unary(tensor.IsFloat, "alpha:f beta:f"), "HardSigmoid")
	define(unary(isBool, ""), "Not")
	define(Def{Attrs: "approximate:s", Region: eachElement, Infer: func(n *graph.Node) {
		choice(n, "approximate", "none", "tanh")
		setOutput(n, 0, commonType(tensor.IsFloat, n.Inputs[0]), n.Inputs[0].Shape)
	}}, "Gelu")
	define(Def{Region: eachElement, Expand: viaFloat32(tensor.IsTinyFloat), Infer: func(n *graph.Node) {
		commonType(tensor.IsFloat, n.Inputs[0])
		setOutput(n, 0, tensor.Bool, n.Inputs[0].Shape)
	}}, "IsNaN")
	define(Def{Attrs: "to:i! saturate:i round_mode:s", Moves: true, Infer: inferCast, Region: eachElement, Expand: skipCast}, "Cast")
	define(Def{In: Arity{2, 2}, Attrs: "saturate:i round_mode:s", Moves: true, Boxes: true, Expand: func(b Builder, n *graph.Node) []*graph.Value {
		return one(b.Add("Cast", n.Attrs.With("to", int(n.Inputs[1].Type)), n.Inputs[0]))
	}}, "CastLike")
	define(Def{
		In: Arity{1, 3}, Attrs: "min:f max:f", Moved: map[string]int{"min": 1, "max": 2},
		Expand: expandClip, Region: eachElement, Infer: likeInput,
	}, "Clip")

	define(binary(tensor.IsNumber, false, ""), "Add", "Sub", "Mul", "Div")
	define(binary(tensor.IsNumber, false, "fmod:i"), "Mod")
	define(binary(isBool, true, ""), "And", "Or", "Xor")
	define(binary(tensor.IsInteger, false, ""), "BitwiseAnd", "BitwiseOr", "BitwiseXor")
	shift := binary(tensor.IsInteger, false, "direction:s!")
	shift.Upgrade = func(n *graph.Node) { choice(n, "direction", "LEFT", "RIGHT") }
	define(shift, "BitShift")
	define(binary(func(t tensor.DType) bool { return tensor.IsNumber(t) || t == tensor.Bool }, true, ""), "Equal")
	define(binary(tensor.IsNumber, true, ""), "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
	power := binary(tensor.IsNumber, false, "")
	power.Expand = expandMixedPow
	define(power, "Pow")
	for name, pairwise := range map[string]string{"Max": "Max", "Min": "Min", "Sum": "Add"} {
		def := binary(tensor.IsNumber, false, "")
		def.In, def.Expand = Arity{1, many}, inPairs(pairwise)
		define(def, name)
	}
	define(Def{Internal: true, Moves: true, Expand: func(b Builder, n *graph.Node) []*graph.Value {
		return one(along(b, n.Inputs[1], Axis(n, 0), len(n.Inputs[0].Shape)))
	}}, "Align")
	define(Def{Attrs: "to:i!", Moves: true, Region: eachElement, Infer: func(n *graph.Node) {
		from, to := n.Inputs[0].Type, tensor.FromCode(int64(n.Attrs.Int("to", 0)))
		if tensor.Bits(from) != tensor.Bits(to) || tensor.Bits(to) < 8 || tensor.IsBoxed(to) {
			rejectf("the bits of %v cannot be read as %v", from, to)
		}
		setOutput(n, 0, to, n.Inputs[0].Shape)
	}}, "BitCast")
	define(Def{In: Arity{3, 3}, Moves: true, Region: eachElement, Infer: func(n *graph.Node) {
		commonType(isBool, n.Inputs[0])
		setOutput(n, 0, commonType(isPlain, n.Inputs[1:]...), broadcast(n.Inputs[0].Shape, n.Inputs[1].Shape, n.Inputs[2].Shape))
	}}, "Where")
}

func unary(class func(tensor.DType) bool, attrs string) Def {
	return Def{Attrs: attrs, Region: eachElement, Infer: func(n *graph.Node) { setOutput(n, 0, commonType(class, n.Inputs[0]), n.Inputs[0].Shape) }}
}

func binary(class func(tensor.DType) bool, tests bool, attrs string) Def {
	return Def{In: Arity{2, 2}, Attrs: attrs + " axis:i broadcast:i", Replace: alignOldBroadcast, Region: eachElement, Infer: func(n *graph.Node) {
		t := commonType(class, n.Inputs...)
		if tests {
			t = tensor.Bool
		}
		setOutput(n, 0, t, broadcast(n.Inputs[0].Shape, n.Inputs[1].Shape))
	}}
}

func inPairs(pairwise string) func(Builder, *graph.Node) []*graph.Value {
	return func(b Builder, n *graph.Node) []*graph.Value {
		if n.Op == pairwise && len(n.Inputs) == 2 {
			return nil
		}
		out := n.Inputs[0]
		for _, v := range n.Inputs[1:] {
			out = b.Add(pairwise, nil, out, v)
		}
		return one(out)
	}
}

// Before opset 7, the attribute "axis" said at which axis of the first input the second one starts.
func alignOldBroadcast(g *graph.Graph, n *graph.Node) {
	if n.Attrs.Flag("broadcast") && n.Attrs.Has("axis") && len(n.Inputs) == 2 {
		n.Inputs[1] = g.Add("Align", n.Attrs, n.Inputs[0], n.Inputs[1])
	}
	g.Nodes = append(g.Nodes, n)
}

// along appends axes of size 1 to v, so that it starts at the given axis when it is broadcast to the given rank.
func along(b Builder, v *graph.Value, axis, rank int) *graph.Value {
	if axis+len(v.Shape) > rank {
		rejectf("shape %v does not fit from axis %d of rank %d", v.Shape, axis, rank)
	}
	shape := slices.Repeat([]int{1}, rank)
	copy(shape[axis:], v.Shape)
	return Reshape(b, v, shape...)
}

func skipCast(b Builder, n *graph.Node) []*graph.Value {
	choice(n, "round_mode", "up", "down", "nearest")
	switch n.Attrs.Int("to", 0) {
	case int(n.Inputs[0].Type):
		return n.Inputs
	case int(tensor.String):
		return shapesThenResults(b, n, "ToString", n.Inputs...)
	}
	return nil
}

func inferCast(n *graph.Node) {
	from, to := n.Inputs[0].Type, tensor.FromCode(int64(n.Attrs.Int("to", 0)))
	if !tensor.Convertible(from) || !tensor.Convertible(to) {
		rejectf("converting %v to %v is not supported", from, to)
	}
	setOutput(n, 0, to, n.Inputs[0].Shape)
}

// expandClip keeps a float32 Clip that can be expressed as a Func, and decomposes any other.
func expandClip(b Builder, n *graph.Node) []*graph.Value {
	out := n.Inputs[0]
	commonType(tensor.IsNumber, out)
	needSingle(n.Input(1), "the lower bound")
	needSingle(n.Input(2), "the upper bound")
	if _, ok := FuncOf(n); ok && out.Type == tensor.Float32 {
		return nil
	}
	for i, limit := range []string{"Max", "Min"} {
		if bound := n.Input(i + 1); bound != nil {
			out = b.Add(limit, nil, out, Reshape(b, Cast(b, bound, out.Type)))
		}
	}
	return one(out)
}

// expandMixedPow converts the base and the exponent to one type.
func expandMixedPow(b Builder, n *graph.Node) []*graph.Value {
	x, y := n.Inputs[0], n.Inputs[1]
	switch {
	case x.Type == y.Type:
		return nil
	case tensor.IsInteger(x.Type) && tensor.IsFloat(y.Type):
		return one(Cast(b, b.Add("Pow", nil, Cast(b, x, tensor.Float64), Cast(b, y, tensor.Float64)), x.Type))
	}
	return one(b.Add("Pow", nil, x, Cast(b, y, x.Type)))
}

// ErrDivision is the error of Div and Mod.
var ErrDivision = errors.New("an integer is divided by zero")
