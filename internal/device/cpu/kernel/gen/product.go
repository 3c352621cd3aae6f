package main

import "fmt"

const tileRows = 6

// Registers of a product, after one for each row of A.
const (
	regB gpr = tileRows + 1 + iota
	regDepth
	regAhead
	regAheadStep
	regJump
	regT
	regU
)

func (g *generator) products() {
	for rows := 1; rows <= tileRows; rows++ {
		for vectors := 1; vectors <= g.tile; vectors++ {
			name, index := fmt.Sprintf("product%dx%d", rows, vectors), fmt.Sprintf("%d*const_maxTileVectors+%d", rows-1, vectors-1)
			g.kernel(name, "product", index, productTile{generator: g, rows: rows, vectors: vectors}.write)
			g.kernel(fmt.Sprintf("transposed%dx%d", rows, vectors), "transposed", index, productTile{generator: g, rows: rows, vectors: vectors}.writeTransposed)
			if vectors <= g.dotTile {
				g.kernel(fmt.Sprintf("dot%dx%d", rows, vectors), "dot", index, productTile{generator: g, rows: rows, vectors: vectors, integer: true}.write)
			}
		}
		g.kernel(fmt.Sprintf("strided%d", rows), "strided", fmt.Sprint(rows-1), productTile{generator: g, rows: rows, vectors: g.tile, strided: true}.write)
	}
	g.kernel("spin", "spin", "0", func() {
		sums, factor := span(0, tileRows*g.tile), vec(tileRows*g.tile)
		g.zero(append(sums, factor))
		g.repeat(regT, "rowArgs_rows", func() {
			for _, sum := range sums {
				g.addProduct(sum, factor, factor)
			}
		})
	})
}

// A productTile computes rows x vectors of C in registers, for tile after tile down A.
type productTile struct {
	*generator
	rows, vectors int
	strided       bool // B is not packed, and regAheadStep has the distance between its rows
	integer       bool
	pairs         pairForm
}

func (p productTile) sums() group        { return span(0, p.rows*p.vectors) }
func (p productTile) row(r int) group    { return span(r*p.vectors, p.vectors) }
func (p productTile) operands() group    { return span(p.rows*p.vectors, p.vectors) }
func (p productTile) rowOfA(r int) gpr   { return gpr(1 + r) }
func (p productTile) panelRowBytes() int { return p.vectors * p.vectorBytes() }

func (p productTile) write() {
	p.field(regT, "Product_Cols")
	p.setTail(regT, regU)
	p.field(regAhead, "Product_Ahead")
	if p.strided {
		p.stride(regAheadStep, "Product_StrideB")
	} else {
		p.field(regAheadStep, "Product_aheadStep")
	}
	p.repeatInPlace(regT, "Product_tiles", func() {
		p.findRows()
		p.wholeOrPartial(p.start)
		var rows []gpr
		for r := range min(p.rows, tileRows) {
			rows = append(rows, p.rowOfA(r))
		}
		p.eachRun(rows, p.run)
	})
}

// writeTransposed is like write for a transposed A, whose rows are adjacent in memory, so that one
// pointer serves them all. Its stride is too long for the hardware prefetcher, so it prefetches eight
// steps ahead, and also the cache line that later tiles will read.
func (p productTile) writeTransposed() {
	const a, runStart, step, ahead = gpr(1), gpr(2), gpr(3), gpr(4)
	p.field(regT, "Product_Cols")
	p.setTail(regT, regU)
	p.stride(step, "Product_StepA")
	p.repeatInPlace(regT, "Product_tiles", func() {
		p.wholeOrPartial(p.start)
		p.field(runStart, "Product_atA")
		p.move(regT, runStart)
		p.addConst(regT, 4*p.rows)
		p.setField("Product_atA", regT)
		p.addField(runStart, "Product_A")
		p.eachRun([]gpr{runStart}, func() {
			p.move(a, runStart)
			p.move(ahead, step)
			for range 3 {
				p.addReg(ahead, ahead)
			}
			p.addReg(ahead, a)
			p.repeat(regDepth, "Product_Depth", func() {
				p.multiply(0, func(r int) address { return at(a, 4*r) })
				p.addConst(regB, p.panelRowBytes())
				p.prefetch(at(ahead, 0), true)
				p.prefetch(at(ahead, 4*p.rows-1), true)
				p.prefetch(at(a, 96), false)
				p.addReg(a, step)
				p.addReg(ahead, step)
			})
		})
	})
}

// eachRun adds up a tile's runs, moving some pointers from one to the next, and stores it.
func (p productTile) eachRun(pointers []gpr, run func()) {
	p.field(regB, "Product_B")
	p.field(regJump, "Product_jumps")
	top, done := p.here(), p.newLabel()
	run()
	p.loadInt(regT, at(regJump, 0))
	p.jumpIfZero(regT, done)
	p.addConst(regJump, 8)
	p.toBytes(regT)
	for _, pointer := range pointers {
		p.addReg(pointer, regT)
	}
	p.jump(top)
	p.label(done)
	if !p.integer {
		p.activate("Product_then", p.sums(), len(p.sums()), regT)
	}
	if p.integer {
		p.field(regT, "Product_toBytes")
		p.ifNonZero(regT, p.finishAsBytes, func() { p.wholeOrPartial(p.finish) })
		return
	}
	p.wholeOrPartial(p.finish)
}

func (p productTile) wholeOrPartial(f func(partial bool)) {
	p.field(regT, "Product_tail")
	p.ifNonZero(regT, func() { f(true) }, func() { f(false) })
}

