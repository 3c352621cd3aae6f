package main

import "fmt"

// These are as in package kernel.
const (
	lineElements     = 32
	lineBytes        = 2 * lineElements
	maxWholeLineRows = 3
	softmaxWeights   = 16
)

// sliceBytes is the size of a slice's header, which starts with the address of its elements.
const sliceBytes = 24

// pagedKernels writes the kernels of attention over pages.
func (g *generator) pagedKernels() {
	enter := func(name, field string, index int, body func()) {
		g.kernel(name, "paged+pagedTable_"+field, fmt.Sprint(index), body)
	}
	for form, name := range []string{"Narrow", "Wide"} {
		for rows := 1; rows <= tileRows; rows++ {
			tile := lineTile{generator: g, rows: rows, vectors: lineElements / g.lanes, wide: form == 1}
			if rows > maxWholeLineRows && tile.vectors > 2 {
				tile.vectors /= 2
			}
			enter(fmt.Sprint("scoreKeys", name, rows), "scoreKeys", form*tileRows+rows-1, tile.scoreKeys)
			enter(fmt.Sprint("mixValues", name, rows), "mixValues", form*tileRows+rows-1, tile.mixValues)
		}
	}
	enter("widenLines", "widenLines", 0, lineTile{generator: g}.widenLines)
	enter("extendSoftmax", "extendSoftmax", 0, func() { g.eachRow(g.extendSoftmaxRow) })
	enter("mergeSoftmax", "mergeSoftmax", 0, func() { g.eachRow(g.mergeSoftmaxRow) })
	enter("rotate", "rotate", 0, func() { g.eachRow(g.rotateRow) })
}

// Registers of a lineTile, after one for the end of each row's factors.
const (
	regLine   gpr = tileRows + 1 + iota
	regFactor     // counts up to zero
	regPage       // the page's entry in its list
	regAheadPage
	regPagesLeft
	regSums
	regSpare
)

// A lineTile keeps rows x vectors of sums in registers, while it multiplies lines by factors.
type lineTile struct {
	*generator
	rows, vectors int
	wide          bool // the lines are float32, and are in the cache
}

func (t lineTile) row(r int) group { return span(r*t.vectors, t.vectors) }

func (t lineTile) scoreKeys() {
	t.start()
	t.advanceFactors()
	t.eachPage(func() {
		t.zero(span(0, t.rows*t.vectors))
		t.eachLine(t.multiplyLine)
		t.eachRowOfSums(func(r int) { t.write(regSpare, t.row(r), false) })
		t.addConst(regSums, 4*lineElements)
	})
}

func (t lineTile) mixValues() {
	t.start()
	t.eachRowOfSums(func(r int) { t.read(t.row(r), regSpare, false) })
	t.eachPage(func() {
		t.advanceFactors()
		t.eachLine(t.multiplyLine)
	})
	t.eachRowOfSums(func(r int) { t.write(regSpare, t.row(r), false) })
}

func (t lineTile) start() {
	t.field(regSums, "pageArgs_c")
	t.field(1, "pageArgs_a")
	t.stride(regSpare, "pageArgs_a+Matrix_Stride")
	for r := gpr(2); r <= gpr(t.rows); r++ {
		t.move(r, r-1)
		t.addReg(r, regSpare)
	}
}

// advanceFactors moves each row's pointer past the factors for one page.
func (t lineTile) advanceFactors() {
	t.stride(regSpare, "pageArgs_depth")
	for r := range t.rows {
		t.addReg(gpr(1+r), regSpare)
	}
}

// eachRowOfSums runs body with regSpare at each row of the sums in memory.
func (t lineTile) eachRowOfSums(body func(r int)) {
	t.move(regSpare, regSums)
	t.stride(regFactor, "pageArgs_c+Matrix_Stride")
	for r := range t.rows {
		body(r)
		t.addReg(regSpare, regFactor)
	}
}

func (t lineTile) eachPage(body func()) {
	t.field(regPage, "pageArgs_b")
	t.field(regAheadPage, "pageArgs_ahead")
	t.repeat(regPagesLeft, "pageArgs_pages", func() {
		body()
		t.addConst(regPage, sliceBytes)
		t.addConst(regAheadPage, sliceBytes)
	})
}

// eachLine runs body with regLine at each line of the current page.
func (t lineTile) eachLine(body func()) {
	const ahead = regSpare
	t.loadInt(regLine, at(regPage, 0))
	t.addField(regLine, "pageArgs_b+Lines_Offset")
	t.field(regFactor, "pageArgs_negativeDepth")
	if !t.wide {
		t.loadInt(ahead, at(regAheadPage, 0))
		t.addField(ahead, "pageArgs_ahead+Lines_Offset")
	}
	top := t.here()
	body()
	if t.wide {
		t.addConst(regLine, 2*lineBytes)
	} else {
		t.prefetch(at(ahead, 0), false)
		t.addConst(regLine, lineBytes)
		t.addConst(ahead, lineBytes)
	}
	t.stepWhile(regFactor, 4, top)
}

func (t lineTile) loadVector(dst vec, v int) {
	if t.wide {
		t.load(dst, at(regLine, v*t.vectorBytes()), false)
	} else {
		t.loadNarrow(dst, at(regLine, v*t.vectorBytes()/2), "Float16")
	}
}

