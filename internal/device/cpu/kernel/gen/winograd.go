package main

import (
	"fmt"
	"math"
)

// The transforms of Winograd's algorithm. Package kernel has their matrices.
func (g *generator) winograd() {
	g.kernel("winogradInput", "winogradInput", "0", g.winogradInput)
	for row := range 4 {
		g.kernel(fmt.Sprint("winogradFilter", row), "winogradFilter", fmt.Sprint(row), func() { g.winogradFilter(row) })
	}
	for row := range 2 {
		g.kernel(fmt.Sprint("winogradOutput", row), "winogradOutput", fmt.Sprint(row), func() { g.winogradOutput(row) })
	}
}

// constantsFrom loads numbers into the registers from first on.
func (g *generator) constantsFrom(first int, values ...float32) group {
	all := span(first, len(values))
	for i, v := range values {
		g.splatBits(all[i], math.Float32bits(v))
	}
	return all
}

func (g *generator) addTimes(dst, src gpr, n int) {
	for range n {
		g.addReg(dst, src)
	}
}

func (g *generator) winogradInput() {
	const blockSrc, blockDst, blocks, src, dst, left, a, b, out, line, pixel, position gpr = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12
	const x, y, z vec = 6, 7, 8
	d, factors := span(0, 6), g.constantsFrom(9, -4, 2, -2)
	minusFour, two, minusTwo := factors[0], factors[1], factors[2]
	g.field(left, "InputTransform_Channels")
	g.setTail(left, a)
	g.field(blockSrc, "InputTransform_Src")
	g.field(blockDst, "InputTransform_Dst")
	g.stride(line, "InputTransform_SrcLine")
	g.stride(pixel, "InputTransform_Src+Matrix_Stride")
	g.stride(position, "InputTransform_PositionStep")
	oneVector := func(_ int, partial bool) {
		put := func(v vec) {
			g.store(at(out, 0), v, partial)
			g.addReg(out, position)
		}
		g.move(out, dst)
		for _, down := range []struct {
			op            operation
			first, second int
		}{{subtract, 0, 2}, {add, 1, 2}, {subtract, 2, 1}, {subtract, 1, 3}} {
			g.move(a, src)
			g.addTimes(a, line, down.first)
			g.move(b, src)
			g.addTimes(b, line, down.second)
			for _, v := range d {
				g.load(v, at(a, 0), partial)
				g.load(x, at(b, 0), partial)
				g.apply(down.op, v, v, x)
				g.addReg(a, pixel)
				g.addReg(b, pixel)
			}
			g.apply(subtract, x, d[4], d[2])
			g.apply(subtract, y, d[3], d[1])
			g.apply(subtract, d[0], d[2], d[0])
			g.apply(subtract, d[5], d[5], d[3])
			g.mulAdd(d[0], d[0], minusFour, x)
			put(d[0])
			g.mulAdd(d[4], d[2], minusFour, d[4])
			g.mulAdd(d[3], d[1], minusFour, d[3])
			for _, op := range []operation{add, subtract} {
				g.apply(op, z, d[4], d[3])
				put(z)
			}
			for _, factor := range []vec{two, minusTwo} {
				g.mulAdd(z, y, factor, x)
				put(z)
			}
			g.mulAdd(d[5], y, minusFour, d[5])
			put(d[5])
		}
	}
	g.repeat(blocks, "InputTransform_Blocks", func() {
		g.move(src, blockSrc)
		g.move(dst, blockDst)
		g.eachVector(left, "InputTransform_Channels", 1, []gpr{src, dst}, oneVector)
		g.addTimes(blockSrc, pixel, 4)
		g.stride(a, "InputTransform_Dst+Matrix_Stride")
		g.addReg(blockDst, a)
	})
}

