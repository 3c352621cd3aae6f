package main

import "fmt"

// A pairMachine has the instructions for bfloat16 numbers. Each lane holds a pair of them, with the
// first in its low half.
type pairMachine interface {
	// hasBFloat16 reports whether some processors with this instruction set have addPairProducts.
	hasBFloat16() bool
	// addPairProducts adds the products of both halves of v and factor to sum.
	addPairProducts(sum, v, factor vec)
	// storeRounded rounds floats to bfloat16 and writes them. It overwrites src, and reports false, without
	// writing any code, if there is no instruction for this.
	storeRounded(to address, src vec) bool
	// halfMask returns a register that a product does not use while it adds. It may be the tail's mask.
	halfMask() vec
	shiftUp(dst, src vec)
	shiftDown(dst, src vec)
	// markNaN sets all bits of the lanes in which src is NaN, and clears the other lanes.
	markNaN(dst, src vec)
	// storeLowHalves writes the low half of each lane, whose high half must be zero. It overwrites src.
	storeLowHalves(to address, src vec)
}

// A pairForm says how a product multiplies pairs of bfloat16 numbers, if it does.
type pairForm int

const (
	noPairs pairForm = iota
	nativePairs
	widenedPairs
)

const highHalf = 0xffff0000

// bfloat16Kernels writes the products of pairs, and the kernels that round floats to make the pairs.
func (g *generator) bfloat16Kernels() {
	for rows := 1; rows <= tileRows; rows++ {
		for vectors := 1; vectors <= g.tile; vectors++ {
			size, index := fmt.Sprintf("%dx%d", rows, vectors), fmt.Sprintf("%d*const_maxTileVectors+%d", rows-1, vectors-1)
			g.kernel("widenedPairs"+size, "widenedPairs", index, productTile{generator: g, rows: rows, vectors: vectors, pairs: widenedPairs}.write)
			if g.hasBFloat16() {
				g.kernel("nativePairs"+size, "nativePairs", index, productTile{generator: g, rows: rows, vectors: vectors, pairs: nativePairs}.write)
			}
		}
	}
	for vectors := 1; g.hasBFloat16() && vectors <= g.tile/2; vectors++ {
		g.kernel(fmt.Sprint("tallPairs", vectors), "tallPairs", fmt.Sprint(vectors-1), productTile{generator: g, rows: 2 * tileRows, vectors: vectors, pairs: nativePairs}.write)
	}

	const first, second, scratch, nan, one, underHalf, mask vec = 0, 1, 2, 3, 4, 5, 6
	constants := func() {
		g.splatBits(one, 1)
		g.splatBits(underHalf, 0x7fff)
		g.splatBits(mask, highHalf)
	}
	// round leaves the nearest bfloat16 in the high half. Adding its last bit sends ties to the even one.
	round := func(x vec) {
		g.markNaN(nan, x)
		g.shiftDown(scratch, x)
		g.apply(bitAnd, scratch, scratch, one)
		g.apply(addInteger, x, x, underHalf)
		g.apply(addInteger, x, x, scratch)
		g.apply(bitOr, x, x, nan)
	}
	for i, name := range []string{"pairColumns", "pairColumnsNatively"} {
		g.kernel(name, "pairColumns", fmt.Sprint(i), func() {
			constants()
			g.eachRow(func() {
				g.move(ptrDst, rowDst)
				g.move(ptrA, rowA)
				g.repeat(rowLeft, "rowArgs_cols", func() { // counted in vectors
					g.load(first, at(ptrA, 0), false)
					if i == 0 || !g.storeRounded(at(ptrDst, 0), first) {
						round(first)
						g.shiftDown(first, first)
						g.storeLowHalves(at(ptrDst, 0), first)
					}
					g.addConst(ptrA, g.vectorBytes())
					g.addConst(ptrDst, g.vectorBytes()/2)
				})
			})
		})
	}
	g.kernel("pairRows", "pairRows", "0", func() {
		constants()
		g.eachRow(func() {
			g.move(ptrDst, rowDst)
			g.move(ptrA, rowA)
			g.move(ptrB, rowB)
			g.eachVector(rowLeft, "rowArgs_cols", 1, []gpr{ptrDst, ptrA, ptrB}, func(_ int, partial bool) {
				g.load(first, at(ptrA, 0), partial)
				g.load(second, at(ptrB, 0), partial)
				round(first)
				round(second)
				g.shiftDown(first, first)
				g.apply(bitAnd, second, second, mask)
				g.apply(bitOr, first, first, second)
				g.store(at(ptrDst, 0), first, partial)
			})
		})
	})
}

// runTall is run for a tile of twice the usual rows, all in one line. There are no registers for pointers to
// the lower rows, so those use the upper rows' pointers with a second index.
func (p productTile) runTall() {
	const lower = regU
	p.field(regDepth, "Product_back")
	p.stride(regT, "Product_A+Matrix_Stride")
	p.move(lower, regDepth)
	for range tileRows {
		p.addReg(lower, regT)
	}
	top := p.here()
	p.multiply(0, func(r int) address { return address{p.rowOfA(r % tileRows), []gpr{regDepth, lower}[r/tileRows], 0} })
	p.addConst(regB, p.panelRowBytes())
	p.addConst(lower, 4)
	p.stepWhile(regDepth, 4, top)
}

