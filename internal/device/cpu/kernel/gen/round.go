package main

import (
	"math"

	"github.com/ebb/ebb/internal/ir/quant"
)

// A rounded block has as many signed bytes as a block of weights has elements. These are the offsets of what follows
// them, which kernel.Stored.Round describes.
const (
	roundedNext   = 0
	roundedScale  = 8
	roundedSum    = 12
	roundedStarts = 16
	// A type has either starts or the sums of its groups. Those are split into two bytes, at bit groupSumBits.
	roundedLowSums, roundedHighSums, groupSumBits = 16, 28, 6
)

// A quantizedType is how one machine multiplies by one quantized type.
type quantizedType struct {
	*generator
	layout *quant.Layout
	// The kernel multiplies by each weight's integer as it lies in memory, which is centre too large. It makes up for
	// that by starting each sum from -centre times the sum of the factors.
	centre int
	// A run is the elements whose products addByteProducts adds into one sum.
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
		q.run = 16
	}
	q.limited = overflows()
	return q
}

func (q quantizedType) roundedBytes() int { return q.layout.Len + roundedStarts + q.layout.Len/4 }

// round writes the rounded blocks of one row. It holds 32 elements in registers at a time.
func (q quantizedType) round() {
	const src, dst, left, part = gpr(1), gpr(2), gpr(3), 32
	l, x := q.layout, span(0, part/q.lanes)
	r := span(len(x), 12)
	top, inverse, total, sum, t, u := r[0], r[1], r[2], r[3], r[4], r[5]
	magnitude, rounder, order, lowByte, centres, magnitudes := r[6], r[7], r[8], r[9], r[10], r[11]
	read := func(first int) {
		for i, v := range x {
			q.load(v, at(src, 4*first+i*q.vectorBytes()), false)
		}
	}
	q.splatBits(magnitude, 1<<31-1)
	q.splatBits(rounder, math.Float32bits(3<<22)) // adding it leaves a whole number in the low bits
	q.splatBits(lowByte, 0xff)
	q.splatBits(centres, uint32(q.centre)*0x01010101)
	q.loadByteOrder(order)
	q.zero(group{magnitudes})
	q.field(src, "roundArgs_src")
	q.field(dst, "roundArgs_dst")
	q.repeat(left, "roundArgs_blocks", func() {
		q.splatBits(top, math.Float32bits(1e-35)) // keeps the scale and its inverse normal numbers
		for first := 0; first < l.Len; first += part {
			read(first)
			if q.limited {
				q.raiseToFitHalves(top, x, magnitude, group{t, u})
			}
			q.do(bitAnd, x, x, group{magnitude})
			for _, v := range x {
				q.apply(largest, top, v, top)
				q.apply(add, magnitudes, magnitudes, v)
			}
		}
		q.reduce(largest, top, t)
		q.splatBits(u, math.Float32bits(127))
		q.apply(divide, inverse, u, top)
		q.apply(divide, top, top, u)
		q.zero(group{total})
		for first := 0; first < l.Len; first += part {
			read(first)
			q.fma(x, x, group{inverse}, group{rounder})
			q.apply(subtract, sum, x[0], rounder)
			for _, v := range x[1:] {
				q.apply(subtract, t, v, rounder)
				q.apply(add, sum, sum, t)
			}
			q.apply(add, total, total, sum)
			q.storeLowBytes(at(dst, first), x, lowByte, order)
			if l.GroupOffsets != nil {
				q.storeGroupSum(dst, first/part, sum, t)
			}
		}
		q.reduce(add, total, t)
		q.apply(subtract, t, total, total) // NaN if the block has an element that is not finite
		q.apply(add, top, top, t)
		q.apply(multiply, total, total, top)
		q.storeFirstLane(at(dst, l.Len+roundedScale), top)
		q.storeFirstLane(at(dst, l.Len+roundedSum), total)
		for run := 0; run < l.Len/q.run && q.centre != 0; run++ {
			q.storeStart(dst, run, centres, sum, t, u)
		}
		q.addConst(src, 4*l.Len)
		q.addField(dst, "roundArgs_step")
	})
	q.reduce(add, magnitudes, t)
	q.field(dst, "roundArgs_magnitudes")
	q.storeFirstLane(at(dst, 0), magnitudes)
}

// storeGroupSum writes the negated sum of a group's lanes as two signed bytes. Each store spills into the places of
// the next groups, so they must be written in order.
func (q quantizedType) storeGroupSum(dst gpr, i int, sum, t vec) {
	q.reduce(add, sum, t)
	q.zero(group{t})
	q.apply(subtract, sum, t, sum)
	q.toInteger(sum, sum)
	q.shiftRightSigned(t, sum, groupSumBits)
	q.storeFirstLane(at(dst, q.layout.Len+roundedHighSums+i), t)
	q.splatBits(t, 1<<groupSumBits-1)
	q.apply(bitAnd, sum, sum, t)
	q.storeFirstLane(at(dst, q.layout.Len+roundedLowSums+i), sum)
}

// storeStart writes what the sums of a run start from, which is the negative of its products with the centre.
func (q quantizedType) storeStart(dst gpr, run int, centres, sum, t, u vec) {
	var start group
	for k := 0; k < q.run; k += 4 {
		q.loadFactor(t, at(dst, run*q.run+k))
		q.addByteProducts(group{sum}, start, group{centres}, t, group{u})
		start = group{sum}
	}
	q.zero(group{t})
	q.subtractSums(sum, t, sum)
	q.storeFirstLane(at(dst, q.layout.Len+roundedStarts+4*run), sum)
}

// storeLowBytes writes the low byte of each lane of x, and overwrites x.
func (g *generator) storeLowBytes(to address, x group, lowByte, order vec) {
	if len(x)%4 != 0 {
		for i, v := range x {
			g.storeBytes(at(to.base, to.offset+i*g.lanes), v)
		}
		return
	}
	g.do(bitAnd, x, x, group{lowByte})
	for i := 0; i < len(x); i += 4 {
		g.storeFourAsBytes(at(to.base, to.offset+i*g.lanes), x[i:i+4], order)
	}
}