func (g *generator) winogradFilter(row int) {
	const top, middle, bottom, firstHalf, secondHalf, left, tap, twoTaps, position, twoPositions gpr = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
	const x, y, z vec = 3, 4, 5
	scale := float32(1)
	if row == 1 || row == 2 {
		scale = 0.5
	}
	w, factors := span(0, 3), g.constantsFrom(6, scale/4, -scale/6, scale/6, scale/12, scale/24, scale)
	quarter, minusSixth, sixth, twelfth, twentyFourth, whole := factors[0], factors[1], factors[2], factors[3], factors[4], factors[5]
	g.field(left, "FilterTransform_Count")
	g.setTail(left, tap)
	threes := func(matrix string, step, twoSteps gpr, starts ...gpr) {
		g.stride(step, matrix+"+Matrix_Stride")
		g.move(twoSteps, step)
		g.addReg(twoSteps, step)
		for i, start := range starts {
			g.field(start, matrix)
			g.addTimes(start, step, 3*i)
		}
	}
	threes("FilterTransform_Src", tap, twoTaps, top, middle, bottom)
	threes("FilterTransform_Dst", position, twoPositions, firstHalf, secondHalf)
	g.eachVector(left, "FilterTransform_Count", 1, []gpr{top, middle, bottom, firstHalf, secondHalf}, func(_ int, partial bool) {
		for col, index := range []gpr{0, tap, twoTaps} {
			g.load(w[col], address{base: []gpr{top, top, top, bottom}[row], index: index}, partial)
			if row == 1 || row == 2 {
				g.load(x, address{base: bottom, index: index}, partial)
				g.apply(add, w[col], w[col], x)
				g.load(x, address{base: middle, index: index}, partial)
				g.apply([]operation{1: add, 2: subtract}[row], w[col], w[col], x)
			}
		}
		put := func(col int) {
			g.store(address{base: firstHalf + gpr(col/3), index: []gpr{0, position, twoPositions}[col%3]}, z, partial)
		}
		g.apply(multiply, z, w[0], quarter)
		put(0)
		g.apply(add, x, w[0], w[2])
		g.apply(multiply, x, x, minusSixth)
		g.mulAdd(z, w[1], minusSixth, x)
		put(1)
		g.mulAdd(z, w[1], sixth, x)
		put(2)
		g.apply(multiply, x, w[2], sixth)
		g.mulAdd(x, w[0], twentyFourth, x)
		g.apply(multiply, y, w[1], twelfth)
		g.apply(add, z, x, y)
		put(3)
		g.apply(subtract, z, x, y)
		put(4)
		g.apply(multiply, z, w[2], whole)
		put(5)
	})
}

func (g *generator) winogradOutput(row int) {
	const blockSrc, blockDst, blockResidual, pixels, src, dst, residual, bias, left, position, pointer, step gpr = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12
	const x, y, z vec = 6, 7, 8
	m, sums := span(0, 6), span(0, 4)
	// eachPixel runs f with pointer at each pixel of the block that lies before the end of the line.
	eachPixel := func(first gpr, matrix string, f func(sum vec)) {
		done := g.newLabel()
		g.move(pointer, first)
		g.stride(step, matrix+"+Matrix_Stride")
		for i, sum := range sums {
			g.jumpIfLess(pixels, i+1, done)
			f(sum)
			g.addReg(pointer, step)
		}
		g.label(done)
	}
	oneVector := func(_ int, partial bool) {
		g.move(pointer, src)
		for i := range 3 * len(m) {
			if v := m[i%len(m)]; i < len(m) {
				g.load(v, at(pointer, 0), partial)
			} else {
				g.load(x, at(pointer, 0), partial)
				g.apply([]operation{add, subtract}[row], v, v, x)
			}
			g.addReg(pointer, position)
		}
		g.apply(add, x, m[1], m[2])
		g.apply(subtract, m[1], m[1], m[2])
		g.apply(add, y, m[3], m[4])
		g.apply(subtract, z, m[3], m[4])
		g.apply(add, m[0], m[0], x)
		g.apply(add, m[0], m[0], y)
		g.apply(add, m[3], m[1], m[5])
		g.mulAdd(m[3], z, g.number(8)[0], m[3])
		g.mulAdd(m[2], y, g.number(4)[0], x)
		g.mulAdd(m[1], z, g.number(2)[0], m[1])
		g.field(step, "OutputTransform_Bias")
		g.ifNonZero(step, func() {
			g.load(x, at(bias, 0), partial)
			g.do(add, sums, sums, group{x})
		}, nil)
		g.field(step, "OutputTransform_Residual")
		g.ifNonZero(step, func() {
			eachPixel(residual, "OutputTransform_Residual", func(sum vec) {
				g.load(x, at(pointer, 0), partial)
				g.apply(add, sum, sum, x)
			})
		}, nil)
		g.activate("OutputTransform_then", sums, len(sums), step)
		eachPixel(dst, "OutputTransform_Dst", func(sum vec) { g.store(at(pointer, 0), sum, partial) })
	}
	g.field(left, "OutputTransform_Channels")
	g.setTail(left, step)
	g.stride(position, "OutputTransform_PositionStep")
	g.field(blockSrc, "OutputTransform_Src")
	g.addTimes(blockSrc, position, row*len(m))
	g.field(blockDst, "OutputTransform_Dst")
	g.field(blockResidual, "OutputTransform_Residual")
	g.field(pixels, "OutputTransform_Pixels")
	top := g.here()
	g.move(src, blockSrc)
	g.move(dst, blockDst)
	g.move(residual, blockResidual)
	g.field(bias, "OutputTransform_Bias")
	g.eachVector(left, "OutputTransform_Channels", 1, []gpr{src, dst, residual, bias}, oneVector)
	g.stride(step, "OutputTransform_Src+Matrix_Stride")
	g.addReg(blockSrc, step)
	g.stride(step, "OutputTransform_Dst+Matrix_Stride")
	g.addTimes(blockDst, step, len(sums))
	g.stride(step, "OutputTransform_Residual+Matrix_Stride")
	g.addTimes(blockResidual, step, len(sums))
	g.stepWhile(pixels, -len(sums), top)
}
