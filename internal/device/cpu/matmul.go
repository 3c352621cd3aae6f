package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindMatMul, "MatMul", "NarrowMatMul") }

// A matrixStack is a batch of matrices, each with contiguous rows.
type matrixStack struct {
	batch  tensor.Layout
	stride int
}

func (s matrixStack) matrix(data []float32, index int) kernel.Matrix {
	if data == nil {
		return kernel.Matrix{}
	}
	return kernel.Matrix{Data: data[s.batch.Offset(index):], Stride: s.stride}
}

// matrixStacks views layouts of equal rank as stacks of matrices. If merge is set, it folds batch axes
// into the rows as far as every layout allows.
func matrixStacks(merge bool, layouts ...tensor.Layout) (out []matrixStack, rows int) {
	last := len(layouts[0].Shape) - 1
	from := last - 1
	for merge && from > 0 {
		for _, l := range layouts {
			_, even := l.Sub(from-1, last).Step()
			merge = merge && even
		}
		if merge {
			from--
		}
	}
	for _, l := range layouts {
		step, _ := l.Sub(from, last).Step()
		out = append(out, matrixStack{l.Sub(0, from), step})
	}
	return out, layouts[0].Shape[from:last].Len()
}

// rowsOf requests an input whose last axis is contiguous, and broadcasts it over a batch.
func (b *binder) rowsOf(input int, batch tensor.Shape) tensor.Layout {
	l := b.In[input].Layout
	last := len(l.Shape) - 1
	l = b.requireLayout(input, l.Contiguous(last), tensor.Axes(last+1))
	return l.Broadcast(append(batch[:len(batch):len(batch)], l.Shape[last-1:]...))
}

// panelSource requests an input that panels can be packed from, and returns its matrices and their steps.
func (b *binder) panelSource(input int, batch tensor.Shape) (s matrixStack, steps rightOperand) {
	l := b.In[input].Layout
	last := len(l.Shape) - 1
	l = b.requireLayout(input, l.Contiguous(last) || l.Contiguous(last-1), tensor.Axes(last+1))
	steps = (rightOperand{rowStep: l.Strides[last-1], colStep: 1})
	if !l.Contiguous(last) {
		steps = rightOperand{rowStep: 1, colStep: l.Strides[last]}
	}
	return matrixStack{batch: l.Sub(0, last-1).Broadcast(batch)}, steps
}

func bindMatMul(b *binder) {
	if b.quantizesRows() {
		bindBlockMatMul(b)
		return
	}
	if b.roundsOperands() {
		bindPairMatMul(b)
		return
	}
	out, y := b.Out[0], b.Node.Inputs[1]
	rank, float := len(out.Shape), b.Node.Outputs[0].Type == tensor.Float32
	batch, cols := out.Shape[:rank-2], out.Shape[rank-1]
	a, depth, stepA := b.In[0].Layout, b.In[0].Layout.Shape[len(b.In[0].Layout.Shape)-1], 0
	if last := len(a.Shape) - 1; float && depth > 1 && a.Strides[last] > 1 && a.Contiguous(last-1) {
		a, stepA = a.Broadcast(append(batch[:len(batch):len(batch)], a.Shape[last-1:]...)), a.Strides[last]
	} else {
		a = b.rowsOf(0, batch)
	}
	b.Flops = 2 * int64(out.Shape.Len()) * int64(depth)
	if !float || depth == 0 {
		b.genericMatMul(a)
		return
	}
	residual := out
	if b.has(op.ResidualInput) {
		residual, b.In[op.ResidualInput].Overwrite = b.rowsOf(op.ResidualInput, batch), true
	}
	b.rowMajor(op.BiasInput)
	m := &matMul{product: newProduct(b.isa, cols, depth, wholeRow, b.epilogue()), stepA: stepA}
	if stepA != 0 {
		m.depthStep = evenPartSize(depth, transposedDepth, 1)
	}
	shared := y.Shape[:len(y.Shape)-2].Len() == 1
	switch {
	case b.Node.Op == "NarrowMatMul":
		b.narrowWeights(m)
	case b.Node.Attrs.Flag("transB"):
		m.weights = b.pack(1, filterPacking{m.panels, 1, 1})
	case y.Constant() && shared:
		m.weights = b.pack(1, rowPacking{m.panels})
	case shared && stepA == 0 && out.Shape.Len()/cols >= 16*shortBlock && m.size() <= blockOfB*4:
		m.weights = b.packOnce(m.panels)
	default:
		m.weights = packed{input: 1}
		m.b, m.steps = b.panelSource(1, batch)
	}
	if shared {
		m.b = matrixStack{}
	}
	if m.repacksA(out.Shape[rank-2]) {
		b.multiplyRepacked(m, a, out, residual)
		return
	}
	b.multiply(m, shared && stepA == 0, a, out, residual)
}

