package main

import "math"

// The polynomials are minimax fits, in increasing order, with their worst error in exact arithmetic.
var (
	// expm1(r) = r + r*r*P(r) for |r| <= ln(2)/2, within 1.3e-8 of itself.
	expTerms = []float32{0.499999981, 0.166665432, 0.0416672018, 0.00836658034, 0.00138825099}
	// erf(a) = -expm1(a*P(a)) for 0 <= a <= 4, within 3.6e-8 of itself.
	erfTerms = []float32{
		-1.12837921, -0.636616499, -0.102814393, 0.0193216672,
		-0.000205649877, -0.00125179287, 0.000381016517, -4.07100349e-05,
	}
	// The normal distribution's tail beyond a is exp(P(a)) for 0 <= a <= 6.5, within 2.5e-7.
	tailTerms = []float32{-0.693147217, -0.797900361, -0.318152994, -0.0368302473, 0.00549574817, -0.000508293463, 2.1035761e-05}
	// Further out, a*tail(a) falls by a factor exp(d*P(d)) for d = a - 6.5, within 1e-3 of itself.
	farTailTerms = []float32{-6.495, -0.50039}
)

const (
	// Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
	roundingBias = 1<<23 + 1<<22 + 127
	// Below expLow the scale is exactly 0, and above expHigh it is infinite.
	expLow, expHigh = -88.03, 88.73
	signBit         = 1 << 31
)

func (g *generator) polynomial(dst, x group, terms []float32) {
	last := len(terms) - 1
	g.fma(dst, x, g.number(terms[last]), g.number(terms[last-1]))
	for i := last - 2; i >= 0; i-- {
		g.fma(dst, dst, x, g.number(terms[i]))
	}
}

func (g *generator) clamp(x group, low, high float32) {
	g.do(atLeast, x, g.number(low), x)
	g.do(atMost, x, g.number(high), x)
}

// splitExp writes x as n*ln(2) + r. It leaves r in x, n in whole, and n + roundingBias in biased.
func (g *generator) splitExp(x, biased, whole group) {
	const ln2High, ln2Low = 0.693145751953125, math.Ln2 - 0.693145751953125
	bias := g.number(roundingBias)
	g.fma(biased, x, g.number(math.Log2E), bias)
	g.do(subtract, whole, biased, bias)
	g.fma(x, whole, g.number(-ln2High), x)
	g.fma(x, whole, g.number(-ln2Low), x)
}

// exp replaces x, which lies between expLow and expHigh. The last half binade overflows early.
func (g *generator) exp(x, t, u group) {
	g.splitExp(x, t, u)
	g.polynomial(u, x, append([]float32{1, 1}, expTerms...))
	g.each(g.toExponent, t, t)
	g.do(multiply, x, u, t)
}

// wholeExp scales in two halves, and so is right for every float, denormal results included.
func (g *generator) wholeExp(x, t, u, v group) {
	g.clamp(x, -104, 89)
	g.splitExp(x, t, u)
	g.polynomial(v, x, append([]float32{1, 1}, expTerms...))
	bias := g.number(roundingBias)
	g.fma(u, u, g.number(0.5), bias)
	g.do(subtract, x, u, bias)
	g.do(subtract, t, t, x)
	g.each(g.toExponent, u, u)
	g.each(g.toExponent, t, t)
	g.do(multiply, x, v, u)
	g.do(multiply, x, x, t)
}

// expm1 replaces x, which lies well within exp's range. It keeps its precision near 0.
func (g *generator) expm1(x, t, u group) {
	g.splitExp(x, t, u)
	g.polynomial(u, x, expTerms)
	g.do(multiply, u, u, x)
	g.fma(u, u, x, x)
	g.each(g.toExponent, t, t)
	g.do(subtract, x, t, g.number(1))
	g.fma(x, u, t, x)
}

// wholeExpm1 is right for every float. It uses expm1(x) = h*(h + 2), where h = expm1(x/2) cannot overflow.
func (g *generator) wholeExpm1(r [6]group) {
	x, sign := r[0], r[3]
	g.do(bitAnd, sign, x, g.bits(signBit))
	g.clamp(x, -40, 89)
	g.do(multiply, x, x, g.number(0.5))
	g.expm1(x, r[1], r[2])
	g.do(add, r[1], x, x)
	g.fma(x, x, x, r[1])
	g.do(bitOr, x, x, sign) // for -0
}

// overOnePlusExp sets dst to top / (1 + exp(x)), and overwrites x.
func (g *generator) overOnePlusExp(dst group, top func() group, x, t, u group) {
	g.clamp(x, expLow, expHigh)
	g.exp(x, t, u)
	g.do(add, x, x, g.number(1))
	g.do(divide, dst, top(), x)
}

func (g *generator) tanh(r [6]group) {
	x, sign := r[0], r[3]
	g.do(bitAnd, sign, x, g.bits(signBit))
	g.clamp(x, -10, 10)
	g.do(add, x, x, x)
	g.expm1(x, r[1], r[2])
	g.do(add, r[1], x, g.number(2))
	g.do(divide, x, x, r[1])
	g.do(bitOr, x, x, sign) // for -0
}

func (g *generator) erf(r [6]group) {
	x, a, y := r[0], r[1], r[2]
	g.do(bitAnd, a, x, g.bits(signBit-1))
	g.do(atMost, a, g.number(4), a)
	g.polynomial(y, a, erfTerms)
	g.do(multiply, y, y, a)
	g.expm1(y, r[3], r[4])
	g.do(bitAnd, y, y, g.bits(signBit-1))
	g.do(bitAnd, x, x, g.bits(signBit))
	g.do(bitOr, x, x, y)
}

// gelu is max(x, 0) - |x|*tail(|x|), which needs neither a division nor a branch.
func (g *generator) gelu(r [6]group) {
	x, a, y := r[0], r[1], r[2]
	d := r[3]
	g.do(bitAnd, d, x, g.bits(signBit-1))
	g.do(atMost, a, g.number(6.5), d)
	g.do(atMost, d, g.number(13.05), d) // where exp gives exactly 0
	g.do(subtract, d, d, a)
	g.polynomial(y, a, tailTerms)
	g.polynomial(r[4], d, farTailTerms)
	g.fma(y, r[4], d, y)
	g.exp(y, r[3], r[4])
	g.do(atLeast, x, g.number(0), x)
	g.do(bitXor, a, a, g.bits(signBit))
	g.fma(x, a, y, x)
}

// geluTanh uses (1 + tanh(z))/2 = 1/(1 + exp(-2z)).
func (g *generator) geluTanh(r [6]group) {
	x, z := r[0], r[1]
	scale := float32(-2 * math.Sqrt(2/math.Pi))
	g.do(multiply, z, x, x)
	g.fma(z, z, g.number(scale*0.044715), g.number(scale))
	g.do(multiply, z, z, x)
	g.overOnePlusExp(x, func() group { return x }, z, r[2], r[3])
}
