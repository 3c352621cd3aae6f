package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

// Blocking, in floats. A block of A stays in the second-level cache while panels of B
// stream past it, each fetched while the one before is in use.
const (
	maxDepth        = 1 << 10
	blockOfA        = 48 << 10
	blockOfB        = 256 << 10
	cachedB         = 48 << 10 // all of B stays in the cache, so blocks of A can be short
	shortBlock      = 8 * kernel.TileRows
	transposedDepth = 256             // a transposed A takes a cache line for each step of the depth
	thinRows        = kernel.TileRows // so few rows read B just once, so packing it cannot pay
)

// An epilogue is the functions that a kernel applies to its results while they are in the cache.
type epilogue []kernel.Func

func (b *binder) epilogue() (e epilogue) {
	for _, f := range op.Then(b.Node) {
		e = append(e, kernelFunc(f))
	}
	return e
}

// split returns the function, if any, that a kernel can apply in registers, and the rest.
func (e epilogue) split() (*kernel.Func, epilogue) {
	if len(e) == 0 || !e[0].InRegisters() {
		return nil, e
	}
	return &e[0], e[1:]
}

func (e epilogue) apply(isa *kernel.ISA, m kernel.Matrix, rows, cols int) {
	if m.Stride == cols {
		rows, cols = 1, rows*cols
	}
	for i := range e {
		isa.Map(&e[i], m, m, rows, cols)
	}
}

// A product multiplies blocks of rows of A by packed panels of B. Each row of A consists of one or
// more contiguous runs of equal length, which lets it be a window of an image.
type product struct {
	panels
	run       int
	depthStep int // the longest part of a run that one kernel call takes
	pieces    []piece
	then      epilogue
}

// A piece is the group of runs that one kernel call processes.
type piece struct {
	offset int
	jumps  []int
}

// newProduct returns a product whose runs start at these offsets within a row of A.
func newProduct(isa *kernel.ISA, cols, run int, starts []int, then epilogue) *product {
	g := &product{panels: panels{isa, run * len(starts), cols}, run: run, depthStep: evenPartSize(run, maxDepth, 1), then: then}
	for together := evenPartSize(len(starts), maxDepth/run, 1); len(starts) > 0; {
		p := piece{starts[0], make([]int, min(together, len(starts)))}
		for i := range len(p.jumps) - 1 {
			p.jumps[i] = starts[i+1] - starts[i]
		}
		g.pieces, starts = append(g.pieces, p), starts[len(p.jumps):]
	}
	return g
}

var wholeRow = []int{0}

// rightOperand is the B of a product. Either it is packed already, or each panel is packed into buffer
// when it is needed.
type rightOperand struct {
	data             []float32
	rowStep, colStep int
	buffer           []float32
	// If narrow is set, each panel is converted to float32 when it is needed.
	narrow *narrowWeights
	call   *target.Call
}

// block computes columns [from, to) for a block of rows. The caller sets A and Rows in p, and sets C,
// Start and Bias to begin at column 0.
func (g *product) block(p *kernel.Product, b rightOperand, from, to int) {
	a, c, start, bias := p.A.Data, p.C, p.Start, p.Bias
	inRegisters, rest := g.then.split()
	k := 0
	for _, piece := range g.pieces {
		for done := 0; done < g.run; done += g.depthStep {
			p.A.Data, p.Depth, p.Jumps, p.Then = a[piece.offset+done*max(p.StepA, 1):], min(g.depthStep, g.run-done), piece.jumps, nil
			depth := p.Depth * len(p.Jumps)
			if k+depth == g.depth {
				p.Then = inRegisters
			}
			for col := from; col < to; col += p.Cols {
				p.C, p.StrideB = c.From(0, col), 0
				p.Start, p.Bias = p.C, nil
				if k == 0 {
					p.Start = start.From(0, col)
					p.Bias = kernel.Matrix{Data: bias}.From(0, col).Data
				}
				if p.Rows == 1 && col == from && b.buffer == nil {
					p.Cols, p.B = to-col, g.at(b.data, k, col).Data
					if p.Cols = g.isa.MultiplyRow(p, g.depth*g.isa.Panel); p.Cols > 0 {
						continue
					}
				}
				p.Cols = min(g.isa.Panel, to-col)
				if b.colStep == 1 && b.rowStep > 0 && p.Cols == g.isa.Panel && p.Rows <= thinRows && p.StepA == 0 {
					p.B, p.StrideB = b.data[k*b.rowStep+col:], b.rowStep
				} else {
					p.B, p.Ahead = g.panel(b, k, depth, col, from, to)
				}
				g.isa.Multiply(p)
			}
			k += depth
		}
	}
	rest.apply(g.isa, c.From(0, from), p.Rows, to-from)
}

