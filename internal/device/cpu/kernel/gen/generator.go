package main

import (
	"fmt"
	"math"
)

// A generator adds control flow and register groups to a machine.
type generator struct {
	machine
	traits
	entries []entry
	labels  int
	loaded  int // constants loaded so far, which rotate through three registers
}

// kernel writes a function and enters it in one of the table's arrays.
func (g *generator) kernel(name, array, index string, body func()) {
	g.entries = append(g.entries, entry{name, fmt.Sprintf("table_%s+8*(%s)", array, index)})
	g.labels = 0
	g.begin(name)
	body()
	g.end()
}

func (g *generator) newLabel() string {
	g.labels++
	return fmt.Sprintf("l%d", g.labels)
}

func (g *generator) here() string {
	label := g.newLabel()
	g.label(label)
	return label
}

// ifNonZero runs then if r is not zero, and otherwise runs other, which may be nil.
func (g *generator) ifNonZero(r gpr, then, other func()) {
	zero, done := g.newLabel(), g.newLabel()
	g.jumpIfZero(r, zero)
	then()
	if other == nil {
		g.label(zero)
		return
	}
	g.jump(done)
	g.label(zero)
	other()
	g.label(done)
}

// repeat runs body as often as a field says, which is at least once.
func (g *generator) repeat(counter gpr, field string, body func()) {
	g.field(counter, field)
	top := g.here()
	body()
	g.stepWhile(counter, -1, top)
}

// repeatInPlace is repeat for kernels with no register to spare: it counts in the field.
func (g *generator) repeatInPlace(scratch gpr, field string, body func()) {
	top := g.here()
	body()
	done := g.newLabel()
	g.field(scratch, field)
	g.addConst(scratch, -1)
	g.setField(field, scratch)
	g.jumpIfZero(scratch, done)
	g.jump(top)
	g.label(done)
}

// stride loads a count of floats as bytes.
func (g *generator) stride(dst gpr, field string) {
	g.field(dst, field)
	g.toBytes(dst)
}

func (g *generator) vectorBytes() int { return 4 * g.lanes }

// eachVector runs body over as many floats as a field says: width vectors at a time, then
// single ones, then a partial one. It moves the pointers along.
func (g *generator) eachVector(left gpr, field string, width int, pointers []gpr, body func(n int, partial bool)) {
	g.field(left, field)
	for _, n := range []int{width, 1}[:min(width, 2)] {
		top, done := g.here(), g.newLabel()
		g.jumpIfLess(left, n*g.lanes, done)
		body(n, false)
		for _, p := range pointers {
			g.addConst(p, n*g.vectorBytes())
		}
		g.addConst(left, -n*g.lanes)
		g.jump(top)
		g.label(done)
	}
	g.ifNonZero(left, func() { body(1, true) }, nil)
}

// A group is registers that get the same instructions, interleaved to hide latency.
// A group of one serves as an operand for any other.
type group []vec

func span(first, n int) group {
	out := make(group, n)
	for i := range out {
		out[i] = vec(first + i)
	}
	return out
}

func (v group) at(i int) vec { return v[i%len(v)] }

// width is how many vectors a group holds, so that six groups and three constants fit.
func (g *generator) width() int { return min((g.registers-3)/6, 4) }

// groups returns six groups of n registers.
func (g *generator) groups(n int) (out [6]group) {
	for i := range out {
		out[i] = span(i*g.width(), n)
	}
	return out
}

func (g *generator) nextConstant() group {
	g.loaded++
	return group{vec(g.registers - 1 - g.loaded%3)}
}

// bits, number and parameter load a constant, which lasts until three more are loaded.
func (g *generator) bits(bits uint32) group {
	c := g.nextConstant()
	g.splatBits(c[0], bits)
	return c
}

func (g *generator) number(f float32) group { return g.bits(math.Float32bits(f)) }

func (g *generator) parameter(field string) group {
	c := g.nextConstant()
	g.splatField(c[0], field)
	return c
}

func (g *generator) do(op operation, dst, a, b group) {
	for i, d := range dst {
		g.apply(op, d, a.at(i), b.at(i))
	}
}

func (g *generator) fma(dst, a, b, c group) {
	for i, d := range dst {
		g.mulAdd(d, a.at(i), b.at(i), c.at(i))
	}
}

func (g *generator) each(f func(dst, src vec), dst, src group) {
	for i, d := range dst {
		f(d, src.at(i))
	}
}

func (g *generator) zero(dst group) { g.do(bitXor, dst, dst, dst) }

// read and write move consecutive vectors, of which the last may be partial.
func (g *generator) read(dst group, from gpr, partial bool) {
	for i, d := range dst {
		g.load(d, at(from, i*g.vectorBytes()), partial && i == len(dst)-1)
	}
}

func (g *generator) write(to gpr, src group, partial bool) {
	for i, s := range src {
		g.store(at(to, i*g.vectorBytes()), s, partial && i == len(src)-1)
	}
}

// activate applies the Func in a field to sums, if it is Clamp or Gate. The
// registers from free on are spare.
func (g *generator) activate(field string, sums group, free int, scratch gpr) {
	gate, done := g.newLabel(), g.newLabel()
	low, high := group{vec(free)}, group{vec(free + 1)}
	g.field(scratch, field+"+Func_Op")
	g.jumpIfZero(scratch, done)
	g.addConst(scratch, -1)
	g.ifNonZero(scratch, func() { g.jump(gate) }, nil)
	g.splatField(low[0], field+"+Func_Low")
	g.splatField(high[0], field+"+Func_High")
	g.do(atLeast, sums, low, sums)
	g.do(atMost, sums, high, sums)
	g.jump(done)

	g.label(gate)
	names := []string{"Alpha", "Beta", "Low", "High", "Shift"}
	fitInRegisters := g.registers-free > len(names)
	parameter := func(i int) vec {
		if fitInRegisters {
			return vec(free + 1 + i)
		}
		g.splatField(vec(free+1+i%2), field+"+Func_"+names[i])
		return vec(free + 1 + i%2)
	}
	for i := 0; fitInRegisters && i < len(names); i++ {
		g.splatField(parameter(i), field+"+Func_"+names[i])
	}
	for _, x := range sums {
		t := vec(free)
		g.mulAdd(t, x, parameter(0), parameter(1))
		g.apply(atLeast, t, parameter(2), t)
		g.apply(atMost, t, parameter(3), t)
		g.mulAdd(x, x, t, parameter(4))
	}
	g.label(done)
}