// widenLines writes the lines of all pages to c.
func (t lineTile) widenLines() {
	t.field(regSums, "pageArgs_c")
	t.eachPage(func() {
		t.eachLine(func() {
			line := span(0, lineElements/t.lanes)
			for v, dst := range line {
				t.loadVector(dst, v)
			}
			t.write(regSums, line, false)
			t.addConst(regSums, 2*lineBytes)
		})
	})
}

// multiplyLine holds whichever are fewer, the line's vectors or the factors, and passes the others through one
// register. On AVX2 that can be the register of the tail's mask, which these kernels do not use.
func (t lineTile) multiplyLine() {
	held := span(t.rows*t.vectors, min(t.rows, t.vectors))
	passing := held[len(held)-1] + 1
	loadFactor := func(dst vec, r int) { t.loadFactor(dst, address{base: gpr(1 + r), index: regFactor}) }
	if t.vectors <= t.rows {
		for v, dst := range held {
			t.loadVector(dst, v)
		}
		for r := range t.rows {
			loadFactor(passing, r)
			for v, sum := range t.row(r) {
				t.addProduct(sum, held[v], passing)
			}
		}
		return
	}
	for r, dst := range held {
		loadFactor(dst, r)
	}
	for v := range t.vectors {
		t.loadVector(passing, v)
		for r, factor := range held {
			t.addProduct(t.row(r)[v], passing, factor)
		}
	}
}

// expBelow replaces x by exp(x - top), which must not be above 1.
func (g *generator) expBelow(x, top, t, u group) {
	g.do(subtract, x, x, top)
	g.do(atLeast, x, g.number(expLow), x)
	g.exp(x, t, u)
}

// alongSums runs body over the sums of the states at rowDst and rowA, with ptrDst and ptrA at each part.
func (g *generator) alongSums(body func(r [6]group)) {
	for _, pair := range [][2]gpr{{ptrDst, rowDst}, {ptrA, rowA}} {
		g.move(pair[0], pair[1])
		g.addConst(pair[0], 4*softmaxWeights)
	}
	g.eachVector(rowLeft, "softmaxArgs_sums", g.width(), []gpr{ptrDst, ptrA}, func(n int, partial bool) {
		if !partial { // there are only whole vectors
			body(g.groups(n))
		}
	})
}

func (g *generator) extendSoftmaxRow() {
	one := g.groups(1)
	top, factor := one[4], one[3]
	highest := g.fold(largest, func(r [6]group, partial bool) { g.read(r[0], ptrA, partial) })
	g.read(factor, rowDst, false)
	g.do(largest, top, highest, factor)
	g.write(rowDst, top, false)
	g.expBelow(factor, top, one[1], one[2])
	g.alongSums(func(r [6]group) {
		g.read(r[0], ptrDst, false)
		g.do(multiply, r[0], r[0], factor)
		g.write(ptrDst, r[0], false)
	})

	// With one vector of sums, the order of addition follows from the positions alone.
	sum := one[5]
	g.load(sum[0], at(rowDst, 4*softmaxWeights), false)
	g.along(func(r [6]group, partial bool) {
		if partial {
			return
		}
		g.read(r[0], ptrA, false)
		g.expBelow(r[0], top, r[1], r[2])
		g.write(ptrA, r[0], false)
		for i := range r[0] {
			g.do(add, sum, sum, r[0][i:])
		}
	})
	g.store(at(rowDst, 4*softmaxWeights), sum[0], false)
}

func (g *generator) mergeSoftmaxRow() {
	one := g.groups(1)
	top, factor, otherFactor := one[5], one[3], one[4]
	g.read(factor, rowDst, false)
	g.read(otherFactor, rowA, false)
	g.do(largest, top, factor, otherFactor)
	g.write(rowDst, top, false)
	g.expBelow(factor, top, one[1], one[2])
	g.expBelow(otherFactor, top, one[1], one[2])
	g.alongSums(func(r [6]group) {
		g.read(r[0], ptrDst, false)
		g.read(r[1], ptrA, false)
		g.do(multiply, r[0], r[0], factor)
		g.fma(r[0], r[1], otherFactor, r[0])
		g.write(ptrDst, r[0], false)
	})
}

// rotateRow takes half of a row's length in cols, and the angles in b.
func (g *generator) rotateRow() {
	const half = ptrC
	g.stride(half, "rowArgs_cols")
	g.along(func(r [6]group, partial bool) {
		x, y, cos, sin, turned := r[0], r[1], r[2], r[3], r[4]
		second := func(base gpr, i int) address { return address{base, half, i * g.vectorBytes()} }
		g.read(x, ptrA, partial)
		g.read(cos, ptrB, partial)
		for i := range x {
			g.load(y[i], second(ptrA, i), partial)
			g.load(sin[i], second(ptrB, i), partial)
		}
		g.do(multiply, turned, x, sin)
		g.fma(turned, y, cos, turned)
		g.do(multiply, x, x, cos)
		g.do(multiply, y, y, sin)
		g.do(subtract, x, x, y)
		g.write(ptrDst, x, partial)
		for i := range x {
			g.store(second(ptrDst, i), turned[i], partial)
		}
	})
}
