package main

import (
	"fmt"
	"math"
)

// A blockMachine has the instructions for weights that are quantized in blocks.
type blockMachine interface {
	storeFirstLane(to address, src vec)
	// nibblesToFloats reads the halves of a vector's worth of bytes, with the help of what loadNibbleConstant gave.
	nibblesToFloats(low, high vec, from address, constant vec)
	loadNibbleConstant(dst vec)
	// blockRows returns the height of a blockTile.
	blockRows() int
	// loadBlockConstants fills the register that the next two take as mask.
	loadBlockConstants(mask vec, nibbles bool)
	// loadBlockWeights reads a vector of quads into first. If they hold nibbles, second gets the high ones.
	loadBlockWeights(first, second vec, from address, mask vec, nibbles bool)
	// addBlockDot adds the products of what loadBlockWeights gave with a factor's signed bytes.
	addBlockDot(sum, weights, second, factor vec, nibbles bool)
}

func (m *x86) storeFirstLane(to address, src vec) { m.emit("VMOVSS X%d, %s", src, m.a(to)) }

// loadNibbleConstant gives AVX-512 the 16 possible values, and AVX2 a mask.
func (m *x86) loadNibbleConstant(dst vec) {
	if !m.wide {
		m.splatBits(dst, 15)
		return
	}
	values := make([]uint32, 16)
	for i := range values {
		values[i] = math.Float32bits(float32(i))
	}
	m.emit("VMOVUPS constants<>+%d(SB), %s", 4*m.constantVector(values), m.v(dst))
}

func (m *x86) nibblesToFloats(low, high vec, from address, constant vec) {
	m.emit("VPMOVZXBD %s, %s", m.a(from), m.v(low))
	m.shift("VPSRLD", 4, high, low)
	if m.wide { // the permutation reads only the low four bits of an index
		m.emit("VPERMPS %s, %s, %[2]s", m.v(constant), m.v(low))
		m.emit("VPERMPS %s, %s, %[2]s", m.v(constant), m.v(high))
		return
	}
	m.apply(bitAnd, low, low, constant)
	m.toFloat(low, low)
	m.toFloat(high, high)
}

func (m *x86) blockRows() int {
	if m.wide {
		return tileRows
	}
	return 4
}

// AVX2 adds pairs of 16-bit products by multiplying them with ones.
const blockOnes, blockSpare vec = 13, 14

func (m *x86) loadBlockConstants(mask vec, nibbles bool) {
	if nibbles {
		m.splatBits(mask, 0x0f0f0f0f)
	} else {
		m.splatBits(mask, 0x80808080)
	}
	if !m.wide {
		m.splatBits(blockOnes, 0x00010001)
	}
}

// loadBlockWeights makes the weights unsigned, as the instructions need. AVX-512 adds 128. That would saturate AVX2's
// products, so AVX2 takes their magnitudes and later gives their signs to the factor.
func (m *x86) loadBlockWeights(first, second vec, from address, mask vec, nibbles bool) {
	m.load(first, from, false)
	switch {
	case nibbles:
		m.shift("VPSRLD", 4, second, first)
		m.apply(bitAnd, first, first, mask)
		m.apply(bitAnd, second, second, mask)
	case m.wide:
		m.apply(bitXor, first, first, mask)
	default:
		m.emit("VPABSB %s, %s", m.v(first), m.v(second))
	}
}

func (m *x86) addBlockDot(sum, weights, second, factor vec, nibbles bool) {
	if m.wide {
		m.emit("VPDPBUSD %s, %s, %s", m.v(factor), m.v(weights), m.v(sum))
		return
	}
	if !nibbles {
		m.emit("VPSIGNB %s, %s, %s", m.v(weights), m.v(factor), m.v(blockSpare))
		weights, factor = second, blockSpare
	}
	m.emit("VPMADDUBSW %s, %s, %s", m.v(factor), m.v(weights), m.v(blockSpare))
	m.emit("VPMADDWD %s, %s, %[2]s", m.v(blockOnes), m.v(blockSpare))
	m.apply(addInteger, sum, sum, blockSpare)
}

func (m *neon) storeFirstLane(to address, src vec) { m.emit("FMOVS F%d, %s", src, m.a(to)) }

func (*neon) loadNibbleConstant(vec) {}

func (m *neon) nibblesToFloats(low, high vec, from address, _ vec) {
	m.loadNarrow(low, from, "LowNibble")
	m.loadNarrow(high, from, "HighNibble")
}

func (*neon) blockRows() int { return tileRows }

func (m *neon) loadBlockConstants(mask vec, _ bool) { m.splatBits(mask, 0x0f0f0f0f) }

func (m *neon) loadBlockWeights(first, second vec, from address, mask vec, nibbles bool) {
	m.load(first, from, false)
	if nibbles {
		m.emit("VUSHR $4, V%d.B16, V%d.B16", first, second)
		m.apply(bitAnd, first, first, mask)
	}
}

