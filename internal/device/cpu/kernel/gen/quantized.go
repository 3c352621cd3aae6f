package main

import "github.com/ebb/ebb/internal/ir/quant"

// quantizedRows is the height of the tallest quantizedTile.
const quantizedRows = 4

// A quantizedTile multiplies rounded rows by a panel of quantized weights. It adds up each block as integers, which
// is exact. It then scales that sum and adds it to its floats, block after block whatever the tile's height.
type quantizedTile struct {
	quantizedType
	rows int
	// integers has the sums of a run, totals those of the block's earlier runs, and sums the floats. Where registers
	// run out, totals is nil and they are kept in scratch, or sums is nil and they are kept in C.
	integers, totals, sums group
	// fourScales, unless it is nil, keeps the scales of four groups.
	fourScales group
	// Between runs, weights holds the scales and offsets the offsets. Within one, offsets[0] holds mask.
	weights, offsets             group
	factor, spare, nibbles, ones vec
	mask                         uint32
	// The tile finds float16 numbers from this register, and the rest of the panel from storedWeights.
	halves gpr
}

func newQuantizedTile(q quantizedType, rows int) *quantizedTile {
	next := 0
	take := func(n int) group {
		if next+n > max(q.registers, 16) { // AVX2 has no tail here to keep a mask for
			return nil
		}
		next += n
		return span(next-n, n)
	}
	t := &quantizedTile{quantizedType: q, rows: rows, halves: storedWeights}
	t.integers, t.weights, t.offsets = take(rows*q.tile), take(q.tile), take(q.tile)
	single := take(4)
	t.factor, t.spare, t.nibbles, t.ones = single[0], single[1], single[2], single[3]
	if q.run < q.layout.Len {
		t.totals = take(rows * q.tile)
	}
	t.sums, t.fourScales = take(rows*q.tile), take(q.tile)
	return t
}

func (t *quantizedTile) rowOf(all group, r int) group { return all[r*t.tile:][:t.tile] }

func (t *quantizedTile) write() {
	l := t.layout
	t.splatBits(t.nibbles, 0x0f0f0f0f)
	t.splatBits(t.ones, 0x00010001)
	t.field(storedScratch, "storedArgs_scratch")
	t.eachStoredTile(func() {
		t.pointAtRowsOfC(t.rows)
		t.zero(t.sums)
		if t.sums == nil {
			t.zero(t.integers)
			t.storeRows(t.integers)
		}
		t.eachRoundedBlock(func() {
			for first := 0; first < l.Len; first += t.run {
				t.multiplyRun(first)
				t.addToTotals(first)
			}
			t.addToSums(l.Floats, l.HasOffset && l.GroupOffsets == nil)
			if l.GroupOffsets != nil {
				t.multiplyGroupOffsets()
				t.addToSums(l.Floats+2, false)
			}
		})
		if t.sums != nil {
			t.storeRows(t.sums)
		}
	})
}

// eachRoundedBlock runs body with storedA at each of the tile's rounded blocks, and storedWeights at the weights for it.
func (t *quantizedTile) eachRoundedBlock(body func()) {
	const panel = storedSteps
	t.move(panel, storedWeights)
	top := t.here()
	body()
	t.loadInt(storedT, t.rounded(0, t.layout.Len+roundedNext))
	t.addConst(storedA, t.rows*t.roundedBytes())
	t.move(storedWeights, panel)
	t.addReg(storedWeights, storedT)
	t.addConst(storedT, 2)
	t.stepWhile(storedT, -1, top) // unless it was -1
}

func (t *quantizedTile) storeRows(all group) {
	for r := range t.rows {
		t.generator.write(gpr(1+r), t.rowOf(all, r), false)
	}
}

