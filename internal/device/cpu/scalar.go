package cpu

import "math"

// These replace functions of package math that lose precision at an end of their range.

// math.Acos and math.Asin form 1 - x*x, which cancels near 1.
func acos(x float64) float64 { return math.Atan2(math.Sqrt((1-x)*(1+x)), x) }
func asin(x float64) float64 { return math.Atan2(x, math.Sqrt((1-x)*(1+x))) }

// On amd64, math.Log takes a denormal number for a normal one.
func log(x float64) float64 {
	if x < 0x1p-1022 {
		return math.Log(x*0x1p54) - 54*math.Ln2
	}
	return math.Log(x)
}

// math.Cosh and math.Sinh overflow where exp(x) does, although they are half of it.
func cosh(x float64) float64 {
	if math.Abs(x) > 700 {
		root := math.Exp(math.Abs(x) / 2)
		return root / 2 * root
	}
	return math.Cosh(x)
}

func sinh(x float64) float64 {
	if math.Abs(x) > 700 {
		return math.Copysign(cosh(x), x)
	}
	return math.Sinh(x)
}
