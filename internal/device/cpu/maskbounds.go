package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An interval contains some elements, with false as 0 and true as 1. Its ends are NaN if nothing is
// known of them, or if one may be NaN, so that no comparison with an end holds.
type interval struct{ low, high float64 }

var unbounded = interval{math.NaN(), math.NaN()}

// maxExactInteger is where a float64 stops holding every integer.
const maxExactInteger = 1 << 53

func (x interval) isPoint() bool { return x.low == x.high }

func (x interval) isFinite() bool { return x.low > math.Inf(-1) && x.high < math.Inf(1) }

func (x interval) isZero() bool { return x == interval{} }

func (x interval) excludesZero() bool { return x.low > 0 || x.high < 0 }

// truth returns the interval of a condition that is known to hold always, or never, or neither.
func truth(always, never bool) interval {
	switch {
	case always:
		return interval{1, 1}
	case never:
		return interval{}
	}
	return interval{0, 1}
}

func hull(a, b, c, d float64) interval { return interval{min(a, b, c, d), max(a, b, c, d)} }

// bounds returns an interval that contains the block's mask for keys [from, to).
func (b *maskBlock) bounds(from, to int) interval {
	all, scratch := tensor.As[float64](b.intervals.bytes(b.call, b.slot)), b.spans.bytes(b.call, b.slot)
	var x interval
	for i := range len(b.operands) + len(b.terms) {
		if i < len(b.operands) {
			x = b.operandBounds(i, from, to, scratch)
		} else {
			t := &b.terms[i-len(b.operands)]
			var args [3]interval
			for k, arg := range t.Args {
				args[k] = interval{all[2*arg], all[2*arg+1]}
			}
			x = b.termBounds(t, args, scratch).as(t.Type, scratch)
		}
		all[2*i], all[2*i+1] = x.low, x.high
	}
	return x
}

func (b *maskBlock) operandBounds(i, from, to int, scratch []byte) interval {
	o, data := &b.operands[i], b.operandAt(i, 0, from)
	rows, cols := b.rows, max((to-from)*o.colStep, 1)
	if o.rowStep == 0 {
		rows = 1
	}
	switch o.dtype {
	case tensor.Bool:
		x := extremes(data, rows, cols, o.rowStep)
		return truth(x.low > 0, x.high == 0)
	case tensor.Float32:
		return extremes(floats(data), rows, cols, o.rowStep)
	case tensor.Int64:
		return extremes(tensor.As[int64](data), rows, cols, o.rowStep).as(o.dtype, scratch)
	}
	all, size := interval{math.Inf(1), math.Inf(-1)}, o.dtype.Size()
	for r := range rows {
		tensor.Convert(tensor.Float64, scratch[:8*cols], o.dtype, data[r*o.rowStep*size:][:cols*size])
		x := extremes(tensor.As[float64](scratch), 1, cols, 0)
		all = hull(x.low, x.high, min(all.low, x.low), max(all.high, x.high))
	}
	return all.as(o.dtype, scratch)
}

func extremes[T tensor.Number](data []T, rows, cols, rowStep int) interval {
	low, high := data[0], data[0]
	for r := range rows {
		for _, x := range data[r*rowStep:][:cols] {
			if inside := x >= low && x <= high; !inside { // as NaN never is
				low, high = min(low, x), max(high, x)
			}
		}
	}
	return interval{float64(low), float64(high)}
}

