package gpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

var cTypes = map[tensor.DType]string{
	tensor.Float32: "float", tensor.Float64: "double", tensor.Bool: "unsigned char",
	tensor.Int8: "signed char", tensor.Int16: "short", tensor.Int32: "int", tensor.Int64: "i64",
	tensor.Uint8: "unsigned char", tensor.Uint16: "unsigned short", tensor.Uint32: "unsigned", tensor.Uint64: "u64",
}

// Each operator as a C expression of its inputs x0, x1 and x2. The first map serves every type, and
// the second only float32.
var (
	expressions = map[string]string{
		"Add": "x0 + x1", "Sub": "x0 - x1", "Mul": "x0 * x1", "Neg": "-x0", "Max": "larger(x0, x1)", "Min": "smaller(x0, x1)",
		"Equal": "x0 == x1", "Greater": "x0 > x1", "GreaterOrEqual": "x0 >= x1", "Less": "x0 < x1", "LessOrEqual": "x0 <= x1",
		"Not": "!x0", "And": "x0 && x1", "Or": "x0 || x1", "Xor": "x0 != x1", "Where": "x0 ? x1 : x2", "IsNaN": "x0 != x0",
		"Sign": "x0 > 0 ? 1 : x0 < 0 ? -1 : x0",
	}
	floatExpressions = map[string]string{
		"Log": "logf(x0)", "Log1p": "log1pf(x0)", "Sin": "sinf(x0)", "Cos": "cosf(x0)", "Pow": "powf(x0, x1)", "Reciprocal": "1 / x0",
		"Floor": "floorf(x0)", "Ceil": "ceilf(x0)", "Round": "rintf(x0)",
	}
)

func init() {
	for name := range expressions {
		register(bindElementwise, name)
	}
	for name := range floatExpressions {
		register(bindElementwise, name)
	}
	register(bindElementwise, "Map", "Formula", "Abs", "Cast", "Clip", "Div", "Erf", "Exp", "Expm1", "Gelu", "HardSigmoid", "HardSwish",
		"LeakyRelu", "Mod", "Relu", "Sigmoid", "Sqrt", "Tanh")
	register(bindRange, "Range")
	register(float32Only(bindDrop), "Drop")
	register(bindFinite, "Finite")
}

// A typed view is an operand of an element-wise kernel.
type typed struct {
	view
	of tensor.DType
}

// A mapping computes each element from those of its inputs.
type mapping struct {
	// Steps are statements, which may define x3 and so on, before the expression of the result.
	steps, result string
	funcs         []op.Func
	constants     [4]int
}

// apply adds the call of a function to an expression.
func (m *mapping) apply(f op.Func, to string) string {
	m.funcs = append(m.funcs, f)
	return fmt.Sprintf("p.f[%d].%s(%s)", len(m.funcs)-1, f.Name, to)
}

// then wraps an expression in the functions that were fused into a layer. It appends one unused
// function, because C does not allow an empty array.
func (m *mapping) then(funcs []op.Func, to string) string {
	for _, f := range funcs {
		to = m.apply(f, to)
	}
	m.funcs = append(m.funcs, op.Func{})
	return to
}

// each adds an element-wise kernel, which visits the result in memory order.
func (b *binder) each(m mapping, out typed, inputs ...typed) {
	var steps strings.Builder
	refs, layouts := []ref{out.ref}, []tensor.Layout{out.Layout}
	for i, in := range inputs {
		refs, layouts = append(refs, in.ref), append(layouts, in.Broadcast(out.Shape))
		cType := cTypes[in.of]
		b.declined = b.declined || cType == ""
		if in.of == tensor.Bool { // a file may hold one that is neither 0 nor 1
			cType = "bool"
		}
		fmt.Fprintf(&steps, "%s x%d = o.get<%s>(%d)[at[%[4]d]]; ", cType, i, cTypes[in.of], 1+i)
	}
	fmt.Fprintf(&steps, "%s RESULT y = %s;", m.steps, m.result)
	m.then(nil, "")
	w := indexerOf(out.Order(), layouts...)
	b.declined = b.declined || cTypes[out.of] == ""
	f := kernelOf("map", "RANK", len(w.sizes), "OPERANDS", len(refs), "FUNCS", len(m.funcs), "RESULT", cTypes[out.of], "STEPS", steps.String())
	b.launch(f, out.Shape.Len(), refs, out.Shape.Len(), w, m.constants[:], m.funcs)
}