// runWidened is run for a processor without bfloat16 instructions. It takes each step twice, widening first
// the high halves and then the low ones to floats, which is the order of AVX512-BF16.
func (p productTile) runWidened() {
	mask, free := p.halfMask(), len(p.sums())+p.vectors
	p.splatBits(mask, highHalf)
	p.field(regDepth, "Product_back")
	top := p.here()
	p.prefetch(at(regAhead, 0), false)
	p.addReg(regAhead, regAheadStep)
	for _, widen := range []func(v vec){func(v vec) { p.apply(bitAnd, v, v, mask) }, func(v vec) { p.shiftUp(v, v) }} {
		for v, operand := range p.operands() {
			p.load(operand, at(regB, v*p.vectorBytes()), false)
			widen(operand)
		}
		for r := range p.rows {
			factor := vec(free + r%min(p.registers-free, 2))
			p.loadFactor(factor, address{p.rowOfA(r), regDepth, 0})
			widen(factor)
			for v, sum := range p.row(r) {
				p.addProduct(sum, p.operands()[v], factor)
			}
		}
	}
	p.addConst(regB, p.panelRowBytes())
	p.stepWhile(regDepth, 4, top)
	p.field(regT, "Product_Cols")
	p.setTail(regT, regU)
}

func (m *x86) hasBFloat16() bool { return m.wide }

// encodeBF16 writes an AVX512-BF16 instruction on registers, which Go's assembler lacks. Its EVEX prefix
// selects 512 bits, the prefix F3 and the opcode map 0F38, and holds the registers' upper bits inverted.
func (m *x86) encodeBF16(name string, opcode int, dst, a, b vec) {
	inverted := func(v vec, bit int) int { return ^int(v) >> bit & 1 }
	p0 := inverted(dst, 3)<<7 | inverted(b, 4)<<6 | inverted(b, 3)<<5 | inverted(dst, 4)<<4 | 0x02
	p1 := (^int(a)&15)<<3 | 0x06
	p2 := 0x40 | inverted(a, 4)<<3
	operands := 0xc0 | int(dst)&7<<3 | int(b)&7
	m.emit("LONG $0x%02x%02x%02x62; WORD $0x%02x%02x // %s %d, %d, %d", p2, p1, p0, operands, opcode, name, dst, a, b)
}

func (m *x86) addPairProducts(sum, v, factor vec) { m.encodeBF16("vdpbf16ps", 0x52, sum, v, factor) }

func (m *x86) storeRounded(to address, src vec) bool {
	if m.wide {
		m.encodeBF16("vcvtneps2bf16", 0x72, src, 0, src)
		m.emit("VMOVUPS Y%d, %s", src, m.a(to))
	}
	return m.wide
}

func (m *x86) halfMask() vec {
	if m.wide {
		return 31
	}
	return 15
}

func (m *x86) shiftUp(dst, src vec)   { m.shift("VPSLLD", 16, dst, src) }
func (m *x86) shiftDown(dst, src vec) { m.shift("VPSRLD", 16, dst, src) }

func (m *x86) markNaN(dst, src vec) {
	const unordered = 3
	if !m.wide {
		m.emit("VCMPPS $%d, %s, %[2]s, %s", unordered, m.v(src), m.v(dst))
		return
	}
	m.emit("VCMPPS $%d, %s, %[2]s, K2", unordered, m.v(src))
	m.emit("VPMOVM2D K2, %s", m.v(dst))
}

func (m *x86) storeLowHalves(to address, src vec) {
	if m.wide {
		m.emit("VPMOVDW %s, %s", m.v(src), m.a(to))
		return
	}
	m.emit("VEXTRACTI128 $1, Y%d, X%d", src, spareVec)
	m.emit("VPACKUSDW X%d, X%d, X%[2]d", spareVec, src)
	m.emit("VMOVUPS X%d, %s", src, m.a(to))
}

func (*neon) hasBFloat16() bool { return true }

func (m *neon) addPairProducts(sum, v, factor vec) {
	m.encode("bfdot by lane 0", 0x4f40f000, sum, v, factor)
}

func (m *neon) storeRounded(to address, src vec) bool {
	m.encode("bfcvtn", 0x0ea16800, src, src, 0)
	m.emit("FMOVD F%d, %s", src, m.a(to))
	return true
}

func (*neon) halfMask() vec            { return neonSpare }
func (m *neon) shiftUp(dst, src vec)   { m.emit("VSHL $16, V%d.S4, V%d.S4", src, dst) }
func (m *neon) shiftDown(dst, src vec) { m.emit("VUSHR $16, V%d.S4, V%d.S4", src, dst) }

func (m *neon) markNaN(dst, src vec) {
	m.encode("fcmeq", 0x4e20e400, dst, src, src)
	m.encode("not", 0x6e205800, dst, dst, 0)
}

func (m *neon) storeLowHalves(to address, src vec) {
	m.encode("xtn to halves", 0x0e612800, src, src, 0)
	m.emit("FMOVD F%d, %s", src, m.a(to))
}
