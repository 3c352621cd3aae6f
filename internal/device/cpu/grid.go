package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A grid iterates over several operands of one shape together. It views each as a stack of matrices,
// split into tiles.
type grid struct {
	outer              []tensor.Layout // by operand
	rowStep, colStep   []int
	rows, cols         int
	tileRows, tileCols int
}

// newGrid visits the axes in the given order, and merges neighbouring axes where the strides allow.
func newGrid(order []int, operands ...tensor.Layout) *grid {
	strides := make([][]int, len(operands))
	for k, l := range operands {
		strides[k] = tensor.Permute(l.Strides, order)
	}
	return gridOf(tensor.Collapse(tensor.Permute(operands[0].Shape, order), strides...))
}

func gridOf(sizes tensor.Shape, strides [][]int) *grid {
	n, last := len(strides), len(sizes)-1
	steps := make([]int, 2*n)
	g := &grid{outer: make([]tensor.Layout, n), rowStep: steps[:n], colStep: steps[n:], rows: 1, cols: sizes[last]}
	for k, s := range strides {
		g.colStep[k] = s[last]
		if last > 0 {
			g.rows, g.rowStep[k] = sizes[last-1], s[last-1]
			g.outer[k] = tensor.Layout{Shape: sizes[:last-1], Strides: s[:last-1]}
		}
	}
	return g
}

func (g *grid) len() int { return g.outer[0].Shape.Len() * g.rows * g.cols }

// tileBy makes tiles of about that many elements, in whole rows if they fit.
func (g *grid) tileBy(elements int) *grid {
	g.tileCols = min(g.cols, elements)
	g.tileRows = min(g.rows, elements/g.tileCols)
	return g
}

// tileByLines makes each tile a part of one row. It is for kernels that process a whole line of the
// given length for each element of the grid.
func (g *grid) tileByLines(length int) *grid {
	g.tileRows, g.tileCols = 1, min(g.cols, max(tileElements/max(length, 1), 1))
	return g
}

// tileElements is small enough to keep a call into assembly short, and large enough to hide the call's
// overhead.
const tileElements = 8 << 10

type tile struct {
	grid            *grid
	plane, row, col int
	rows, cols      int
}

// offset returns where the tile starts in an operand.
func (t *tile) offset(k int) int {
	return t.grid.outer[k].Offset(t.plane) + t.row*t.grid.rowStep[k] + t.col*t.grid.colStep[k]
}

func (t *tile) matrix(k int, data []byte) kernel.Matrix {
	return kernel.Matrix{Data: floats(data)[t.offset(k):], Stride: t.grid.rowStep[k]}
}

// lines returns an operand as a matrix with a row for each element of the tile.
func (t *tile) lines(k int, data []byte) kernel.Matrix {
	return kernel.Matrix{Data: floats(data)[t.offset(k):], Stride: t.grid.colStep[k]}
}

// tiles adds a phase that visits every tile of g.
func (b *binder) tiles(g *grid, width int, do func(c *target.Call, t tile, slot int)) {
	down, across := ceilDiv(g.rows, g.tileRows), ceilDiv(g.cols, g.tileCols)
	b.ranges(g.outer[0].Shape.Len()*down*across, width, func(c *target.Call, first, end, slot int) {
		t := tile{grid: g}
		if first > 0 {
			t.plane, t.row, t.col = first/across/down, first/across%down*g.tileRows, first%across*g.tileCols
		}
		for range end - first {
			t.rows, t.cols = min(g.tileRows, g.rows-t.row), min(g.tileCols, g.cols-t.col)
			do(c, t, slot)
			t.col += g.tileCols
			if t.col >= g.cols {
				t.col, t.row = 0, t.row+g.tileRows
			}
			if t.row >= g.rows {
				t.row, t.plane = 0, t.plane+1
			}
		}
	})
}

// withUnitAxes returns l with the size of the given axes set to 1.
func withUnitAxes(l tensor.Layout, axes ...int) tensor.Layout {
	l.Shape = append(tensor.Shape{}, l.Shape...)
	for _, axis := range axes {
		l.Shape[axis] = 1
	}
	return l
}
