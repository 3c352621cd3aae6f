package main

import "math"

// rowKernels writes the kernels that reduce each row before they map it.
func (g *generator) rowKernels() {
	g.kernel("softmax", "softmax", "0", func() { g.eachRow(g.softmaxRow) })
	g.kernel("sumRows", "sum", "0", func() {
		g.eachRow(func() {
			sum := g.fold(add, func(r [6]group, partial bool) { g.read(r[0], ptrA, partial) })
			g.do(multiply, sum, sum, g.argument("Alpha"))
			g.storeFirst(sum[0])
		})
	})
	g.kernel("largest", "largest", "0", func() {
		g.eachRow(func() {
			g.storeFirst(g.fold(largest, func(r [6]group, partial bool) {
				g.read(r[0], ptrA, partial)
				g.do(multiply, r[0], r[0], g.argument("Alpha"))
			})[0])
		})
	})
	g.kernel("scaleByRoot", "normalize", "0", func() { g.eachRow(func() { g.normalizeRow(false) }) })
	g.kernel("standardize", "normalize", "1", func() { g.eachRow(func() { g.normalizeRow(true) }) })
}

// storeFirst writes one lane to the row's start, through a tail of one.
func (g *generator) storeFirst(v vec) {
	g.field(rowLeft, "rowArgs_one")
	g.setTail(rowLeft, rowSpare)
	g.store(at(rowDst, 0), v, true)
	g.field(rowLeft, "rowArgs_cols")
	g.setTail(rowLeft, rowSpare)
}

// fold combines what body leaves in r[0] over a row. The result is in every lane of
// the first register of group 5.
func (g *generator) fold(op operation, body func(r [6]group, partial bool)) group {
	neutral := float32(0)
	if op == largest {
		neutral = float32(math.Inf(-1))
	}
	all := g.groups(g.width())
	g.each(g.copyVec, all[5], g.number(neutral))
	g.along(func(r [6]group, partial bool) {
		body(r, partial)
		if partial {
			g.fillTail(r[0][0], g.number(neutral)[0])
		}
		g.do(op, r[5], r[0], r[5])
	})
	total := all[5][:1]
	for i := 1; i < len(all[5]); i++ {
		g.do(op, total, total, all[5][i:])
	}
	g.reduce(op, total[0], all[0][0])
	return total
}

func (g *generator) softmaxRow() {
	top := g.groups(1)[4]
	g.each(g.copyVec, top, g.fold(largest, func(r [6]group, partial bool) { g.read(r[0], ptrA, partial) }))
	sum := g.fold(add, func(r [6]group, partial bool) {
		g.read(r[0], ptrA, partial)
		g.do(subtract, r[0], r[0], top)
		g.do(atLeast, r[0], g.number(expLow), r[0])
		g.exp(r[0], r[1], r[2])
		g.write(ptrDst, r[0], partial)
	})
	g.do(divide, sum, g.number(1), sum)
	g.along(func(r [6]group, partial bool) {
		g.read(r[0], ptrDst, partial)
		g.do(multiply, r[0], r[0], sum)
		g.write(ptrDst, r[0], partial)
	})
}

// normalizeRow takes 1/cols in Alpha, epsilon in Beta, gains in b and optional offsets in c.
func (g *generator) normalizeRow(centre bool) {
	mean := g.groups(1)[4]
	if centre {
		sum := g.fold(add, func(r [6]group, partial bool) { g.read(r[0], ptrA, partial) })
		g.do(multiply, mean, sum, g.argument("Alpha"))
	}
	deviation := func(r [6]group, partial bool) {
		g.read(r[0], ptrA, partial)
		if centre {
			g.do(subtract, r[0], r[0], mean)
		}
	}
	scale := g.fold(add, func(r [6]group, partial bool) {
		deviation(r, partial)
		g.do(multiply, r[0], r[0], r[0])
	})
	g.fma(scale, scale, g.argument("Alpha"), g.argument("Beta"))
	g.each(g.sqrt, scale, scale)
	g.do(divide, scale, g.number(1), scale)
	finish := func(offsets bool) {
		g.along(func(r [6]group, partial bool) {
			deviation(r, partial)
			g.do(multiply, r[0], r[0], scale)
			g.read(r[1], ptrB, partial)
			if offsets {
				g.read(r[2], ptrC, partial)
				g.fma(r[0], r[0], r[1], r[2])
			} else {
				g.do(multiply, r[0], r[0], r[1])
			}
			g.write(ptrDst, r[0], partial)
		}, ptrC)
	}
	g.field(ptrC, "rowArgs_c")
	g.ifNonZero(ptrC, func() { finish(true) }, func() { finish(false) })
}
