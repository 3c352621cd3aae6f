package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A numeric holds the scalar loops for one element type.
type numeric interface {
	unary(name string, f func(float64) float64) loop
	binary(name string, truncated bool) loop
	reduce(name string) func(dst []byte, src strided, n int)
	best(buffer []candidate, src strided, n, k int, order ranking)
	bestIndex(src strided, n int, order ranking) int
	dot(dst []byte, a, b strided, n int)
	count(dst, start, delta []byte, first int)
	cumulative(dst, src []byte, first, step, n, lines int, product, exclusive bool)
	cumulativeLine(dst, src []byte, first, step, n int, product, exclusive bool)
	compare(a, b []byte) int
}

var numerics = map[tensor.DType]numeric{
	tensor.Float32: typed[float32]{}, tensor.Float64: typed[float64]{},
	tensor.Int8: typed[int8]{}, tensor.Int16: typed[int16]{}, tensor.Int32: typed[int32]{}, tensor.Int64: typed[int64]{},
	tensor.Uint8: typed[uint8]{}, tensor.Uint16: typed[uint16]{}, tensor.Uint32: typed[uint32]{}, tensor.Uint64: typed[uint64]{},
}

type typed[T tensor.Number] struct{}

func (typed[T]) isFloat() bool { return tensor.IsFloat(tensor.TypeOf[T]()) }

func (typed[T]) unary(name string, f func(float64) float64) loop {
	switch name {
	case "Abs":
		return each(func(x T) T {
			if x <= 0 {
				return 0 - x
			}
			return x
		})
	case "Neg":
		return each(func(x T) T { return -x })
	case "Relu":
		return each(func(x T) T { return max(x, 0) })
	case "Sign":
		return each(func(x T) T {
			if x > 0 || x < 0 {
				return T(math.Copysign(1, float64(x)))
			}
			return x
		})
	case "IsNaN":
		return each(func(x T) bool { return math.IsNaN(float64(x)) })
	}
	return each(func(x T) T { return T(f(float64(x))) })
}

func (k typed[T]) binary(name string, truncated bool) loop {
	switch name {
	case "Add":
		return pairs(func(a, b T) T { return a + b })
	case "Sub":
		return pairs(func(a, b T) T { return a - b })
	case "Mul":
		return pairs(func(a, b T) T { return a * b })
	case "Div":
		return k.dividing(func(a, b T) T { return a / b })
	case "Mod":
		return k.dividing(k.remainder(truncated))
	case "Pow":
		return pairs(k.power())
	case "Max":
		return pairs(func(a, b T) T { return max(a, b) })
	case "Min":
		return pairs(func(a, b T) T { return min(a, b) })
	case "Equal":
		return pairs(func(a, b T) bool { return a == b })
	case "Greater":
		return pairs(func(a, b T) bool { return a > b })
	case "GreaterOrEqual":
		return pairs(func(a, b T) bool { return a >= b })
	case "Less":
		return pairs(func(a, b T) bool { return a < b })
	}
	return pairs(func(a, b T) bool { return a <= b })
}

func (k typed[T]) dividing(f func(a, b T) T) loop {
	divide := pairs(f)
	if k.isFloat() {
		return divide
	}
	return func(dst []byte, in [3]strided) error {
		divisors := tensor.As[T](in[1].data)
		for i := range tensor.As[T](dst) {
			if divisors[i*in[1].step] == 0 {
				return op.ErrDivision
			}
		}
		return divide(dst, in)
	}
}

// remainder has the sign of the dividend if truncated, and else of the divisor.
func (k typed[T]) remainder(truncated bool) func(a, b T) T {
	float := k.isFloat()
	return func(a, b T) (r T) {
		if float {
			r = T(math.Mod(float64(a), float64(b)))
		} else {
			r = a - a/b*b
		}
		if !truncated && r != 0 && r < 0 != (b < 0) {
			r += b
		}
		if float && !truncated && r == 0 {
			r = T(math.Copysign(0, float64(b)))
		}
		return r
	}
}

func (k typed[T]) power() func(a, b T) T {
	float := k.isFloat()
	return func(a, b T) T {
		if float || b < 0 {
			return T(math.Pow(float64(a), float64(b)))
		}
		result := T(1)
		for bits := uint64(b); bits > 0; bits, a = bits>>1, a*a {
			if bits&1 != 0 {
				result *= a
			}
		}
		return result
	}
}

func (typed[T]) count(dst, start, delta []byte, first int) {
	out, from, by := tensor.As[T](dst), firstOf[T](start), firstOf[T](delta)
	for i := range out {
		out[i] = from + T(first+i)*by
	}
}

func init() {
	register(func(b *binder) {
		k, first := numerics[b.Node.Outputs[0].Type], b.Node.Attrs.Int("first", 0) // a tile starts further on
		b.serial(func(c *target.Call) { k.count(c.Out[0], c.In[0], c.In[2], first) })
	}, "Range")
}
