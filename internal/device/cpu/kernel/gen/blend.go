package main

import "math"

func (g *generator) blend() {
	const row, starts, weights, rows, dst, src, left, tap, weight, taps gpr = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
	g.field(left, "Blend_Cols")
	g.setTail(left, tap)
	g.field(row, "Blend_Dst")
	g.field(starts, "Blend_Starts")
	g.field(weights, "Blend_Weights")
	g.repeat(rows, "Blend_rows", func() {
		g.move(dst, row)
		g.loadInt(src, at(starts, 0))
		g.toBytes(src)
		g.addField(src, "Blend_Src")
		g.eachVector(left, "Blend_Cols", g.width(), []gpr{dst, src}, func(n int, partial bool) {
			r := g.groups(n)
			sums, terms, factor := r[0], r[1], r[2][:1]
			g.each(g.copyVec, sums, g.number(float32(math.Copysign(0, -1)))) // adding to -0 changes no bit
			g.move(tap, src)
			g.move(weight, weights)
			g.repeat(taps, "Blend_Taps", func() {
				g.splat(factor[0], at(weight, 0))
				g.read(terms, tap, partial)
				g.do(multiply, terms, terms, factor)
				g.do(add, sums, sums, terms)
				g.addConst(weight, 4)
				g.addField(tap, "Blend_rowBytes")
			})
			g.write(dst, sums, partial)
		})
		g.move(weights, weight)
		g.addConst(starts, 8)
		g.addField(row, "Blend_rowBytes")
	})
}
