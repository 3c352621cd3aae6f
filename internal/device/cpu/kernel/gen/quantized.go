package main

import (
	"math"

	"github.com/ebb/ebb/internal/ir/quant"
)

// These repeat the constants of package kernel, which describes a rounded block.
const (
	quantizedRows = 4

	roundedLen    = 32
	roundedScale  = roundedLen
	roundedSum    = roundedScale + 4
	roundedStarts = roundedSum + 4
	roundedBytes  = roundedStarts + 8
)

// A quantizedType is how one machine multiplies by one quantized type.
type quantizedType struct {
	*generator
	layout *quant.Layout
	// The kernel multiplies by each weight's integer as it lies in memory, which is centre too large. It makes up for
	// that by starting each sum from -centre times the sum of the factors.
	centre int
	// A run is the elements whose products are added as integers.
	run int
	// limited means that even a run could overflow, unless the factors are rounded more coarsely.
	limited bool
}

func (g *generator) quantizedType(l *quant.Layout) quantizedType {
	q, bits := quantizedType{generator: g, layout: l, centre: l.Centre, run: l.GroupLen()}, l.Elements[0].Bits()
	if bits == 8 && g.unsignedWeights() {
		q.centre = 128 // packing has added it
	}
	overflows := func() bool {
		return g.sumsInHalves() && max(q.centre, 1<<bits-1-q.centre)*127*q.run/2 > math.MaxInt16
	}
	if overflows() {
		q.run = roundedLen / 2
	}
	q.limited = overflows()
	return q
}

// round writes the rounded blocks of one row.
func (q quantizedType) round() {
	const src, dst, left = gpr(1), gpr(2), gpr(3)
	x := span(0, roundedLen/q.lanes)
	r := span(len(x), 9)
	top, total, t, u, magnitude, rounder, order, lowByte, centres := r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8]
	q.splatBits(magnitude, 1<<31-1)
	q.splatBits(rounder, floatBits(3<<22)) // adding it leaves a whole number in the low bits
	q.splatBits(lowByte, 0xff)
	q.splatBits(centres, uint32(q.centre)*0x01010101)
	q.loadByteOrder(order)
	q.field(src, "roundArgs_src")
	q.field(dst, "roundArgs_dst")
	q.repeat(left, "roundArgs_blocks", func() {
		q.read(x, src, false)
		q.splatBits(top, floatBits(1e-35)) // keeps the scale and its inverse normal numbers
		for _, v := range x {
			q.apply(bitAnd, t, v, magnitude)
			q.apply(largest, top, t, top)
		}
		if q.limited {
			q.raiseToFitHalves(top, x, magnitude, group{t, u})
		}
		q.reduce(largest, top, t)
		q.splatBits(u, floatBits(127))
		q.apply(divide, t, u, top)
		q.apply(divide, top, top, u)
		q.fma(x, x, group{t}, group{rounder})
		q.zero(group{total})
		for _, v := range x {
			q.apply(subtract, t, v, rounder)
			q.apply(add, total, total, t)
		}
		q.storeLowBytes(dst, x, lowByte, order)
		q.reduce(add, total, t)
		q.apply(subtract, t, total, total) // NaN if the block has an element that is not finite
		q.apply(add, top, top, t)
		q.apply(multiply, total, total, top)
		q.storeFirstLane(at(dst, roundedScale), top)
		q.storeFirstLane(at(dst, roundedSum), total)
		for run := 0; run < roundedLen/q.run && q.centre != 0; run++ {
			for k, start := 0, group(nil); k < q.run; k, start = k+4, (group{total}) {
				q.loadFactor(t, at(dst, run*q.run+k))
				q.addByteProducts(group{total}, start, group{centres}, t, group{u})
			}
			q.zero(group{t})
			q.subtractSums(total, t, total)
			q.storeFirstLane(at(dst, roundedStarts+4*run), total)
		}
		q.addConst(src, 4*roundedLen)
		q.addField(dst, "roundArgs_step")
	})
}

// storeLowBytes writes the low byte of each lane of x, and overwrites x.
func (g *generator) storeLowBytes(dst gpr, x group, lowByte, order vec) {
	if len(x)%4 != 0 {
		for i, v := range x {
			g.storeBytes(at(dst, i*g.lanes), v)
		}
		return
	}
	g.do(bitAnd, x, x, group{lowByte})
	for i := 0; i < len(x); i += 4 {
		g.storeFourAsBytes(at(dst, i*g.lanes), x[i:i+4], order)
	}
}

