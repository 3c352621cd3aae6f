package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

type value = *graph.Value

// A decomposer builds a rare operator out of common ones, so that devices need no kernel for it.
type decomposer struct{ Builder }

// decomposed returns the table entry of an operator that has one output and is always decomposed.
func decomposed(in Arity, attrs string, decompose func(s decomposer, n *graph.Node) value, valueInputs ...int) Def {
	return decomposedMany(in, Arity{}, attrs, func(s decomposer, n *graph.Node) []value { return one(decompose(s, n)) }, valueInputs...)
}

func decomposedMany(in, out Arity, attrs string, decompose func(s decomposer, n *graph.Node) []value, valueInputs ...int) Def {
	return Def{In: in, Out: out, Attrs: attrs, ValueInputs: valueInputs, Expand: func(b Builder, n *graph.Node) []value { return decompose(decomposer{b}, n) }}
}

// moving marks an operator as one that handles its elements in their own type. See Def.Moves.
func moving(def Def) Def {
	def.Moves = true
	return def
}

// do adds a node and returns its result. Besides values, an operand may be the attributes, a list of sizes,
// nil for an input that is left out, or a Go number. A number becomes a constant of the same type as the last
// value that is not Bool.
func (s decomposer) do(name string, operands ...any) value {
	t, attrs, inputs := tensor.Float32, graph.Attrs(nil), make([]value, 0, len(operands))
	for _, operand := range operands {
		if v, _ := operand.(value); v != nil && v.Known() && v.Type != tensor.Bool {
			t = v.Type
		}
	}
	for _, operand := range operands {
		switch v := operand.(type) {
		case graph.Attrs:
			attrs = v
		case int:
			inputs = append(inputs, graph.Const("", tensor.Scalar(int64(v)).To(t)))
		case float64:
			inputs = append(inputs, Number(t, v))
		case []int:
			inputs = append(inputs, Ints(v...))
		default:
			input, _ := v.(value)
			inputs = append(inputs, input)
		}
	}
	return s.Add(name, attrs, inputs...)
}

// count returns the vector 0, 1, … n-1.
func (s decomposer) count(t tensor.DType, n int) value {
	return s.do("Range", Number(t, 0), Number(t, float64(n)), Number(t, 1))
}

func (s decomposer) transpose(x value, order ...int) value {
	return s.do("Transpose", graph.Of("perm", order), x)
}

// moveAxis puts one axis in another place, and keeps the order of the rest.
func (s decomposer) moveAxis(x value, from, to int) value {
	rank := len(x.Shape)
	from = axisIn(from, rank)
	return s.transpose(x, slices.Insert(slices.Delete(tensor.Axes(rank), from, from+1), axisIn(to, rank), from)...)
}

func (s decomposer) concat(axis int, parts ...value) value {
	return s.Add("Concat", graph.Of("axis", axis), parts...)
}

// plus returns x + y. If one of them is nil, it returns the other.
func (s decomposer) plus(x, y value) value {
	if x == nil || y == nil {
		return cmp.Or(x, y)
	}
	return s.do("Add", x, y)
}

// Floats converts a value, which may be nil, to float32. A weight becomes a second weight that takes memory
// too, so use this only for small ones.
func Floats(b Builder, v *graph.Value) *graph.Value {
	if v == nil || v.Type == tensor.Float32 {
		return v
	}
	commonType(tensor.Convertible, v)
	if v.Weight == nil || v.Const != nil {
		return Cast(b, v, tensor.Float32)
	}
	return derived(v, tensor.Float32, func(w *weight.Weight) *weight.Weight { return w.Cast(tensor.Float32) })
}

// derived returns the constant that derive makes from v. All plans that ask with the same key get the same weight.
func derived(v value, key any, derive func(*weight.Weight) *weight.Weight) value {
	if v.Weight == nil {
		d, _ := derive(weight.FromDense(v.Name, v.Const)).Dense() // reading from memory cannot fail
		return graph.Const(v.Name, d)
	}
	made, err := graph.FromWeight(v.Weight.Derived(key, func() *weight.Weight { return derive(v.Weight) }))
	if err != nil {
		Reject(err)
	}
	return made
}

// viaFloat32 returns an expansion for the types that class accepts, for which there is no kernel. It converts
// the inputs to float32, and the results back.
func viaFloat32(class func(tensor.DType) bool) func(Builder, *graph.Node) []value {
	return func(b Builder, n *graph.Node) []value {
		t, inputs := n.Inputs[0].Type, slices.Clone(n.Inputs)
		if !class(t) {
			return nil
		}
		for i, v := range inputs {
			if v != nil && v.Type == t && (i == 0 || !slices.Contains(table[n.Op].ValueInputs, i)) {
				inputs[i] = Cast(b, v, tensor.Float32)
			}
		}
		results := slices.Clone(b.AddMany(n.Op, n.Attrs, len(n.Outputs), inputs...))
		for i, v := range results {
			if v.Type == tensor.Float32 && t == tensor.Bool {
				results[i] = b.Add("Greater", nil, v, Number(v.Type, 0)) // the maximum of no elements is false
			} else if v.Type == tensor.Float32 {
				results[i] = Cast(b, v, t)
			}
		}
		return results
	}
}

func isDouble(t tensor.DType) bool { return t == tensor.Float64 }
func isByte(t tensor.DType) bool   { return t == tensor.Uint8 || t == tensor.Int8 }

// number returns a float attribute.
func number(n *graph.Node, name string, fallback float32) float64 {
	return float64(n.Attrs.Float(name, fallback))
}

// size returns an integer attribute that must be from 1 to 2^31.
func size(n *graph.Node, name string, fallback int) int {
	return positive(n.Attrs.Int(name, fallback), name)
}

func positive(x int, what string) int {
	if x < 1 || x > math.MaxInt32 {
		rejectf("its %s cannot be %d", what, x)
	}
	return x
}

// single returns the only element of an input that is listed in ValueInputs, or the fallback if it is left out.
func single(v value, what string, fallback int) int {
	if v == nil {
		return fallback
	}
	needSingle(v, what)
	commonType(tensor.IsNumber, v)
	return int(tensor.Values[int64](v.Const)[0])
}

// typeOf returns the numeric type that an attribute names.
func typeOf(n *graph.Node, name string, fallback tensor.DType) tensor.DType {
	t := tensor.FromCode(int64(cmp.Or(n.Attrs.Int(name, 0), int(fallback))))
	if !tensor.Convertible(t) {
		rejectf("its %s cannot be %v", name, t)
	}
	return t
}

// shaped checks that a value is present and that its rank is in range, and returns its shape.
func shaped(v value, what string, minRank, maxRank int) tensor.Shape {
	if v == nil {
		rejectf("%s is missing", what)
	}
	needRank(v, what, minRank, maxRank)
	return v.Shape
}
