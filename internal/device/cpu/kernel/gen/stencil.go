package main

import "fmt"

const stencilPixels = 8

// A stencilTile computes neighbouring pixels of one vector of channels, for tile after tile and line after line.
type stencilTile struct {
	*generator
	pixelStride int
	grouped     bool // each loaded vector is permuted, once for each input channel of a group
}

func (g *generator) stencils() {
	for i := range 4 {
		s := stencilTile{g, 1 + i%2, i >= 2}
		g.kernel(fmt.Sprintf("stencil%d", i), "stencil", fmt.Sprint(i), s.write)
	}
	g.kernel("spread", "spread", "0", g.spread)
}

// Registers of a stencil.
const (
	stSrc gpr = 1 + iota
	stDst
	stLeft
	stRow
	stRows
	stPlane
	stPlanes
	stSources
	stInputs
	stWeights
	stTap
	stTaps
	stT
)

// Vector registers of a stencil, after its sums.
const (
	stPixel vec = stencilPixels + iota
	stPermutation
	stFirstWeight
)

// times runs body as often as a field says, which may be never.
func (g *generator) times(counter gpr, field string, body func()) {
	g.field(counter, field)
	g.ifNonZero(counter, func() {
		top := g.here()
		body()
		g.stepWhile(counter, -1, top)
	}, nil)
}

// eitherTail runs f for whole vectors if a field is zero, and otherwise for partial ones.
func (g *generator) eitherTail(scratch gpr, field string, f func(partial bool)) {
	g.field(scratch, field)
	g.ifNonZero(scratch, func() { f(true) }, func() { f(false) })
}

func (s stencilTile) write() {
	s.field(stLeft, "Stencil_Channels")
	s.setTail(stLeft, stT)
	s.repeatInPlace(stT, "Stencil_lines", func() {
		s.startLine(stSrc, "Stencil_Src", "Stencil_atSrc", "Stencil_lineBytes")
		s.startLine(stDst, "Stencil_Dst", "Stencil_atDst", "Stencil_dstLineBytes")
		s.field(stLeft, "Stencil_Pixels")
		s.tiles()
	})
}

// startLine points dst at this line, and records where the next one is.
func (s stencilTile) startLine(dst gpr, base, position, step string) {
	s.field(dst, base)
	s.field(stT, position)
	s.addReg(dst, stT)
	s.addField(stT, step)
	s.setField(position, stT)
}

func (s stencilTile) tiles() {
	sums, top, done := span(0, stencilPixels), s.here(), s.newLabel()
	s.field(stTap, "Stencil_Bias")
	s.ifNonZero(stTap, func() {
		s.eitherTail(stT, "Stencil_tail", func(partial bool) { s.read(sums[:1], stTap, partial) })
	}, func() { s.zero(sums[:1]) })
	s.each(s.copyVec, sums[1:], sums[:1])

	s.field(stWeights, "Stencil_Weights")
	s.move(stRow, stSrc)
	s.repeat(stRows, "Stencil_Rows", func() {
		s.move(stPlane, stRow)
		s.repeat(stPlanes, "Stencil_Planes", func() {
			s.eachInput(func() { s.rowOfTaps(sums) })
			s.addField(stPlane, "Stencil_planeBytes")
		})
		s.addField(stRow, "Stencil_rowBytes")
	})

	s.activate("Stencil_then", sums, stencilPixels, stT)
	s.eitherTail(stT, "Stencil_tail", func(partial bool) {
		for p, sum := range sums {
			s.store(at(stDst, 0), sum, partial)
			s.addField(stDst, "Stencil_dstPixelBytes")
			s.jumpIfLess(stLeft, p+2, done)
		}
	})
	s.addConst(stSrc, stencilPixels*s.pixelStride*s.vectorBytes())
	s.addConst(stLeft, -stencilPixels)
	s.jump(top)
	s.label(done)
}

func (s stencilTile) eachInput(body func()) {
	if !s.grouped {
		body()
		return
	}
	s.field(stSources, "Stencil_Sources")
	s.repeat(stInputs, "Stencil_inputs", func() {
		s.loadPermutation(stPermutation, at(stSources, 0))
		s.addConst(stSources, s.vectorBytes())
		body()
	})
}

// rowOfTaps takes the taps of a row up to three at a time, so that a loaded pixel serves several sums.
func (s stencilTile) rowOfTaps(sums group) {
	s.move(stTap, stPlane)
	for i, field := range []string{"Stencil_triples", "Stencil_pairs", "Stencil_singles"} {
		weights := span(int(stFirstWeight), 3-i)
		s.times(stTaps, field, func() {
			s.read(weights, stWeights, false)
			s.addConst(stWeights, len(weights)*s.vectorBytes())
			s.addTaps(sums, weights)
			if len(weights) == 1 {
				s.addField(stTap, "Stencil_stepBytes")
			} else {
				s.addConst(stTap, len(weights)*s.vectorBytes())
			}
		})
	}
}

func (s stencilTile) addTaps(sums, weights group) {
	for col := range (len(sums)-1)*s.pixelStride + len(weights) {
		if col%s.pixelStride >= len(weights) {
			continue
		}
		s.load(stPixel, at(stTap, col*s.vectorBytes()), false)
		if s.grouped {
			s.permute(stPixel, stPermutation)
		}
		for p, sum := range sums {
			if tap := col - p*s.pixelStride; tap >= 0 && tap < len(weights) {
				s.mulAdd(sum, stPixel, weights[tap], sum)
			}
		}
	}
}

func (g *generator) spread() {
	const dstLine, srcLine, lines, dst, src, step, count, scratch gpr = 1, 2, 3, 4, 5, 6, 7, 8
	const zero, pixel vec = 0, 1
	g.field(count, "Spread_Channels")
	g.setTail(count, scratch)
	g.field(dstLine, "Spread_Dst")
	g.field(srcLine, "Spread_Src")
	g.stride(step, "Spread_Src+Matrix_Stride")
	g.zero(group{zero})
	put := func(v vec) {
		g.store(at(dst, 0), v, false)
		g.addConst(dst, g.vectorBytes())
	}
	g.repeat(lines, "Spread_Lines", func() {
		g.move(dst, dstLine)
		g.move(src, srcLine)
		g.times(count, "Spread_Before", func() { put(zero) })
		g.eitherTail(scratch, "Spread_tail", func(partial bool) {
			g.times(count, "Spread_Pixels", func() {
				g.load(pixel, at(src, 0), partial)
				g.prefetch(at(src, 64), false) // for the next vectors of channels
				g.addReg(src, step)
				put(pixel)
			})
		})
		g.times(count, "Spread_After", func() { put(zero) })
		g.stride(scratch, "Spread_DstLine")
		g.addReg(dstLine, scratch)
		g.stride(scratch, "Spread_SrcLine")
		g.addReg(srcLine, scratch)
	})
}

func (m *x86) loadPermutation(dst vec, from address) { m.load(dst, from, false) }

func (m *x86) permute(v, permutation vec) {
	m.emit("VPERMPS %s, %s, %[1]s", m.v(v), m.v(permutation))
}

// loadPermutation turns the number of each lane into the numbers of its four bytes.
func (m *neon) loadPermutation(dst vec, from address) {
	m.load(dst, from, false)
	m.splatBits(neonSpare, 0x04040404)
	m.apply(multiplyInteger, dst, dst, neonSpare)
	m.splatBits(neonSpare, 0x03020100)
	m.apply(addInteger, dst, dst, neonSpare)
}

func (m *neon) permute(v, permutation vec) { m.encode("tbl", 0x4e000000, v, v, permutation) }
