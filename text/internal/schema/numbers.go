package schema

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
)

// A float64 tells apart any two decimals of this many digits, so a reader's rounding cannot cross a bound.
const exactDigits = 15

// A bound is one end of a range of numbers.
type bound struct {
	value     float64
	exclusive bool
}

func (b bound) negated() bound { return bound{-b.value, b.exclusive} }

// lowerBound returns the tighter of two keywords, once they are multiplied by sign.
func lowerBound(o *object, inclusive, exclusive string, sign float64) bound {
	tightest := bound{value: math.Inf(-1)}
	for _, keyword := range []string{inclusive, exclusive} {
		if number, found := o.values[keyword].(json.Number); found {
			if value, _ := number.Float64(); sign*value >= tightest.value {
				tightest = bound{sign * value, keyword == exclusive}
			}
		}
	}
	return tightest
}

func (c *compiler) number(o *object, fractions bool) *rule {
	low, high := lowerBound(o, "minimum", "exclusiveMinimum", 1), lowerBound(o, "maximum", "exclusiveMaximum", -1).negated()
	if math.IsInf(low.value, -1) && math.IsInf(high.value, 1) {
		digit := between('0', '9')
		whole := all(optional(literal("-")), either(literal("0"), all(between('1', '9'), repeat(digit, 0, 17))))
		if !fractions {
			return whole
		}
		exponent := all(either(literal("e"), literal("E")), optional(either(literal("-"), literal("+"))), repeat(digit, 1, 2))
		return all(whole, optional(all(literal("."), repeat(digit, 1, 17))), optional(exponent))
	}
	positive, negative := low, high.negated()
	if positive.value < 0 {
		positive = bound{}
	}
	if negative.value <= 0 {
		negative = bound{exclusive: true}
	}
	return either(c.magnitudes(positive, high, fractions), all(literal("-"), c.magnitudes(negative, low.negated(), fractions)))
}

// digitsOf returns the digits of a number before and after its point.
func digitsOf(value float64) (whole, fraction string) {
	whole, fraction, _ = strings.Cut(strconv.FormatFloat(math.Abs(value), 'f', -1, 64), ".")
	return whole, fraction
}

// magnitudes matches the decimals in a range that starts at zero or above.
func (c *compiler) magnitudes(low, high bound, fractions bool) *rule {
	if low.value > high.value || math.IsInf(low.value, 1) {
		return either()
	}
	if limit := max(1e15, 10*low.value); high.value > limit {
		high = bound{min(limit, math.MaxFloat64), true}
	}
	lowWhole, lowFraction := digitsOf(low.value)
	highWhole, highFraction := digitsOf(high.value)
	r := either()
	for point := len(lowWhole); point <= len(highWhole); point++ {
		d := decimals{c: c, point: point, length: point, known: map[decimalPrefix]*rule{}}
		if fractions {
			d.length = max(exactDigits, point+len(lowFraction)+1, point+len(highFraction)+1)
		}
		d.low, d.lowExclusive = "1", false
		if point == len(lowWhole) {
			d.low, d.lowExclusive = lowWhole+lowFraction, low.exclusive
		}
		d.high, d.highExclusive = highWhole+highFraction, high.exclusive
		r.parts = append(r.parts, d.after(decimalPrefix{atLow: true, atHigh: point == len(highWhole)}))
	}
	return r
}

// decimals builds the rule for the numbers in a range that have a given count of digits before the point.
type decimals struct {
	c                           *compiler
	point, length               int    // digits before the point, and the most in all
	low, high                   string // the bounds' digits, without the point
	lowExclusive, highExclusive bool
	known                       map[decimalPrefix]*rule
}

// A decimalPrefix is how many digits are written, and whether they are those of either bound.
type decimalPrefix struct {
	digits        int
	atLow, atHigh bool
}

func (d *decimals) after(p decimalPrefix) *rule {
	if known := d.known[p]; known != nil {
		return known
	}
	r, digit := either(), between('0', '9')
	d.known[p] = r
	if !d.c.spend(1) {
		return r
	}
	if !p.atLow && !p.atHigh {
		r.parts = []*rule{repeat(digit, 0, d.length-p.digits)}
		if p.digits <= d.point {
			r.parts = []*rule{all(repeat(digit, d.point-p.digits, d.point-p.digits), optional(all(literal("."), repeat(digit, 1, d.length-d.point))))}
		}
		return r
	}
	lowRest, highRest := d.low[min(p.digits, len(d.low)):]+"0", d.high[min(p.digits, len(d.high)):]+"0"
	tooLow := p.atLow && (d.lowExclusive || strings.Trim(lowRest, "0") != "")
	tooHigh := p.atHigh && d.highExclusive && strings.Trim(highRest, "0") == ""
	if p.digits >= d.point && !tooLow && !tooHigh {
		r.parts = append(r.parts, all())
	}
	if p.digits == d.length {
		return r
	}
	next := either()
	for b := byte('0'); b <= '9'; b++ {
		if p.atLow && b < lowRest[0] || p.atHigh && b > highRest[0] {
			continue
		}
		longer := decimalPrefix{p.digits + 1, p.atLow && b == lowRest[0], p.atHigh && b == highRest[0]}
		next.parts = append(next.parts, all(&singleBytes[b], d.after(longer)))
	}
	if p.digits == d.point {
		next = all(literal("."), next)
	}
	r.parts = append(r.parts, next)
	return r
}