func (m *neon) addBlockDot(sum, weights, _, factor vec, _ bool) { m.addDot(sum, weights, factor) }

func (g *generator) blockKernels() {
	for _, kind := range []string{"Uint8", "Int8", "LowNibble", "Float16", "BFloat16"} {
		g.kernel("narrowRow"+kind, "narrowRow", "const_"+kind, func() { g.narrowRow(kind) })
	}
	g.kernel("quantizeBlocks", "quantizeBlocks", "0", g.quantizeBlocks)
	for form, name := range []string{"Bytes", "Nibbles"} {
		for rows := 1; rows <= g.blockRows(); rows++ {
			for vectors := 1; vectors <= g.tile/2; vectors++ {
				index := fmt.Sprintf("%d*const_maxBlockVectors+%d", form*tileRows+rows-1, vectors-1)
				tile := blockTile{productTile{generator: g, rows: rows, vectors: vectors}, form == 1}
				g.kernel(fmt.Sprintf("block%s%dx%d", name, rows, vectors), "blockProduct", index, tile.write)
			}
		}
	}
}

// narrowRow multiplies one row by a whole panel of narrow weights, which it converts in registers.
func (g *generator) narrowRow(kind string) {
	const a, scale, zero, left = gpr(1), gpr(2), gpr(3), gpr(4)
	p, n := productTile{generator: g, rows: 1, vectors: g.tile}, g.tile
	sums, scales, offsets := p.sums(), span(2*n, n), span(3*n, n)
	weights, factors, shift, constant := span(4*n, 2), span(4*n+2, 2), vec(4*n+4), vec(4*n+5)
	size, scaled := 2, kind != "Float16" && kind != "BFloat16"
	if scaled {
		size = 1
	}
	if kind != "LowNibble" {
		weights, factors = weights[:1], factors[:1]
	}
	p.start(false)
	g.field(a, "Product_A")
	g.field(regB, "NarrowProduct_Weights")
	g.field(scale, "NarrowProduct_Scales")
	g.field(zero, "NarrowProduct_Zeros")
	g.splatField(shift, "NarrowProduct_Shift")
	g.loadNibbleConstant(constant)
	g.field(regDepth, "NarrowProduct_firstSteps")
	g.repeat(left, "NarrowProduct_blocks", func() {
		if scaled {
			g.read(scales, scale, false)
			g.addConst(scale, p.panelRowBytes())
			g.each(g.copyVec, offsets, group{shift})
			g.ifNonZero(zero, func() {
				g.read(p.operands(), zero, false)
				g.addConst(zero, p.panelRowBytes())
				g.do(subtract, offsets, offsets, p.operands())
			}, nil)
			g.do(multiply, offsets, offsets, scales)
		}
		top := g.here()
		for i, factor := range factors {
			g.loadFactor(factor, at(a, 4*i))
		}
		for v, sum := range sums {
			if from := at(regB, v*g.lanes*size); len(weights) == 2 {
				g.nibblesToFloats(weights[0], weights[1], from, constant)
			} else {
				g.loadNarrow(weights[0], from, kind)
			}
			for i, w := range weights {
				if scaled {
					g.mulAdd(w, w, scales[v], offsets[v])
				}
				g.addProduct(sum, w, factors[i])
			}
		}
		g.prefetch(at(regB, 1024), true)
		g.addConst(a, 4*len(factors))
		g.addConst(regB, n*g.lanes*size)
		g.stepWhile(regDepth, -1, top)

		notLast := g.newLabel()
		g.field(regDepth, "NarrowProduct_firstSteps")
		g.move(regT, left)
		g.addConst(regT, -1)
		g.stepWhile(regT, -1, notLast)
		g.field(regDepth, "NarrowProduct_lastSteps")
		g.label(notLast)
	})
	g.activate("Product_then", sums, len(sums), regT)
	p.finish(false)
}

