package main

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/quant"
)

// packWindow is the bytes of each row that loadColumns reads.
const packWindow = 16

// pack interleaves a vector's worth of rows, as kernel.Stored.Pack describes. Floats are taken a window at a time.
func (g *generator) pack(t quant.Type) {
	const src, stride, words, halves, left, row = gpr(1), gpr(2), gpr(3), gpr(4), gpr(5), gpr(6)
	columns, spare, flip := span(0, 4), span(4, 4), vec(8)
	period, wordsAt, halvesAt := packWindow, []int{0, 4, 8, 12}, []int(nil)
	if t == quant.F16 {
		wordsAt, halvesAt = nil, []int{0, 2, 4, 6, 8, 10, 12, 14}
	} else if l := t.Layout(); l != nil {
		period, wordsAt, halvesAt = l.Bytes, nil, []int{l.Floats}
		if l.HasOffset {
			halvesAt = append(halvesAt, l.Floats+2)
		}
		for offset := 0; offset < period; offset += 2 {
			if !slices.Contains(halvesAt, offset) {
				wordsAt, offset = append(wordsAt, offset), offset+2
			}
		}
	}
	load := func(offset int) (start int) {
		start = min(offset, period-packWindow)
		g.move(row, src)
		g.loadColumns(columns, at(row, start), stride, spare)
		return start
	}
	g.splatBits(flip, 0x80808080)
	g.field(src, "packArgs_rows")
	g.field(stride, "packArgs_rowBytes")
	g.field(words, "packArgs_words")
	g.field(halves, "packArgs_halves")
	g.repeat(left, "packArgs_periods", func() {
		for some := range slices.Chunk(wordsAt, 4) {
			start := load(some[0])
			for _, offset := range some {
				column := columns[(offset-start)/4]
				if t == quant.Q8_0 && g.unsignedWeights() {
					g.apply(bitXor, column, column, flip)
				}
				if (t == quant.Q5_0 || t == quant.Q5_1) && offset == wordsAt[0] {
					g.spreadBits(column, spare[0], spare[1])
				}
				g.store(at(words, offset*g.panel()), column, false)
			}
		}
		for some := range slices.Chunk(halvesAt, 8) {
			start := load(some[0])
			for _, offset := range some {
				half := columns[(offset-start)/4]
				if (offset-start)%4 == 0 {
					g.shiftLanes(spare[0], half, -16)
					half = spare[0]
				}
				g.shiftLanes(spare[0], half, 16)
				g.storeAsHalves(at(halves, offset*g.panel()), spare[0], spare[1])
			}
		}
		g.addConst(src, period)
		g.addConst(words, period*g.panel())
		g.addConst(halves, period*g.panel())
	})
}

// spreadBits moves bit 4q+b of each lane to bit 8b+q. That rotates the five binary digits of a bit's position, which
// takes four exchanges of two digits.
func (g *generator) spreadBits(x, t, mask vec) {
	for _, digits := range [][2]int{{0, 2}, {1, 3}, {2, 4}, {3, 4}} {
		low, high, moved := 1<<digits[0], 1<<digits[1], uint32(0)
		for position := range 32 {
			if position&(low|high) == low {
				moved |= 1 << position
			}
		}
		g.splatBits(mask, moved)
		g.shiftLanes(t, x, high-low)
		g.apply(bitXor, t, t, x)
		g.apply(bitAnd, t, t, mask)
		g.apply(bitXor, x, x, t)
		g.shiftLanes(t, t, low-high)
		g.apply(bitXor, x, x, t)
	}
}

// widen writes the columns of a panel of floats as float32.
func (f floatTile) widen() {
	const dst = gpr(1)
	highHalf, together := vec(f.tile), f.together()
	f.splatBits(highHalf, 0xffff0000)
	f.field(dst, "widenArgs_dst")
	f.field(storedWeights, "widenArgs_panel")
	f.field(storedSteps, "widenArgs_blocks")
	top := f.here()
	for k := range together {
		f.loadColumn(f.row(0), k, highHalf)
		f.generator.write(dst, f.row(0), false)
		f.addConst(dst, 4*f.panel())
	}
	f.addConst(storedWeights, f.stored.Bytes(together*f.panel()))
	f.stepWhile(storedSteps, -together, top)
}

// widen writes the columns of a quantized panel as float32. To keep its code short, it does one vector after another.
func (t *quantizedTile) widen() {
	const dst, halves, vector, bytesLeft = gpr(1), gpr(2), gpr(3), gpr(4)
	l := t.layout
	scale, four, offset, centre, x := t.weights[0], t.weights[1], t.offsets[1], t.ones, t.integers[0]
	t.halves = halves
	t.splatBits(t.nibbles, 0x0f0f0f0f)
	t.splatBits(centre, math.Float32bits(float32(t.centre)))
	t.clearReg(vector) // counts in halves of a vector's bytes
	top := t.here()
	t.field(halves, "widenArgs_panel")
	t.addReg(halves, vector)
	t.move(storedWeights, halves)
	t.addReg(storedWeights, vector)
	t.field(dst, "widenArgs_dst")
	t.addReg(dst, vector)
	t.addReg(dst, vector)
	t.repeat(storedSteps, "widenArgs_blocks", func() {
		for k := 0; k < l.Len; k += 4 {
			if k%l.GroupLen() == 0 {
				t.loadFloatFactors(scale, offset, k/l.GroupLen())
			}
			t.loadFour(four, l.Elements, k, 0)
			t.clearReg(bytesLeft)
			t.addConst(bytesLeft, 4)
			next := t.here()
			t.shiftLanes(x, four, -24)
			t.shiftLanes(four, four, 8)
			if t.unsignedWeights() {
				t.shiftLanes(x, x, 24)
			} else {
				t.shiftRightSigned(x, x, 24)
			}
			t.toFloat(x, x)
			t.apply(subtract, x, x, centre)
			t.mulAdd(x, x, scale, offset)
			t.store(at(dst, 0), x, false)
			t.addConst(dst, 4*t.panel())
			t.stepWhile(bytesLeft, -1, next)
		}
		t.addConst(storedWeights, l.Bytes*t.panel())
		t.addConst(halves, l.Bytes*t.panel())
	})
	t.addConst(vector, 2*t.lanes)
	t.jumpIfLess(vector, 2*t.panel(), top)
}

// loadFloatFactors reads the first vector of a group's scales and offsets, as floats.
func (t *quantizedTile) loadFloatFactors(scale, offset vec, i int) {
	l := t.layout
	integer := func(integers []quant.Integer) vec {
		t.loadFour(t.factor, integers, i-i%4, 0)
		extendByte(t.machine, t.factor, t.factor, i%4)
		t.toFloat(t.factor, t.factor)
		return t.factor
	}
	t.loadHalf(scale, l.Floats, 0)
	if l.GroupScales != nil {
		t.apply(multiply, scale, scale, integer(l.GroupScales))
	}
	t.zero(group{offset})
	if l.GroupOffsets != nil {
		x := integer(l.GroupOffsets)
		t.loadHalf(t.spare, l.Floats+2, 0)
		t.apply(multiply, x, x, t.spare)
		t.apply(subtract, offset, offset, x)
	} else if l.HasOffset {
		t.loadHalf(offset, l.Floats+2, 0)
	}
}