// as rounds an interval as a result of type t is rounded. Integers that may have wrapped around are unbounded.
func (x interval) as(t tensor.DType, scratch []byte) interval {
	switch {
	case t == tensor.Float32:
		return interval{float64(float32(x.low)), float64(float32(x.high))}
	case t == tensor.Bool:
		return truth(x.excludesZero(), x.isZero())
	case tensor.IsHalf(t):
		ends := tensor.As[float64](scratch)
		ends[0], ends[1] = x.low, x.high
		tensor.Convert(t, scratch[16:20], tensor.Float64, scratch[:16])
		tensor.Convert(tensor.Float64, scratch[:16], t, scratch[16:20])
		return interval{ends[0], ends[1]}
	case t == tensor.Float64:
		return x
	case t != tensor.Int64:
		if low, high := tensor.Limits(t); x.low < low || x.high > high {
			return unbounded
		}
	}
	if x.low > -maxExactInteger && x.high < maxExactInteger {
		return interval{math.Trunc(x.low), math.Trunc(x.high)}
	}
	return unbounded
}

// termBounds returns an interval that contains a term's result before it is rounded.
func (b *maskBlock) termBounds(t *maskTerm, args [3]interval, scratch []byte) interval {
	x, y := args[0], args[1]
	switch t.Op {
	case "":
		return b.funcBounds(t, x, floats(scratch))
	case "Cast":
		return x
	case "Where":
		z := args[2]
		if x.excludesZero() {
			return y
		} else if x.isZero() {
			return z
		}
		return hull(y.low, y.high, z.low, z.high)
	case "Not":
		return truth(x.isZero(), x.excludesZero())
	case "Or", "Max":
		return interval{max(x.low, y.low), max(x.high, y.high)}
	case "And", "Min":
		return interval{min(x.low, y.low), min(x.high, y.high)}
	case "Equal":
		return truth(x.isPoint() && x == y, x.high < y.low || y.high < x.low)
	case "Xor":
		return truth(x.high < y.low || y.high < x.low, x.isPoint() && x == y)
	case "Less":
		return truth(x.high < y.low, x.low >= y.high)
	case "LessOrEqual":
		return truth(x.high <= y.low, x.low > y.high)
	case "Greater":
		return truth(x.low > y.high, x.high <= y.low)
	case "GreaterOrEqual":
		return truth(x.low >= y.high, x.high < y.low)
	}
	return arithmeticBounds(t.Op, x, y)
}

func arithmeticBounds(name string, x, y interval) interval {
	switch {
	case name == "Add":
		return hull(x.low+y.low, x.low+y.high, x.high+y.low, x.high+y.high)
	case name == "Sub":
		return hull(x.low-y.low, x.low-y.high, x.high-y.low, x.high-y.high)
	case name == "Mul" && (x.isFinite() && y.isFinite() || x.isPoint() && y.isPoint()): // zero times infinity is NaN
		return hull(x.low*y.low, x.low*y.high, x.high*y.low, x.high*y.high)
	case name == "Div" && y.excludesZero():
		return hull(x.low/y.low, x.low/y.high, x.high/y.low, x.high/y.high)
	case name == "Neg":
		return interval{-x.high, -x.low}
	case name == "Abs":
		return interval{max(x.low, -x.high, 0), max(-x.low, x.high)}
	case name == "Log" && x.low >= 0:
		return interval{log(x.low), log(x.high)}
	case name == "Floor":
		return interval{math.Floor(x.low), math.Floor(x.high)}
	}
	return unbounded
}

// funcBounds applies a monotonic function to the ends of an interval, with the kernel that rounds its elements.
func (b *maskBlock) funcBounds(t *maskTerm, x interval, ends []float32) interval {
	name := t.Func.Name
	if name == "Abs" {
		return arithmeticBounds(name, x, x)
	}
	monotonic := name == "Clamp" || (name == "Affine" || name == "Ramp") && !math.IsInf(float64(t.Func.Alpha), 0)
	if !x.isPoint() && (!monotonic || math.IsNaN(x.low)) {
		return unbounded
	}
	ends[0], ends[1] = float32(x.low), float32(x.high)
	b.isa.Map(&t.f, kernel.Matrix{Data: ends}, kernel.Matrix{Data: ends}, 1, 2)
	return interval{float64(min(ends[0], ends[1])), float64(max(ends[0], ends[1]))}
}
