package main

import (
	"fmt"
	"slices"
)

// A byteMachine has the instructions that only the kernels on quantized tensors need.
type byteMachine interface {
	clearReg(r gpr)
	maxBytes(dst, src vec)
	toFloat(dst, src vec)
	// toInteger rounds to the nearest integer, and ties to even.
	toInteger(dst, src vec)
	// loadByteOrder loads what storeFourAsBytes takes as order.
	loadByteOrder(dst vec)
	// storeFourAsBytes writes four vectors of integers from 0 to 255 as bytes. It overwrites them.
	storeFourAsBytes(to address, src group, order vec)
}

func (m *x86) clearReg(r gpr)         { m.emit("XORQ %s, %[1]s", m.r(r)) }
func (m *x86) maxBytes(dst, src vec)  { m.emit("VPMAXUB %s, %s, %[2]s", m.v(src), m.v(dst)) }
func (m *x86) toFloat(dst, src vec)   { m.emit("VCVTDQ2PS %s, %s", m.v(src), m.v(dst)) }
func (m *x86) toInteger(dst, src vec) { m.emit("VCVTPS2DQ %s, %s", m.v(src), m.v(dst)) }

// loadByteOrder loads the permutation that undoes the packing instructions' interleaving of 128-bit parts.
func (m *x86) loadByteOrder(dst vec) {
	parts := m.describe().lanes / 4
	order := make([]uint32, 4*parts)
	for i := range order {
		order[i] = uint32(i%parts*4 + i/parts)
	}
	m.emit("VMOVUPS constants<>+%d(SB), %s", 4*m.constantVector(order), m.v(dst))
}

// constantVector returns the index of some consecutive constants, and adds them if they are new.
func (l *listing) constantVector(lanes []uint32) int {
	for i := range len(l.constants) - len(lanes) + 1 {
		if slices.Equal(l.constants[i:i+len(lanes)], lanes) {
			return i
		}
	}
	l.constants = append(l.constants, lanes...)
	return len(l.constants) - len(lanes)
}

func (m *x86) storeFourAsBytes(to address, src group, order vec) {
	m.emit("VPACKSSDW %s, %s, %[2]s", m.v(src[1]), m.v(src[0]))
	m.emit("VPACKSSDW %s, %s, %[2]s", m.v(src[3]), m.v(src[2]))
	m.emit("VPACKUSWB %s, %s, %[2]s", m.v(src[2]), m.v(src[0]))
	m.emit("VPERMD %s, %s, %[1]s", m.v(src[0]), m.v(order))
	m.store(to, src[0], false)
}

func (m *neon) clearReg(r gpr)         { m.emit("MOVD ZR, R%d", r) }
func (m *neon) maxBytes(dst, src vec)  { m.encode("umax", 0x6e206400, dst, dst, src) }
func (m *neon) toFloat(dst, src vec)   { m.encode("scvtf", 0x4e21d800, dst, src, 0) }
func (m *neon) toInteger(dst, src vec) { m.encode("fcvtns", 0x4e21a800, dst, src, 0) }
func (*neon) loadByteOrder(vec)        {}

func (m *neon) storeFourAsBytes(to address, src group, _ vec) {
	m.emit("VUZP1 V%d.H8, V%d.H8, V%[2]d.H8", src[1], src[0])
	m.emit("VUZP1 V%d.H8, V%d.H8, V%[2]d.H8", src[3], src[2])
	m.emit("VUZP1 V%d.B16, V%d.B16, V%[2]d.B16", src[2], src[0])
	m.store(to, src[0], false)
}

// Vector registers of the kernels that write bytes. AVX2's storeBytes uses register 11.
const (
	byteRange vec = 4 + iota
	_
	_
	byteOrder
	byteT
	byteU
	byteScaleA
	_
	byteScaleB
	byteOffset
)

func (g *generator) byteKernels() {
	g.kernel("requantize", "requantize", "0", g.requantize)
	g.kernel("addBytes", "addBytes", "0", g.addBytes)
	g.kernel("maxBytes", "maxBytes", "0", func() {
		g.eachRow(func() {
			g.move(ptrDst, rowDst)
			g.move(ptrA, rowA)
			g.eachVector(rowLeft, "rowArgs_cols", 1, []gpr{ptrDst, ptrA}, func(_ int, partial bool) {
				g.load(0, at(ptrDst, 0), partial)
				g.load(1, at(ptrA, 0), partial)
				g.maxBytes(0, 1)
				g.store(at(ptrDst, 0), 0, partial)
			})
		})
	})
	for form, w := range []byteWindowTile{{}, {cols: 3, stride: 1}, {cols: 3, stride: 2}, {cols: 5, stride: 1}, {cols: 5, stride: 2}} {
		w.generator = g
		g.kernel(fmt.Sprintf("byteWindow%dBy%d", w.cols, w.stride), "byteWindow", fmt.Sprint(form), w.write)
	}
}

