package main

// rowVectors is how many sums a product of one row keeps. It covers two multiply-adds a cycle with a latency of four.
const rowVectors = 8

// rowProduct writes the kernel that multiplies one row by several panels at once.
func (g *generator) rowProduct() {
	const a, k, c, start, bias, next, scratch, firstPanel gpr = 1, 2, 3, 4, 5, 6, 7, 8
	sums, operands, factor := span(0, rowVectors), span(rowVectors, g.tile), vec(rowVectors+g.tile)
	panels, spanBytes := rowVectors/g.tile, rowVectors*g.vectorBytes()
	g.stride(a, "Product_Depth")
	g.addField(a, "Product_A")
	g.field(c, "Product_C")
	g.field(start, "Product_Start")
	g.field(bias, "Product_Bias")
	g.field(next, "Product_B")
	g.repeatInPlace(scratch, "Product_tiles", func() {
		g.ifNonZero(bias, func() {
			g.read(sums, bias, false)
			g.addConst(bias, spanBytes)
		}, func() { g.zero(sums) })
		g.ifNonZero(start, func() {
			for i := range panels {
				g.read(operands, start, false)
				g.do(add, span(i*g.tile, g.tile), span(i*g.tile, g.tile), operands)
				g.addConst(start, g.tile*g.vectorBytes())
			}
		}, nil)
		for i := range gpr(panels) {
			g.move(firstPanel+i, next)
			g.addField(next, "Product_panelBytes")
		}
		g.field(k, "Product_back")
		top := g.here()
		g.loadFactor(factor, address{a, k, 0})
		for i := range panels {
			g.read(operands, firstPanel+gpr(i), false)
			g.addConst(firstPanel+gpr(i), g.tile*g.vectorBytes())
			for v, operand := range operands {
				g.addProduct(sums[i*g.tile+v], operand, factor)
			}
		}
		g.stepWhile(k, 4, top)
		g.activate("Product_then", sums, rowVectors, scratch)
		g.write(c, sums, false)
		g.addConst(c, spanBytes)
	})
}