func (b *binder) typedInput(i int) typed { return typed{b.input(i), b.Node.Inputs[i].Type} }

func (b *binder) result(order []int) typed { return typed{b.output(0, order), b.Node.Outputs[0].Type} }

func (m *mapping) formula(terms op.Formula, inputs int) {
	for i, t := range terms {
		value := fmt.Sprint("x", t.A)
		if t.Op == "" {
			value = m.apply(t.Func, value)
		} else {
			value = fmt.Sprint(value, map[string]string{"Add": "+", "Sub": "-", "Mul": "*", "Div": "/"}[t.Op], "x", t.B)
		}
		m.result = fmt.Sprint("x", inputs+i)
		m.steps += fmt.Sprintf("float %s = %s; ", m.result, value)
	}
}

func bindElementwise(b *binder) bool {
	n, inputs := b.Node, len(b.In)
	from, to, m := n.Inputs[0].Type, n.Outputs[0].Type, mapping{result: expressions[n.Op]}
	switch terms := op.FormulaOf(n); {
	case terms != nil && from == tensor.Float32:
		if len(terms) == 1 && terms[0].Op == "" { // any further inputs are the Func's parameters
			inputs = 1
		}
		m.formula(terms, inputs)
	case n.Op == "Cast" && to == tensor.Bool:
		m.result = "x0 != 0"
	case n.Op == "Cast" && tensor.IsFloat(from) && !tensor.IsFloat(to) && to != tensor.Uint64:
		m.result = "(i64)x0"
	case n.Op == "Cast":
		m.result = "x0"
	case (n.Op == "Div" || n.Op == "Mod") && tensor.IsInteger(from):
		m.result = "quotient(o, x0, x1)"
		if n.Op == "Mod" {
			m.result = fmt.Sprintf("modulo(o, x0, x1, %v)", n.Attrs.Flag("fmod"))
		}
		b.mayFail(func(int64) error { return op.ErrDivision })
	case from == tensor.Float32:
		m.result = cmp.Or(m.result, floatExpressions[n.Op])
	}
	if m.result == "" {
		return false
	}
	b.markUnread(inputs)
	operands := make([]typed, inputs)
	for i := range operands {
		operands[i], b.In[i].Overwrite = b.typedInput(i), true
	}
	b.each(m, b.result(b.ElementOrder(inputs)), operands...)
	return true
}

func bindRange(b *binder) bool {
	b.In[1].Unread = true
	b.each(mapping{result: "x0 + (RESULT)i * x1"}, b.result([]int{0}), b.typedInput(0), b.typedInput(2))
	return true
}

// single returns an input of one element as a scalar.
func (b *binder) single(i int) typed {
	return typed{view{b.in(i), tensor.RowMajor(nil)}, b.Node.Inputs[i].Type}
}

func bindDrop(b *binder) bool {
	ratio, salt := b.Node.Attrs.Float("ratio", 0), b.Node.Attrs.Int("seed", 0)
	b.In[0].Overwrite = true
	constants := [4]int{salt, salt >> 32, int(math.Ldexp(float64(ratio), 32)), int(math.Float32bits(1 / (1 - ratio)))}
	b.each(mapping{result: "dropped(p, x0, x1, i)", constants: constants}, b.result(tensor.Axes(len(b.Out[0].Shape))), b.typedInput(0), b.single(1))
	return true
}

func bindFinite(b *binder) bool {
	b.mayFail(func(bits int64) error { return op.NotFinite(math.Float32frombits(uint32(bits))) })
	b.each(mapping{result: "checked(o, x0)"}, b.result(nil), b.single(0))
	return true
}

// finish adds a layer's bias along an axis of its result, and applies its functions.
func (b *binder) finish(out view, axis int) {
	m, sum, operands := mapping{}, "x0", []typed{{out, tensor.Float32}}
	if b.has(op.BiasInput) {
		along := tensor.Layout{Shape: out.Shape, Strides: slices.Repeat([]int{0}, len(out.Shape))}
		along.Strides[axis] = 1
		sum, operands = "x0 + x1", append(operands, typed{view{b.dense(op.BiasInput).ref, along}, tensor.Float32})
	}
	m.result = m.then(op.Then(b.Node), sum)
	if m.result != "x0" {
		b.each(m, operands[0], operands...)
	}
}
