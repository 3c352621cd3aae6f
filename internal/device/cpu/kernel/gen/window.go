package main

import (
	"fmt"
	"math"
)

// A windowTile reduces the taps of some neighbouring pixels, a vector of channels at a time.
type windowTile struct {
	*generator
	kind   string // Weighted, Largest or Mean
	pixels int
	// With cols taps across and windows hop taps apart, a loaded vector serves several pixels.
	cols, windowStride int
}

func (g *generator) windows() {
	forms := []windowTile{
		{kind: "Weighted"}, {kind: "Largest"}, {kind: "Mean"},
		{kind: "Weighted", cols: 3, windowStride: 1}, {kind: "Weighted", cols: 3, windowStride: 2},
		{kind: "Weighted", cols: 5, windowStride: 1}, {kind: "Weighted", cols: 5, windowStride: 2},
	}
	for _, w := range forms {
		form := w.kind
		if w.cols > 0 {
			form = fmt.Sprintf("sliding%dBy%d", w.cols, w.windowStride)
		}
		for size := range 4 {
			w.generator, w.pixels = g, 1<<size
			g.kernel(fmt.Sprintf("window_%s_%d", form, w.pixels), "window", fmt.Sprintf("const_%s*const_windowSizes+%d", form, size), w.write)
		}
	}
}

// Registers of a window.
const (
	winSrc gpr = 1 + iota
	winDst
	winWeights
	winBias
	winLeft
	winRow
	winWeightRow
	winRows
	winTap
	winWeight
	winCols
	winAt
	winStep
)

func (w windowTile) write() {
	w.field(winLeft, "Window_Channels")
	w.setTail(winLeft, winAt)
	w.repeatInPlace(winAt, "Window_tiles", func() {
		w.advance(winSrc, "Window_Src", "Window_atSrc")
		w.advance(winDst, "Window_Dst", "Window_atDst")
		w.field(winWeights, "Window_Weights")
		w.field(winBias, "Window_Bias")
		w.eachVector(winLeft, "Window_Channels", 1, []gpr{winSrc, winDst, winWeights, winBias}, w.channels)
	})
}

// advance points dst at this tile's first pixel, and records where the next tile's is.
func (w windowTile) advance(dst gpr, matrix, position string) {
	w.field(dst, matrix)
	w.field(winAt, position)
	w.addReg(dst, winAt)
	w.stride(winStep, matrix+"+Matrix_Stride")
	for range w.pixels {
		w.addReg(winAt, winStep)
	}
	w.setField(position, winAt)
}

func (w windowTile) channels(_ int, partial bool) {
	sums := span(0, w.pixels)
	switch w.kind {
	case "Weighted":
		w.field(winAt, "Window_Bias")
		w.ifNonZero(winAt, func() { w.read(sums[:1], winBias, partial) }, func() { w.zero(sums[:1]) })
	case "Largest":
		w.splatBits(sums[0], math.Float32bits(float32(math.Inf(-1))))
	default:
		w.zero(sums[:1])
	}
	w.each(w.copyVec, sums[1:], sums[:1])

	w.move(winRow, winSrc)
	w.move(winWeightRow, winWeights)
	if w.cols > 0 {
		w.field(winStep, "Window_colBytes")
	} else {
		w.stride(winStep, "Window_Src+Matrix_Stride")
	}
	w.repeat(winRows, "Window_Rows", func() {
		w.move(winWeight, winWeightRow)
		if w.cols > 0 {
			w.sharedTaps(sums, partial)
		} else {
			w.taps(sums, partial)
		}
		w.addField(winRow, "Window_rowBytes")
		w.addField(winWeightRow, "Window_weightRowBytes")
	})

	switch w.kind {
	case "Weighted":
		w.activate("Window_then", sums, w.pixels, winAt)
	case "Mean":
		w.do(multiply, sums, sums, w.parameter("Window_Scale"))
	}
	w.move(winAt, winDst)
	w.stride(winStep, "Window_Dst+Matrix_Stride")
	for _, sum := range sums {
		w.store(at(winAt, 0), sum, partial)
		w.addReg(winAt, winStep)
	}
}

func (w windowTile) taps(sums group, partial bool) {
	x, weight := vec(w.pixels), vec(w.pixels+1)
	w.move(winTap, winRow)
	w.repeat(winCols, "Window_Cols", func() {
		if w.kind == "Weighted" {
			w.load(weight, at(winWeight, 0), partial)
			w.addField(winWeight, "Window_weightColBytes")
		}
		w.move(winAt, winTap)
		for _, sum := range sums {
			w.load(x, at(winAt, 0), partial)
			w.addReg(winAt, winStep)
			switch w.kind {
			case "Weighted":
				w.mulAdd(sum, x, weight, sum)
			case "Largest":
				w.apply(largest, sum, x, sum)
			default:
				w.apply(add, sum, x, sum)
			}
		}
		w.addField(winTap, "Window_colBytes")
	})
}

// sharedTaps does a row of taps. Each sum still takes them from left to right.
func (w windowTile) sharedTaps(sums group, partial bool) {
	x, weights := vec(w.pixels), span(w.pixels+1, w.cols)
	for _, weight := range weights {
		w.load(weight, at(winWeight, 0), partial)
		w.addField(winWeight, "Window_weightColBytes")
	}
	w.move(winAt, winRow)
	for col := range (w.pixels-1)*w.windowStride + w.cols {
		w.load(x, at(winAt, 0), partial)
		w.addReg(winAt, winStep)
		for p, sum := range sums {
			if tap := col - p*w.windowStride; tap >= 0 && tap < w.cols {
				w.mulAdd(sum, x, weights[tap], sum)
			}
		}
	}
}