// quantizeBlocks writes blocks of signed bytes, each followed by the trailer that kernel.QuantizeBlocks describes.
func (g *generator) quantizeBlocks() {
	const x, top, total, inverse, t, rounder, magnitude, levels = 0, 1, 2, 3, 4, 5, 6, 7
	eachVector := func(body func()) {
		g.move(ptrA, rowA)
		g.repeat(rowLeft, "quantizeBlocksArgs_vectors", func() {
			g.load(x, at(ptrA, 0), false)
			g.addConst(ptrA, g.vectorBytes())
			body()
		})
	}
	g.copyVec(rounder, g.number(3 << 22)[0])
	g.copyVec(levels, g.number(127)[0])
	g.splatBits(magnitude, 1<<31-1)
	g.field(rowA, "quantizeBlocksArgs_src")
	g.field(ptrDst, "quantizeBlocksArgs_dst")
	g.repeat(rowCount, "quantizeBlocksArgs_blocks", func() {
		g.splatField(top, "quantizeBlocksArgs_floor")
		eachVector(func() {
			g.apply(bitAnd, x, x, magnitude)
			g.apply(largest, top, x, top)
		})
		g.reduce(largest, top, t)
		g.apply(divide, inverse, levels, top)
		g.zero(group{total})
		eachVector(func() {
			g.apply(multiply, x, x, inverse)
			g.apply(add, x, x, rounder)
			g.apply(subtract, t, rounder, x)
			g.apply(add, total, total, t)
			g.storeBytes(at(ptrDst, 0), x)
			g.addConst(ptrDst, g.lanes)
		})
		g.reduce(add, total, t)
		g.apply(divide, top, top, levels)
		g.apply(subtract, t, total, total) // NaN if the block has an element that is not finite
		g.apply(add, top, top, t)
		g.storeFirstLane(at(ptrDst, 0), top)
		g.storeFirstLane(at(ptrDst, 4), total)
		g.splatField(t, "quantizeBlocksArgs_centre")
		g.apply(multiply, t, t, total)
		g.toInteger(t, t)
		g.storeFirstLane(at(ptrDst, 8), t)
		g.addConst(ptrDst, blockTrailer)
		g.move(rowA, ptrA)
	})
}

const blockTrailer, blockStep = 12, 16

// A blockTile is a productTile whose operands are both quantized in blocks. It sums each block in integers, and then
// scales that and adds it to its floats.
type blockTile struct {
	productTile
	nibbles bool
}

func (b blockTile) integers(row int) group { return span((b.rows+row)*b.vectors, b.vectors) }

func (b blockTile) write() {
	const scale, zero = regAhead, regAheadStep
	free := 2 * len(b.sums())
	first, second, factor, mask := span(free, b.vectors), span(free+b.vectors, b.vectors), vec(free+2*b.vectors), vec(free+2*b.vectors+1)
	ofRow := func(r, offset int) address { return address{b.rowOfA(r), regDepth, offset} }
	b.field(regT, "Product_Cols")
	b.setTail(regT, regU)
	b.repeatInPlace(regT, "Product_tiles", func() {
		b.findRows()
		b.wholeOrPartial(b.start)
		b.loadBlockConstants(mask, b.nibbles)
		b.field(regB, "NarrowProduct_Weights")
		b.field(scale, "NarrowProduct_Scales")
		b.field(zero, "NarrowProduct_Zeros")
		b.field(regDepth, "Product_back")
		top := b.here()
		b.move(regT, regDepth)
		b.addField(regT, "NarrowProduct_Block")
		for r := range b.rows {
			b.splat(b.integers(r)[0], address{b.rowOfA(r), regT, 8})
			b.each(b.copyVec, b.integers(r)[1:], b.integers(r)[:1])
		}
		b.repeat(regU, "NarrowProduct_firstSteps", func() { b.step(first, second, factor, mask) })

		b.ifNonZero(zero, func() {
			b.read(second, zero, false)
			b.addConst(zero, b.panelRowBytes())
			for r := range b.rows {
				b.each(b.toFloat, b.integers(r), b.integers(r))
				b.splat(factor, ofRow(r, 4))
				b.fma(b.integers(r), second, group{factor}, b.integers(r))
			}
		}, func() {
			all := span(len(b.sums()), len(b.sums()))
			b.each(b.toFloat, all, all)
		})
		b.read(first, scale, false)
		b.addConst(scale, b.panelRowBytes())
		for r := range b.rows {
			b.splat(factor, ofRow(r, 0))
			b.do(multiply, b.integers(r), b.integers(r), group{factor})
			b.fma(b.row(r), b.integers(r), first, b.row(r))
		}
		b.stepWhile(regDepth, blockTrailer, top)
		b.activate("Product_then", b.sums(), len(b.sums()), regT)
		b.wholeOrPartial(b.finish)
	})
}

// step adds the products of the next blockStep elements.
func (b blockTile) step(first, second group, factor, mask vec) {
	halves := []group{first}
	if b.nibbles {
		halves = append(halves, second)
	}
	loads := blockStep / 4 / len(halves)
	for i := range loads {
		for v := range b.vectors {
			b.loadBlockWeights(first[v], second[v], at(regB, i*b.panelRowBytes()+v*b.vectorBytes()), mask, b.nibbles)
		}
		for half, weights := range halves {
			for r := range b.rows {
				b.loadFactor(factor, address{b.rowOfA(r), regDepth, 4 * (i*len(halves) + half)})
				for v, sum := range b.integers(r) {
					b.addBlockDot(sum, weights[v], second[v], factor, b.nibbles)
				}
			}
		}
	}
	b.addConst(regB, loads*b.panelRowBytes())
	b.addConst(regDepth, blockStep)
}