// findRows points a register at the end of each row's first run.
func (p productTile) findRows() {
	const offset, left, stride, base = regT, regU, regB, regDepth
	p.stride(base, "Product_Depth")
	p.addField(base, "Product_A")
	p.field(offset, "Product_atA")
	p.field(left, "Product_left")
	p.stride(stride, "Product_A+Matrix_Stride")
	for r := range p.rows {
		if r < tileRows {
			p.move(p.rowOfA(r), base)
			p.addReg(p.rowOfA(r), offset)
		}
		p.addReg(offset, stride)
		sameLine := p.newLabel()
		p.stepWhile(left, -1, sameLine)
		p.stride(left, "Product_Gap")
		p.addReg(offset, left)
		p.field(left, "Product_Width")
		p.label(sameLine)
	}
	p.setField("Product_atA", offset)
	p.setField("Product_left", left)
}

// eachRowOf calls f with regT at this tile's rows of a matrix, and records where the next tile starts.
func (p productTile) eachRowOf(matrix, position string, f func(r int)) {
	p.field(regT, matrix)
	p.field(regB, position)
	p.addReg(regT, regB)
	p.stride(regU, matrix+"+Matrix_Stride")
	for r := range p.rows {
		f(r)
		p.addReg(regT, regU)
		p.addReg(regB, regU)
	}
	p.setField(position, regB)
}

func (p productTile) start(partial bool) {
	p.field(regT, "Product_Bias")
	p.ifNonZero(regT, func() {
		p.read(p.row(0), regT, partial)
		p.each(p.copyVec, p.sums()[p.vectors:], p.row(0))
	}, func() { p.zero(p.sums()) })
	p.field(regT, "Product_Start")
	p.ifNonZero(regT, func() {
		if p.integer {
			p.addRowTerms(partial)
			return
		}
		p.eachRowOf("Product_Start", "Product_atStart", func(r int) {
			p.read(p.operands(), regT, partial)
			p.do(add, p.row(r), p.row(r), p.operands())
		})
	}, nil)
}

func (p productTile) addRowTerms(partial bool) {
	free := len(p.sums()) + p.vectors
	term, product := vec(free), vec(free+1)
	p.field(regT, "Product_Factors")
	p.read(p.operands(), regT, partial)
	p.eachRowOf("Product_Start", "Product_atStart", func(r int) {
		p.splat(term, at(regT, 0))
		for v, sum := range p.row(r) {
			p.apply(multiplyInteger, product, term, p.operands()[v])
			p.apply(addInteger, sum, sum, product)
		}
	})
}

func (p productTile) finish(partial bool) {
	p.eachRowOf("Product_C", "Product_atC", func(r int) { p.generator.write(regT, p.row(r), partial) })
}

// run adds the products of one run of the depth. The index climbs to zero.
func (p productTile) run() {
	if p.rows > tileRows {
		p.runTall()
		return
	}
	if p.pairs == widenedPairs {
		p.runWidened()
		return
	}
	p.field(regDepth, "Product_back")
	done := p.newLabel()
	if p.unroll > 1 && !p.strided {
		single := p.newLabel()
		p.addConst(regDepth, 4*(p.unroll-1))
		top, enter := p.newLabel(), p.newLabel()
		p.jumpIfLess(regDepth, 0, enter)
		p.jump(single)
		p.label(enter)
		p.label(top)
		for i := range p.unroll {
			p.step(i, -4*(p.unroll-1))
		}
		p.addConst(regB, p.unroll*p.panelRowBytes())
		p.stepWhile(regDepth, 4*p.unroll, top)
		p.label(single)
		p.addConst(regDepth, -4*(p.unroll-1))
		p.jumpIfZero(regDepth, done)
	}
	top := p.here()
	p.step(0, 0)
	if p.strided {
		p.addReg(regB, regAheadStep)
	} else {
		p.addConst(regB, p.panelRowBytes())
	}
	p.stepWhile(regDepth, 4, top)
	p.label(done)
}

// step adds one outer product. For every four cache lines that it reads of B, it prefetches one line
// of Product.Ahead.
func (p productTile) step(i, skew int) {
	const line = 64
	if from := i * p.panelRowBytes(); !p.strided && (from+4*line-1)/(4*line)*(4*line) < from+p.panelRowBytes() {
		p.prefetch(at(regAhead, 0), false)
		p.addReg(regAhead, regAheadStep)
	}
	p.multiply(i, func(r int) address { return address{p.rowOfA(r), regDepth, 4*i + skew} })
}

// multiply adds row i of B from regB on, times one element of each row of A.
func (p productTile) multiply(i int, element func(row int) address) {
	load, loadFactor, addProduct := func(dst vec, from address) { p.load(dst, from, false) }, p.loadFactor, p.addProduct
	if p.integer {
		load, loadFactor, addProduct = p.loadDotOperand, p.loadDotFactor, p.addDot
	}
	if p.pairs == nativePairs {
		addProduct = p.addPairProducts
	}
	for v, operand := range p.operands() {
		load(operand, at(regB, i*p.panelRowBytes()+v*p.vectorBytes()))
	}
	first := len(p.sums()) + p.vectors
	for r := range p.rows {
		factor := vec(first + r%min(p.registers-first, 2))
		loadFactor(factor, element(r))
		for v, sum := range p.row(r) {
			addProduct(sum, p.operands()[v], factor)
		}
	}
}