// loadByteRange loads a ByteRange into the three registers from first on.
func (g *generator) loadByteRange(field string, first vec) {
	for i, name := range []string{"Low", "High", "Zero"} {
		g.splatField(first+vec(i), field+"+ByteRange_"+name)
	}
}

// roundToBytes turns floats into integers from 0 to 255, by the ByteRange in the registers from first on.
func (g *generator) roundToBytes(x group, first vec) {
	g.do(largest, x, x, group{first})
	g.do(atMost, x, x, group{first + 1})
	g.each(g.toInteger, x, x)
	g.do(addInteger, x, x, group{first + 2})
}

// finishAsBytes requantizes a tile of an integer product as it stores it.
func (p productTile) finishAsBytes() {
	const out = "ByteProduct_Out+ByteOutput_"
	first := vec(len(p.sums()))
	order, scale, offset := first+3, first+4, first+5
	p.loadByteRange(out+"To", first)
	p.field(regT, out+"Scale")
	p.field(regU, out+"Offset")
	for v := range p.vectors {
		p.load(scale, at(regT, v*p.vectorBytes()), false)
		p.load(offset, at(regU, v*p.vectorBytes()), false)
		for r := range p.rows {
			sum := p.row(r)[v]
			p.toFloat(sum, sum)
			p.mulAdd(sum, sum, scale, offset)
		}
	}
	if p.vectors == 4 {
		p.loadByteOrder(order)
	}
	p.field(regB, "Product_atC")
	p.field(regT, out+"Dst")
	for r := range p.rows {
		p.roundToBytes(p.row(r), first)
		if p.vectors == 4 {
			p.storeFourAsBytes(address{regT, regB, 0}, p.row(r), order)
		}
		for v := 0; v < p.vectors && p.vectors != 4; v++ {
			p.storeBytes(address{regT, regB, v * p.lanes}, p.row(r)[v])
		}
		p.addField(regB, out+"Dst+Bytes_Stride")
	}
	p.setField("Product_atC", regB)
}

// writeBytes writes as many vectors as a field says to ptrDst as bytes. compute fills some registers with the next floats.
func (g *generator) writeBytes(field string, compute func(x group)) {
	g.field(rowLeft, field)
	for _, n := range []int{4, 1} {
		top, done, x := g.here(), g.newLabel(), span(0, n)
		g.jumpIfLess(rowLeft, n, done)
		compute(x)
		g.roundToBytes(x, byteRange)
		if n == 1 {
			g.storeBytes(at(ptrDst, 0), x[0])
		} else {
			g.storeFourAsBytes(at(ptrDst, 0), x, byteOrder)
		}
		g.addConst(ptrDst, n*g.lanes)
		g.addConst(rowLeft, -n)
		g.jump(top)
		g.label(done)
	}
}

func (g *generator) requantize() {
	g.loadByteRange("requantizeArgs_to", byteRange)
	g.loadByteOrder(byteOrder)
	g.field(rowDst, "requantizeArgs_dst")
	g.field(rowA, "requantizeArgs_sums")
	g.stride(rowB, "requantizeArgs_sums+Matrix_Stride")
	g.repeat(rowCount, "requantizeArgs_rows", func() {
		g.move(ptrDst, rowDst)
		g.move(ptrA, rowA)
		g.field(ptrB, "requantizeArgs_scale")
		g.field(ptrC, "requantizeArgs_offset")
		g.writeBytes("requantizeArgs_vectors", func(x group) {
			for i, v := range x {
				g.loadNarrow(byteT, at(ptrA, i*g.vectorBytes()), "Int32")
				g.load(byteU, at(ptrB, i*g.vectorBytes()), false)
				g.load(v, at(ptrC, i*g.vectorBytes()), false)
				g.mulAdd(v, byteT, byteU, v)
			}
			for _, p := range []gpr{ptrA, ptrB, ptrC} {
				g.addConst(p, len(x)*g.vectorBytes())
			}
		})
		g.addField(rowDst, "requantizeArgs_dst+Bytes_Stride")
		g.addReg(rowA, rowB)
	})
}

func (g *generator) addBytes() {
	g.loadByteRange("addBytesArgs_sum+ByteSum_To", byteRange)
	g.loadByteOrder(byteOrder)
	g.splatField(byteScaleA, "addBytesArgs_sum+ByteSum_ScaleA")
	g.splatField(byteScaleB, "addBytesArgs_sum+ByteSum_ScaleB")
	g.splatField(byteOffset, "addBytesArgs_sum+ByteSum_Offset")
	g.field(ptrDst, "addBytesArgs_dst")
	g.field(ptrA, "addBytesArgs_a")
	g.field(ptrB, "addBytesArgs_b")
	g.writeBytes("addBytesArgs_vectors", func(x group) {
		for i, v := range x {
			g.loadNarrow(v, at(ptrB, i*g.lanes), "Uint8")
			g.loadNarrow(byteT, at(ptrA, i*g.lanes), "Uint8")
			g.mulAdd(v, v, byteScaleB, byteOffset)
			g.mulAdd(v, byteT, byteScaleA, v)
		}
		g.addConst(ptrA, len(x)*g.lanes)
		g.addConst(ptrB, len(x)*g.lanes)
	})
}