// rounded returns the address of a byte of a row's rounded block.
func (t *quantizedTile) rounded(row, offset int) address {
	return at(storedA, row*t.roundedBytes()+offset)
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

// addProducts multiplies the weights by four bytes of a row's rounded block, and sets its integers to that plus starts.
func (t *quantizedTile) addProducts(row, offset int, starts group) {
	t.loadFactor(t.factor, t.rounded(row, offset))
	t.addByteProducts(t.rowOf(t.integers, row), starts, t.weights, t.factor, group{t.spare, t.offsets[1]})
}

// multiplyRun sets the integers to the sums of the run that starts at an element of the block.
func (t *quantizedTile) multiplyRun(first int) {
	l := t.layout
	size := l.Bytes * t.panel()
	for k := first; k < first+t.run; k += 4 {
		t.prefetchWeights(size*k/l.Len, size*(k+4)/l.Len)
		for v, w := range t.weights {
			t.loadFour(w, l.Elements, k, v)
		}
		for r := range t.rows {
			switch {
			case k > first:
				t.addProducts(r, k, t.rowOf(t.integers, r))
			case t.centre == 0:
				t.addProducts(r, k, nil)
			default:
				t.splat(t.spare, t.rounded(r, l.Len+roundedStarts+4*(first/t.run)))
				t.addProducts(r, k, group{t.spare})
			}
		}
	}
}

// addToTotals multiplies a run's sums by their group's integer scale, if there is one, and adds them to the totals.
// After the last run, it leaves the totals in the integers.
func (t *quantizedTile) addToTotals(first int) {
	l, last := t.layout, first+t.run == t.layout.Len
	if l.GroupScales != nil {
		t.loadGroupScales(first)
	}
	for i, x := range t.integers {
		if l.GroupScales != nil {
			t.scaleSums(x, t.weights.at(i))
		} else {
			t.joinSums(x, t.ones)
		}
	}
	for i, x := range t.integers {
		inScratch := at(storedScratch, i*t.vectorBytes())
		switch {
		case t.run == l.Len:
		case t.totals == nil:
			if first > 0 {
				t.addIntegersFrom(x, inScratch)
			}
			if !last {
				t.store(inScratch, x, false)
			}
		case first == 0:
			t.copyVec(t.totals[i], x)
		case last:
			t.apply(addInteger, x, x, t.totals[i])
		default:
			t.apply(addInteger, t.totals[i], t.totals[i], x)
		}
	}
}

// loadGroupScales sets the weights to the integer scales of the group that has an element.
func (t *quantizedTile) loadGroupScales(element int) {
	l := t.layout
	i, fours := element/l.GroupLen(), t.fourScales
	if fours == nil {
		fours = t.weights
	}
	for v, four := range fours {
		if t.fourScales == nil || element%(4*l.GroupLen()) == 0 {
			t.loadFour(four, l.GroupScales, i-i%4, v)
		}
		t.byteToScale(t.weights[v], four, i%4, l.GroupScales[0].Bits() == 8)
	}
}

// multiplyGroupOffsets sets the integers to the sum over the groups of each one's integer offset times the negated
// sum of its factors. Those sums come as a high and a low byte, so that they multiply like any other factors.
func (t *quantizedTile) multiplyGroupOffsets() {
	l := t.layout
	for _, sums := range []int{roundedHighSums, roundedLowSums} {
		for i := 0; i < len(l.GroupOffsets); i += 4 {
			for v, w := range t.weights {
				t.loadFour(w, l.GroupOffsets, i, v)
			}
			for r := range t.rows {
				var starts group
				if i > 0 {
					starts = t.rowOf(t.integers, r)
				}
				t.addProducts(r, l.Len+sums+i, starts)
			}
		}
		t.each(t.joinSums, t.integers, group{t.ones})
		for i, x := range t.integers {
			if inScratch := at(storedScratch, i*t.vectorBytes()); sums == roundedHighSums {
				t.shiftLanes(x, x, -groupSumBits)
				t.store(inScratch, x, false)
			} else {
				t.addIntegersFrom(x, inScratch)
			}
		}
	}
}

// addToSums multiplies the integers by their rows' scales and by the float16 numbers at an offset in the block, and
// adds them to the sums. If withOffsets is set, it also adds the next float16 numbers times the rows' scaled sums.
func (t *quantizedTile) addToSums(halvesAt int, withOffsets bool) {
	l, scales := t.layout, t.weights
	for v := range t.tile {
		t.loadHalf(scales[v], halvesAt, v)
		if withOffsets {
			t.loadHalf(t.offsets[v], halvesAt+2, v)
			t.mask = 0
		}
	}
	t.each(t.toFloat, t.integers, t.integers)
	for r := range t.rows {
		t.splat(t.factor, t.rounded(r, l.Len+roundedScale))
		t.do(multiply, t.rowOf(t.integers, r), t.rowOf(t.integers, r), group{t.factor})
	}
	sums := t.sums
	if sums != nil {
		t.fma(sums, t.integers, scales, sums)
	} else {
		sums = t.integers
		for i, x := range sums {
			t.mulAddFrom(x, scales.at(i), at(gpr(1+i/t.tile), i%t.tile*t.vectorBytes()))
		}
	}
	for r := 0; r < t.rows && withOffsets; r++ {
		t.splat(t.factor, t.rounded(r, l.Len+roundedSum))
		t.fma(t.rowOf(sums, r), t.offsets, group{t.factor}, t.rowOf(sums, r))
	}
	if t.sums == nil {
		t.storeRows(sums)
	}
}