// packOnce packs a right operand that is not constant into scratch, for the many blocks of rows that read it.
func (b *binder) packOnce(p panels) packed {
	_, steps := b.panelSource(1, b.Out[0].Shape[:len(b.Out[0].Shape)-2])
	into := b.reserve(p.size(), 1)
	b.add(ceilDiv(p.cols, p.isa.Panel), b.width(p.size()), func(c *target.Call, i, _ int) {
		col := i * p.isa.Panel
		one := panels{p.isa, p.depth, min(p.isa.Panel, p.cols-col)}
		one.fill(into.floats(c, 0)[col*p.depth:], floats(c.In[1])[col*steps.colStep:], steps.rowStep, steps.colStep, 0, p.depth)
	})
	return packed{1, into}
}

type matMul struct {
	*product
	blocks
	height       int
	stepA        int           // set if A is transposed
	matrixStacks []matrixStack // A, C and the residual
	weights      packed
	b            matrixStack
	steps        rightOperand // of a B that is not packed
	buffer       scratchArea
	narrow       *narrowWeights
}

// multiply adds the phase that multiplies input 0 by m's weights. The last axis of a is the summed
// one, and the last axis of out and residual is the columns.
func (b *binder) multiply(m *matMul, merge bool, a, out, residual tensor.Layout) {
	m.matrixStacks, m.height = matrixStacks(merge, a, out, residual)
	count := m.matrixStacks[1].batch.Shape.Len()
	width := b.width(b.productCycles(count*m.height, m.cols, m.depth))
	footprint, unpacked := m.depthStep, m.steps.rowStep+m.steps.colStep > 0 || m.narrow != nil // either may be 0, in a broadcast
	if unpacked {
		footprint = ceilDiv(footprint, 8) // each block of rows packs B again, which costs more than A leaving the cache
	}
	m.blocks = m.splitBlocks(m.height, footprint, tasksPerProduct(width, count))
	if unpacked {
		m.buffer, m.step = b.reserve(m.depthStep*b.isa.Panel, width), m.rows
	}
	b.add(count*m.down*m.across, width, m.compute)
}

func (m *matMul) compute(c *target.Call, i, slot int) {
	index := i / (m.down * m.across)
	down, col := m.task(i % (m.down * m.across))
	operand := m.steps
	operand.data = m.b.matrix(m.weights.floats(c), index).Data
	if m.buffer.size > 0 {
		operand.buffer = m.buffer.floats(c, slot)
	}
	if m.narrow != nil {
		operand.narrow, operand.call = m.narrow, c
	}
	a, out := m.matrixStacks[0].matrix(floats(c.In[0]), index), m.matrixStacks[1].matrix(floats(c.Out[0]), index)
	if m.stepA != 0 {
		a.Stride = 1
	}
	residual, bias := m.matrixStacks[2].matrix(optional(c, op.ResidualInput), index), optional(c, op.BiasInput)
	for row, end := down*m.rows, min((down+1)*m.rows, m.height); row < end; row += m.step {
		p := kernel.Product{StepA: m.stepA, A: a.From(row, 0), C: out.From(row, 0), Start: residual.From(row, 0), Bias: bias, Rows: min(m.step, end-row)}
		from, to := col, min(col+m.span, m.cols)
		if m.narrow != nil {
			from = m.narrow.multiplyRows(c, &p, m.then, from, to)
		}
		if from < to {
			m.block(&p, operand, from, to)
		}
	}
}

// genericMatMul handles element types other than float32, and products whose depth is 0. Nothing is
// ever fused into those.
func (b *binder) genericMatMul(a tensor.Layout) {
	out, t := b.Out[0], b.Node.Outputs[0].Type
	last := len(out.Shape) - 1
	cols, depth, size, k := out.Shape[last], a.Shape[last], t.Size(), numerics[t]
	y := b.rowsOf(1, out.Shape[:last-1])
	rows, matrices := a.Sub(0, last), y.Sub(0, last-1)
	b.ranges(rows.Shape.Len(), b.width(2*out.Shape.Len()*depth), func(c *target.Call, first, end, _ int) {
		clear(c.Out[0][first*cols*size : end*cols*size])
		for row := first; row < end && depth > 0; row++ {
			left, right := c.In[0][rows.Offset(row)*size:], c.In[1][matrices.Offset(row/out.Shape[last-1])*size:]
			for col := range cols {
				k.dot(c.Out[0][(row*cols+col)*size:], strided{left, 1}, strided{right[col*size:], y.Strides[last-1]}, depth)
			}
		}
	})
}

func (typed[T]) dot(dst []byte, a, b strided, n int) {
	var sum T
	x, y := tensor.As[T](a.data), tensor.As[T](b.data)
	for i := range n {
		sum += x[i*a.step] * y[i*b.step]
	}
	tensor.As[T](dst)[0] = sum
}
