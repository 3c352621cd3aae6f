package cpu

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindElementwise,
		"Map", "Formula", "Abs", "Add", "And", "Cast", "Clip", "Div", "Equal", "Erf", "Exp", "Expm1",
		"Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "IsNaN", "LeakyRelu", "Less", "LessOrEqual",
		"Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Relu", "Sigmoid",
		"Sqrt", "Sub", "Tanh", "Where", "Xor",
		"Sign", "Flip", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift")
	register(bindElementwise, slices.Collect(maps.Keys(scalarFuncs))...)
}

// A loop computes a row of an element-wise operator that has no vector kernel.
type loop func(dst []byte, in [3]strided) error

type strided struct {
	data []byte
	step int
}

func bindElementwise(b *binder) {
	n := b.Node
	steps := op.FormulaOf(n)
	if (n.Op == "Max" || n.Op == "Min") && len(n.Inputs) == 2 {
		steps = op.Formula{{Op: n.Op, B: 1}}
	}
	if steps != nil && n.Inputs[0].Type == tensor.Float32 {
		bindFormula(b, steps)
		return
	}
	row, to, inputs := b.elementLoop(), n.Outputs[0].Type, len(b.In)
	order := b.ElementOrder(inputs)
	b.output(order)
	g, sizes := b.elementGrid(order, inputs).tileBy(tileElements), [4]int{to.Size()}
	for i, v := range n.Inputs {
		sizes[1+i] = v.Type.Size()
	}
	b.tiles(g, b.width(4*g.len()), func(c *target.Call, t tile, _ int) {
		for range t.rows {
			var in [3]strided
			for i := range inputs {
				in[i] = strided{c.In[i][t.offset(1+i)*sizes[1+i]:], g.colStep[1+i]}
			}
			if err := row(c.Out[0][t.offset(0)*sizes[0]:][:t.cols*sizes[0]], in); err != nil {
				fail(c, err)
			}
			t.row++
		}
	})
}

// elementLoop returns the loop of an element-wise node.
func (b *binder) elementLoop() (row loop) {
	n := b.Node
	from, to, inputs := n.Inputs[0].Type, n.Outputs[0].Type, len(n.Inputs)
	switch {
	case n.Op == "Where":
		row = bySize[to.Size()].where()
	case n.Op == "Cast":
		row = b.cast(from, to)
	case n.Op == "Flip":
		row = each(func(x uint8) uint8 { return x ^ 0x80 })
	case n.Attrs.Text("direction", "") == "RIGHT" && signedShifts[from] != nil:
		row = signedShifts[from]
	case strings.HasPrefix(n.Op, "Bit"):
		row = bitwise[from.Size()](n.Op + n.Attrs.Text("direction", ""))
	case from == tensor.Bool:
		row = logic(n.Op)
	case inputs == 2:
		row = numerics[from].binary(n.Op, n.Attrs.Flag("fmod"))
	default:
		row = numerics[from].unary(n.Op, scalarFunc(b))
	}
	return row
}

var scalarFuncs = map[string]func(float64) float64{
	"Ceil": math.Ceil, "Cos": math.Cos, "Floor": math.Floor, "Log": log, "Log1p": math.Log1p, "Round": math.RoundToEven, "Sin": math.Sin,
	"Acos": acos, "Acosh": math.Acosh, "Asin": asin, "Asinh": math.Asinh, "Atan": math.Atan, "Atanh": math.Atanh,
	"Cosh": cosh, "Sinh": sinh, "Tan": math.Tan,
	"Reciprocal": func(x float64) float64 { return 1 / x },
}

func scalarFunc(b *binder) func(float64) float64 {
	if f, ok := op.FuncOf(b.Node); ok {
		exact := kernelFunc(f)
		return exact.Exact
	}
	return scalarFuncs[b.Node.Op]
}

func each[D, S any](f func(S) D) loop {
	return func(dst []byte, in [3]strided) error {
		out, x := tensor.As[D](dst), tensor.As[S](in[0].data)
		for i := range out {
			out[i] = f(x[i*in[0].step])
		}
		return nil
	}
}

func pairs[D, S any](f func(a, b S) D) loop {
	return func(dst []byte, in [3]strided) error {
		out, a, b := tensor.As[D](dst), tensor.As[S](in[0].data), tensor.As[S](in[1].data)
		for i := range out {
			out[i] = f(a[i*in[0].step], b[i*in[1].step])
		}
		return nil
	}
}

// logic reads bytes, since a file may hold a bool that is neither 0 nor 1.
func logic(name string) loop {
	switch name {
	case "Not":
		return each(func(x uint8) bool { return x == 0 })
	case "And":
		return pairs(func(a, b uint8) bool { return a != 0 && b != 0 })
	case "Or":
		return pairs(func(a, b uint8) bool { return a != 0 || b != 0 })
	}
	same := name == "Equal"
	return pairs(func(a, b uint8) bool { return (a == 0) == (b == 0) == same })
}

var bitwise = [...]func(name string) loop{1: bitwiseLoop[uint8], 2: bitwiseLoop[uint16], 4: bitwiseLoop[uint32], 8: bitwiseLoop[uint64]}

func bitwiseLoop[T tensor.Integer](name string) loop {
	return pairs(map[string]func(a, b T) T{
		"BitwiseAnd": func(a, b T) T { return a & b }, "BitwiseOr": func(a, b T) T { return a | b }, "BitwiseXor": func(a, b T) T { return a ^ b },
		"BitShiftLEFT": func(a, b T) T { return a << b }, "BitShiftRIGHT": func(a, b T) T { return a >> b },
	}[name])
}

// signedShifts shift right and extend the sign. A negative count acts like a huge one.
var signedShifts = map[tensor.DType]loop{
	tensor.Int8: pairs(shiftRight[int8]), tensor.Int16: pairs(shiftRight[int16]),
	tensor.Int32: pairs(shiftRight[int32]), tensor.Int64: pairs(shiftRight[int64]),
}

func shiftRight[T tensor.Integer](a, b T) T { return a >> uint64(b) }