// A byteWindowTile sums the windows of eight neighbouring pixels, a vector of channels at a time. If cols is set,
// there are that many taps across and windows are stride taps apart, so a loaded vector serves several pixels.
type byteWindowTile struct {
	*generator
	cols, stride int
}

const byteWindowPixels = 8

// Registers of a byteWindowTile.
const (
	tapTileSrc gpr = 1 + iota
	tapTileDst
	tapChannel
	tapVectors
	tapLines
	tapRows
	tapCols
	tapSrc
	tapWeight
	tapAt
	tapStep
	tapPixels
)

func (w byteWindowTile) write() {
	sums := span(0, byteWindowPixels)
	w.field(tapTileSrc, "ByteWindow_Src")
	w.clearReg(tapTileDst)
	w.field(tapPixels, "ByteWindow_Pixels")
	w.field(tapStep, "ByteWindow_step")
	w.repeatInPlace(tapAt, "ByteWindow_tiles", func() {
		w.clearReg(tapChannel)
		w.repeat(tapVectors, "ByteWindow_vectors", func() {
			w.move(tapWeight, tapChannel)
			w.toBytes(tapWeight)
			w.addField(tapWeight, "ByteWindow_Weights")
			w.load(sums[0], at(tapWeight, 0), false)
			w.each(w.copyVec, sums[1:], sums[:1])
			w.field(tapLines, "ByteWindow_Lines")
			w.repeat(tapRows, "ByteWindow_rows", func() {
				w.loadInt(tapSrc, at(tapLines, 0))
				w.addConst(tapLines, 8)
				w.addReg(tapSrc, tapTileSrc)
				w.addReg(tapSrc, tapChannel)
				w.rowOfTaps(sums)
			})
			w.field(tapAt, "ByteWindow_Out+ByteOutput_Dst")
			w.ifNonZero(tapAt, func() { w.finishAsBytes(sums) }, func() { w.finish(sums) })
			w.addConst(tapChannel, w.lanes)
		})
		w.addField(tapTileSrc, "ByteWindow_tileSrcBytes")
		w.addField(tapTileDst, "ByteWindow_tileDstBytes")
		w.addConst(tapPixels, -byteWindowPixels)
	})
}

func (w byteWindowTile) finish(sums group) {
	w.move(tapAt, tapChannel)
	w.toBytes(tapAt)
	w.addReg(tapAt, tapTileDst)
	w.addField(tapAt, "ByteWindow_Dst")
	for _, sum := range sums {
		w.toInteger(sum, sum)
		w.store(at(tapAt, 0), sum, false)
		w.addField(tapAt, "ByteWindow_rowBytes")
	}
}

// finishAsBytes requantizes the sums, and stores those of the pixels that exist. tapAt has the output's address.
func (w byteWindowTile) finishAsBytes(sums group) {
	const out, first, scale, offset = "ByteWindow_Out+ByteOutput_", byteWindowPixels, 12, 13
	w.loadByteRange(out+"To", first)
	for i, table := range []string{"Scale", "Offset"} {
		w.move(tapSrc, tapChannel)
		w.toBytes(tapSrc)
		w.addField(tapSrc, out+table)
		w.load(vec(scale+i), at(tapSrc, 0), false)
	}
	w.fma(sums, sums, group{scale}, group{offset})
	w.roundToBytes(sums, first)
	w.addReg(tapAt, tapTileDst)
	w.addReg(tapAt, tapChannel)
	w.field(tapSrc, out+"Dst+Bytes_Stride")
	done := w.newLabel()
	for p, sum := range sums {
		w.jumpIfLess(tapPixels, p+1, done)
		w.storeBytes(at(tapAt, 0), sum)
		w.addReg(tapAt, tapSrc)
	}
	w.label(done)
}

func (w byteWindowTile) rowOfTaps(sums group) {
	x, weights := vec(len(sums)), span(len(sums)+1, max(w.cols, 1))
	multiply := func(loads, stride int) {
		for _, weight := range weights {
			w.addField(tapWeight, "ByteWindow_rowBytes")
			w.load(weight, at(tapWeight, 0), false)
		}
		w.move(tapAt, tapSrc)
		for col := range loads {
			w.loadNarrow(x, at(tapAt, 0), "Uint8")
			w.addReg(tapAt, tapStep)
			for p, sum := range sums {
				if tap := col - p*stride; tap >= 0 && tap < len(weights) {
					w.mulAdd(sum, x, weights[tap], sum)
				}
			}
		}
	}
	if w.cols > 0 {
		multiply((len(sums)-1)*w.stride+w.cols, w.stride)
		return
	}
	w.repeat(tapCols, "ByteWindow_Cols", func() {
		multiply(len(sums), 1)
		w.addField(tapSrc, "ByteWindow_ColStep")
	})
}