// panel returns depth rows of a panel, starting at row k, and the data to prefetch for the next call.
func (g *product) panel(b rightOperand, k, depth, col, from, to int) (rows, next []float32) {
	if b.narrow != nil {
		b.narrow.widen(b.call, b.buffer, k, depth, col)
		return b.buffer, nil
	}
	if b.buffer != nil {
		one := panels{g.isa, depth, min(g.isa.Panel, to-col)}
		one.fill(b.buffer, b.data[k*b.rowStep+col*b.colStep:], b.rowStep, b.colStep, 0, depth)
		return b.buffer, nil
	}
	rows = g.at(b.data, k, col).Data
	col += g.isa.Panel
	if col >= to && k+depth < g.depth {
		col, k = from, k+depth
	} else if col >= to {
		k = 0
	}
	if g.size() > cachedB && col < g.cols {
		m := g.at(b.data, k, col)
		next = m.Data[:min(depth, g.depth-k)*m.Stride]
	}
	return rows, next
}

// blocks describes how a product's result is split into tasks.
type blocks struct {
	rows, span   int // of a task
	down, across int
	step         int  // rows of a task that are computed together
	rowsFirst    bool // neighbouring tasks share columns, and so B
}

// splitBlocks splits the result into at least the given number of tasks, if it can. footprint is the
// number of floats of cache that one row of A occupies.
func (g *product) splitBlocks(rows, footprint, tasks int) blocks {
	t := blocks{span: g.cols, rowsFirst: g.cols > rows}
	if g.size() <= cachedB && rows >= tasks*kernel.TileRows {
		t.rows = evenPartSize(rows, min(ceilDiv(rows, tasks), max(blockOfA/footprint, shortBlock)), kernel.TileRows)
		t.step = evenPartSize(t.rows, shortBlock, kernel.TileRows)
	} else {
		t.rows = evenPartSize(rows, min(max(blockOfA/footprint, shortBlock), 8*shortBlock), kernel.TileRows)
		across := max(ceilDiv(g.size(), blockOfB), ceilDiv(tasks, ceilDiv(rows, t.rows)))
		t.span = roundUp(ceilDiv(g.cols, across), g.isa.Panel)
		if limit := ceilDiv(g.cols, t.span); limit < across {
			t.rows = min(t.rows, evenPartSize(rows, max(rows*limit/tasks, shortBlock/2), kernel.TileRows))
		}
		t.step = t.rows
	}
	t.down, t.across = ceilDiv(rows, t.rows), ceilDiv(g.cols, t.span)
	return t
}

// task returns which block of rows, and which first column, a task has.
func (t *blocks) task(i int) (down, col int) {
	if t.rowsFirst {
		return i % t.down, i / t.down * t.span
	}
	return i / t.across, i % t.across * t.span
}

// tasksPerProduct returns how many tasks each of several products needs, to keep width threads busy.
func tasksPerProduct(width, products int) int {
	if width == 1 {
		return 1
	}
	return ceilDiv(width*tasksPerThread, products)
}
