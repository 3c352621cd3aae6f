package tensor

import (
	"cmp"
	"math"
	"slices"
	"sync"
)

// Extend widens an element of under 8 bits, given in the low bits of a byte, to the whole byte that holds it
// in memory. Signed types are sign-extended.
func Extend(t DType, bits byte) byte {
	spare := 8 - Bits(t)
	if t == Int4 || t == Int2 {
		return byte(int8(bits<<spare) >> spare)
	}
	return bits << spare >> spare
}

// A tinyFormat describes a floating-point type of 8 bits or fewer by the value of each code (bit pattern). The
// codes from 0 to largest are finite and in increasing order.
type tinyFormat struct {
	values                       [256]float32
	sign, largest, infinity, nan byte
}

var tinyFloats = sync.OnceValue(func() (all *[Float8E8M0 + 1]tinyFormat) {
	all = new([Float8E8M0 + 1]tinyFormat)
	for t, f := range map[DType]struct {
		mantissa, bias               int
		sign, largest, infinity, nan byte
	}{
		Float8E4M3FN: {3, 7, 0x80, 0x7e, 0x7f, 0x7f}, Float8E4M3FNUZ: {3, 8, 0x80, 0x7f, 0x80, 0x80},
		Float8E5M2: {2, 15, 0x80, 0x7b, 0x7c, 0x7e}, Float8E5M2FNUZ: {2, 16, 0x80, 0x7f, 0x80, 0x80},
		Float4E2M1: {1, 1, 0x08, 0x07, 0x07, 0x08}, Float8E8M0: {0, 127, 0, 0xfe, 0xff, 0xff},
	} {
		all[t] = tinyFormat{sign: f.sign, largest: f.largest, infinity: f.infinity, nan: f.nan}
		for code := range 256 {
			size := code &^ int(f.sign)
			exponent, fraction := size>>f.mantissa, math.Ldexp(float64(size&(1<<f.mantissa-1)), -f.mantissa)
			x := math.Ldexp(1+fraction, exponent-f.bias)
			switch {
			case t == Float8E5M2 && size == int(f.infinity):
				x = math.Inf(1)
			case size > int(f.largest) || code == int(f.nan) && t != Float4E2M1:
				x = math.NaN()
			case exponent == 0 && f.mantissa > 0:
				x = math.Ldexp(fraction, 1-f.bias)
			}
			if code != size {
				x = -x
			}
			all[t].values[code] = float32(x)
		}
	}
	return all
})

// Rounding says how to convert a number to a floating-point type of 8 bits or fewer. The zero value is the
// default of ONNX's Cast.
type Rounding struct {
	// Overflow turns a number that is too large into infinity, or into NaN if the type has no infinity. Without
	// it, such a number saturates.
	Overflow bool
	// Mode is "up", "down" or "nearest", and applies to Float8E8M0. The other types round to nearest, ties to even.
	Mode string
}

// Convert is like the function Convert, for a target type that satisfies IsTinyFloat.
func (r Rounding) Convert(to DType, dst []byte, from DType, src []byte) {
	var x [1]float64
	for i := range len(src) / from.Size() {
		Convert(Float64, Raw(x[:]), from, src[i*from.Size():][:from.Size()])
		dst[i] = r.encode(to, x[0])
	}
}

func (r Rounding) encode(t DType, x float64) byte {
	f, size := &tinyFloats()[t], math.Abs(x)
	if math.IsNaN(x) {
		return f.nan
	}
	finite := f.values[:int(f.largest)+1]
	code, exact := slices.BinarySearchFunc(finite, size, func(v float32, size float64) int { return cmp.Compare(float64(v), size) })
	if !exact && code > 0 {
		below := float64(finite[code-1])
		above := 2*below - float64(finite[max(code-2, 0)]) // one step past the largest
		if code < len(finite) {
			above = float64(finite[code])
		}
		switch middle := (below + above) / 2; {
		case t == Float8E8M0 && (r.Mode == "down" || r.Mode == "nearest" && size < 1.5*below),
			t != Float8E8M0 && (size < middle || size == middle && code%2 == 1):
			code--
		}
	}
	if code == len(finite) && r.Overflow {
		code = int(f.infinity)
	} else if code == len(finite) {
		code--
	}
	if math.Signbit(x) && (code != 0 || f.nan != 0x80) { // the FNUZ types use the code of negative zero for NaN
		code |= int(f.sign)
	}
	return byte(code)
}