// A quantizedTile multiplies rounded rows by a panel of quantized weights. It adds the products of each run as
// integers, which is exact. It then scales that sum and adds it to its floats, run after run whatever the tile's height.
type quantizedTile struct {
	quantizedType
	rows           int
	integers, sums group // sums is nil if they do not fit in registers, and then they stay in C
	// Between runs, weights holds the scales and offsets the offsets. Within one, offsets[0] holds mask.
	weights, offsets             group
	factor, spare, nibbles, ones vec
	mask                         uint32
	// The tile reads so many vectors of the panel. It finds float16 numbers from halves, and the rest from storedWeights.
	vectors int
	halves  gpr
}

func newQuantizedTile(q quantizedType, rows int) *quantizedTile {
	next := 0
	take := func(n int) group {
		next += n
		return span(next-n, n)
	}
	t := &quantizedTile{quantizedType: q, rows: rows, integers: take(rows * q.tile), weights: take(q.tile), offsets: take(q.tile)}
	t.vectors, t.halves = q.tile, storedWeights
	single := take(4)
	t.factor, t.spare, t.nibbles, t.ones = single[0], single[1], single[2], single[3]
	if next+rows*q.tile <= max(q.registers, 16) { // AVX2 has no tail here to keep a mask for
		t.sums = take(rows * q.tile)
	}
	return t
}

func (t *quantizedTile) write() {
	l := t.layout
	t.splatBits(t.nibbles, 0x0f0f0f0f)
	t.splatBits(t.ones, 0x00010001)
	t.field(storedScales, "storedArgs_scales")
	t.eachStoredTile(func() {
		t.pointAtRowsOfC(t.rows)
		t.zero(t.sums)
		if t.sums == nil {
			t.zero(t.integers)
			t.storeRows(t.integers)
		}
		t.repeat(storedSteps, "storedArgs_steps", func() {
			if l.GroupScales != nil {
				t.decodeGroupFactors()
			}
			for first := 0; first < l.Len; first += t.run {
				t.multiplyRun(first)
				t.addRun(first)
			}
			t.addConst(storedWeights, l.Bytes*t.panel())
			t.addConst(storedA, l.Len/roundedLen*t.rows*roundedBytes)
		})
		if t.sums != nil {
			t.storeRows(t.sums)
		}
	})
}

func (t *quantizedTile) storeRows(all group) {
	for r := range t.rows {
		t.generator.write(gpr(1+r), all[r*t.tile:][:t.tile], false)
	}
}

// rounded returns the address of some part of the rounded block of a row that has an element.
func (t *quantizedTile) rounded(row, element, offset int) address {
	return at(storedA, (element/roundedLen*t.rows+row)*roundedBytes+offset)
}

// loadHalf reads vector v of the float16 numbers at an offset in a block.
func (t *quantizedTile) loadHalf(dst vec, offset, v int) {
	t.loadNarrow(dst, at(t.halves, offset*t.panel()+2*v*t.lanes), "Float16")
}

// loadFour reads vector v of four consecutive integers, from number i on, into the four bytes of each lane.
func (t *quantizedTile) loadFour(dst vec, integers []quant.Integer, i, v int) {
	x := integers[i]
	if next := integers[i+1]; x.High.Bits > 0 && next.High.Offset == x.High.Offset {
		x.High.Offset, x.High.Shift = integers[0].High.Offset, uint8(i/4) // packing has spread this string of bits
	}
	t.loadField(dst, x.Low, 0, v)
	if x.High.Bits > 0 {
		t.loadField(t.spare, x.High, int(x.Low.Bits), v)
		t.apply(bitOr, dst, dst, t.spare)
	}
}

// loadField moves a field of four consecutive bytes to a bit of each, and clears their other bits.
func (t *quantizedTile) loadField(dst vec, f quant.Field, bit, v int) {
	from := at(storedWeights, int(f.Offset)*t.panel()+v*t.vectorBytes())
	if f.Bits == 8 {
		t.load(dst, from, false)
		return
	}
	mask := t.nibbles
	if bits := (uint32(1)<<f.Bits - 1) << bit * 0x01010101; bits != 0x0f0f0f0f {
		mask = t.offsets[0]
		if t.mask != bits {
			t.mask = bits
			t.splatBits(mask, bits)
		}
	}
	if int(f.Shift) == bit {
		t.loadMasked(dst, from, mask)
		return
	}
	t.load(dst, from, false)
	t.shiftLanes(dst, dst, int(f.Shift)-bit)
	t.apply(bitAnd, dst, dst, mask)
}

