package main

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/quant"
)

// Registers of a product with a stored matrix, after one for each row of A or of C.
const (
	storedA gpr = tileRows + 1 + iota
	storedWeights
	storedSteps
	storedScratch
	storedT
	storedU
)

// A row alone is bound by memory, so weights are prefetched this many bytes ahead.
const storedPrefetch = 2048

func (g *generator) storedKernels() {
	for i, t := range quant.Types {
		var widen func()
		var product func(rows int)
		height := tileRows
		if l := t.Layout(); l != nil {
			q := g.quantizedType(l)
			g.kernel(fmt.Sprint("round", t), "round", fmt.Sprint(i), q.round)
			height, widen, product = quantizedRows, newQuantizedTile(q, 1).widen, func(rows int) { newQuantizedTile(q, rows).write() }
		} else {
			widen, product = floatTile{g, t, 0}.widen, func(rows int) { floatTile{g, t, rows}.write() }
		}
		g.kernel(fmt.Sprint("pack", t), "pack", fmt.Sprint(i), func() { g.pack(t) })
		g.kernel(fmt.Sprint("widenPanel", t), "widenPanel", fmt.Sprint(i), widen)
		for rows := 1; rows <= height; rows++ {
			g.kernel(fmt.Sprintf("stored%vx%d", t, rows), "stored", fmt.Sprintf("%d*const_TileRows+%d", i, rows-1), func() { product(rows) })
		}
	}
}

// panel returns the number of a matrix's rows in a panel.
func (g *generator) panel() int { return g.tile * g.lanes }

// eachStoredTile runs body for one tile after another, with storedA and storedWeights at the tile's operands.
func (g *generator) eachStoredTile(body func()) {
	g.repeatInPlace(storedT, "storedArgs_tiles", func() {
		g.field(storedA, "storedArgs_a")
		g.addField(storedA, "storedArgs_at+storedOffsets_a")
		g.field(storedWeights, "storedArgs_weights")
		g.addField(storedWeights, "storedArgs_at+storedOffsets_weights")
		body()
		for _, operand := range []string{"a", "weights", "c"} {
			g.field(storedT, "storedArgs_at+storedOffsets_"+operand)
			g.addField(storedT, "storedArgs_step+storedOffsets_"+operand)
			g.setField("storedArgs_at+storedOffsets_"+operand, storedT)
		}
	})
}

// pointAtRows points the registers from 1 on at rows that begin at first, and are as many floats apart as a field says.
func (g *generator) pointAtRows(first gpr, stride string, rows int) {
	g.stride(storedU, stride)
	for r := range rows {
		g.move(gpr(1+r), first)
		g.addReg(first, storedU)
	}
}

func (g *generator) pointAtRowsOfC(rows int) {
	g.field(storedT, "storedArgs_c")
	g.addField(storedT, "storedArgs_at+storedOffsets_c")
	g.pointAtRows(storedT, "storedArgs_c+Matrix_Stride", rows)
}

// prefetchWeights prefetches the cache lines that begin among bytes [from, to) after storedWeights.
func (g *generator) prefetchWeights(from, to int) {
	const line = 64
	for offset := (from + line - 1) / line * line; offset < to; offset += line {
		g.prefetch(at(storedWeights, storedPrefetch+offset), true)
	}
}

// A floatTile multiplies rows of floats by a panel of floats, which it widens in registers.
type floatTile struct {
	*generator
	stored quant.Type
	rows   int
}

func (f floatTile) row(r int) group { return span(r*f.tile, f.tile) }

// together returns how many columns share a unit of the panel.
func (f floatTile) together() int {
	if f.stored == quant.BF16 {
		return 2
	}
	return 1
}

func (f floatTile) write() {
	const unroll = 4
	highHalf := vec((f.rows+1)*f.tile + 1)
	f.splatBits(highHalf, 0xffff0000)
	f.eachStoredTile(func() {
		f.pointAtRows(storedA, "storedArgs_strideA", f.rows)
		f.zero(span(0, f.rows*f.tile))
		f.field(storedSteps, "storedArgs_depth")
		f.clearReg(storedA)
		for _, steps := range []int{unroll, f.together()} {
			done := f.newLabel()
			top := f.here()
			f.jumpIfLess(storedSteps, steps, done)
			for k := range steps {
				f.step(k, highHalf)
			}
			f.addConst(storedWeights, f.stored.Bytes(steps*f.panel()))
			f.addConst(storedA, 4*steps)
			f.addConst(storedSteps, -steps)
			f.jump(top)
			f.label(done)
		}
		f.pointAtRowsOfC(f.rows)
		for r := range f.rows {
			f.generator.write(gpr(1+r), f.row(r), false)
		}
	})
}

// step adds the products of column k of the panel.
func (f floatTile) step(k int, highHalf vec) {
	weights, factor := f.row(f.rows), vec((f.rows+1)*f.tile)
	f.loadColumn(weights, k, highHalf)
	for r := range f.rows {
		f.loadFactor(factor, address{gpr(1 + r), storedA, 4 * k})
		for v, sum := range f.row(r) {
			f.addProduct(sum, weights[v], factor)
		}
	}
}

// loadColumn reads column k after storedWeights as float32.
func (f floatTile) loadColumn(weights group, k int, highHalf vec) {
	size := f.stored.Bytes(f.panel())
	f.prefetchWeights(k*size, (k+1)*size)
	for v, w := range weights {
		pair := at(storedWeights, k/2*2*size+v*f.vectorBytes())
		switch {
		case f.stored == quant.F32:
			f.load(w, at(storedWeights, k*size+v*f.vectorBytes()), false)
		case f.stored == quant.F16:
			f.loadNarrow(w, at(storedWeights, k*size+2*v*f.lanes), "Float16")
		case k%2 == 0:
			f.load(w, pair, false)
			f.shiftLanes(w, w, -16)
		default:
			f.loadMasked(w, pair, highHalf)
		}
	}
}