// groupFactor returns where decodeGroupFactors keeps vector v of factor i. The offsets follow the scales.
func (t *quantizedTile) groupFactor(i, v int) address {
	return at(storedScales, (i*t.tile+v)*t.vectorBytes())
}

// decodeGroupFactors writes the scale and the offset of each group of a block to scratch, as floats.
func (t *quantizedTile) decodeGroupFactors() {
	l, unit, four := t.layout, t.weights[0], t.weights[1]
	for which, integers := range [][]quant.Integer{l.GroupScales, l.GroupOffsets} {
		for v := 0; v < t.vectors && integers != nil; v++ {
			t.loadHalf(unit, l.Floats+2*which, v)
			if which == 1 {
				t.splatBits(t.spare, 1<<31)
				t.apply(bitXor, unit, unit, t.spare)
			}
			for i := range integers {
				if i%4 == 0 {
					t.loadFour(four, integers, i, v)
				}
				onTop := four
				if i%4 < 3 {
					onTop = t.factor
					t.shiftLanes(onTop, four, 8*(i%4-3))
				}
				t.shiftRightSigned(t.factor, onTop, 24)
				t.toFloat(t.factor, t.factor)
				t.apply(multiply, t.factor, t.factor, unit)
				t.store(t.groupFactor(which*len(l.GroupScales)+i, v), t.factor, false)
			}
		}
	}
}

// multiplyRun sets the integers to the sums of the run that starts at an element of the block.
func (t *quantizedTile) multiplyRun(first int) {
	size := t.layout.Bytes * t.panel()
	for k := first; k < first+t.run; k += 4 {
		t.prefetchWeights(size*k/t.layout.Len, size*(k+4)/t.layout.Len)
		for v, w := range t.weights {
			t.loadFour(w, t.layout.Elements, k, v)
		}
		for r := range t.rows {
			t.loadFactor(t.factor, t.rounded(r, k, k%roundedLen))
			sums := t.integers[r*t.tile:][:t.tile]
			starts := sums
			if k == first && t.centre == 0 {
				starts = nil
			} else if k == first {
				starts = group{t.spare}
				t.splat(t.spare, t.rounded(r, k, roundedStarts+k%roundedLen/t.run*4))
			}
			t.addByteProducts(sums, starts, t.weights, t.factor, group{t.spare, t.offsets[1]})
		}
	}
}

// addRun scales the integers and adds them to the sums. The last run of a rounded block adds the offsets too.
func (t *quantizedTile) addRun(first int) {
	l, scales := t.layout, t.weights
	addsOffsets := l.HasOffset && (first+t.run)%roundedLen == 0
	t.loadFactors(scales, 0, first)
	if addsOffsets {
		t.loadFactors(t.offsets, 1, first)
		t.mask = 0
	}
	for r := range t.rows {
		terms := t.integers[r*t.tile:][:t.tile]
		sums := terms
		if t.sums != nil {
			sums = t.sums[r*t.tile:][:t.tile]
		}
		t.splat(t.factor, t.rounded(r, first, roundedScale))
		t.each(t.joinSums, terms, group{t.ones})
		t.each(t.toFloat, terms, terms)
		t.do(multiply, terms, terms, group{t.factor})
		for v, term := range terms {
			if t.sums != nil {
				t.mulAdd(sums[v], term, scales[v], sums[v])
			} else {
				t.mulAddFrom(term, scales[v], at(gpr(1+r), v*t.vectorBytes()))
			}
		}
		if addsOffsets {
			t.splat(t.factor, t.rounded(r, first, roundedSum))
			t.fma(sums, t.offsets, group{t.factor}, sums)
		}
		if t.sums == nil {
			t.generator.write(gpr(1+r), sums, false)
		}
	}
}

// loadFactors reads the scales (which is 0) or the offsets (which is 1) of the group that has an element.
func (t *quantizedTile) loadFactors(dst group, which, element int) {
	l := t.layout
	for v, d := range dst {
		if l.GroupScales == nil {
			t.loadHalf(d, l.Floats+2*which, v)
		} else {
			t.load(d, t.groupFactor(which*len(l.GroupScales)+element/l.GroupLen(), v), false)
		}
	}
}
