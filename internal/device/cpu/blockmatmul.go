package cpu

import (
	"encoding/binary"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A blockMatMul is a NarrowMatMul that may round its input to 8 bits. It quantizes each row in the same blocks as the
// weight, and multiplies the blocks as integers. A row's result does not depend on the other rows.
type blockMatMul struct {
	blockPacking
	blocks
	kind                   kernel.Kind
	shift                  float32
	block                  int
	table                  panels
	weights, scales, zeros packed
	then                   epilogue

	height       int
	matrixStacks []matrixStack // A, C and the residual
	rowLength    int           // of a quantized row, in units of four bytes
	quantized    scratchArea
	lastBlock    scratchArea // for one that must be padded
}

// blockPacking packs a weight that is stored [cols][length], with a byte for each element, for kernel.MultiplyBlocks.
type blockPacking struct {
	panels
	length  int
	nibbles bool
	flip    byte // makes a byte signed, or a nibble unsigned
}

func (p blockPacking) Len() int { return p.size() }

func (p blockPacking) Rows() (count, length, together int) { return p.cols, p.length, p.isa.Panel }

func (p blockPacking) Pack(dst, rows []byte, first int) {
	flip := uint64(p.flip) * 0x0101010101010101
	for ; len(rows) > 0; rows, first = rows[p.length:], first+1 {
		lane := first % p.isa.Panel
		to := p.at(floats(dst), 0, first-lane).From(0, lane)
		out := tensor.As[uint32](tensor.Raw(to.Data))
		for k := 0; k < p.length; k += 8 { // what lies beyond the length is multiplied by zeros
			var elements [8]byte
			if k+8 <= p.length {
				elements = [8]byte(rows[k:])
			} else {
				copy(elements[:], rows[k:p.length])
			}
			if eight := binary.LittleEndian.Uint64(elements[:]) ^ flip; p.nibbles {
				out[k/8*to.Stride] = uint32(eight)&0x0f0f0f0f | uint32(eight>>28)&0xf0f0f0f0
			} else {
				out[k/4*to.Stride], out[(k/4+1)*to.Stride] = uint32(eight), uint32(eight>>32)
			}
		}
	}
}

// quantizesRows reports whether a NarrowMatMul should run as a blockMatMul.
func (b *binder) quantizesRows() bool {
	const maxBlock = 512 // whose sums float32 holds exactly
	block := b.Node.Attrs.Int("block", 0)
	return b.Node.Attrs.Flag(op.ByteInput) && b.Node.Attrs.Flag("transB") && b.isa.Blocks != nil && block%kernel.BlockStep == 0 && block <= maxBlock
}

func bindBlockMatMul(b *binder) {
	isa, out, t := b.isa.Blocks, b.Out[0], b.Node.Inputs[1].Type
	batch, cols, depth := out.Shape[:len(out.Shape)-2], out.Shape[len(out.Shape)-1], b.Node.Inputs[1].Shape[1]
	m := &blockMatMul{kind: kernel.Int8, block: b.Node.Attrs.Int("block", 0), then: b.epilogue()}
	m.table = panels{isa, ceilDiv(depth, m.block), cols}
	m.blockPacking = blockPacking{panels: panels{isa, m.table.depth * m.block / 4, cols}, length: depth, nibbles: tensor.Bits(t) < 8}
	switch signed := narrowKinds[t] == kernel.Int8; {
	case m.nibbles && signed:
		m.flip, m.shift = 8, -8
	case !m.nibbles && !signed:
		m.flip, m.shift = 0x80, 128
	}
	if m.nibbles {
		m.kind, m.depth = kernel.LowNibble, m.depth/2
	}
	m.weights, m.scales = b.pack(1, m.blockPacking), b.pack(op.NarrowScale, filterPacking{m.table, 1, 1})
	if b.has(op.NarrowZero) {
		m.zeros = b.pack(op.NarrowZero, filterPacking{m.table, 1, 1})
	}
	residual := out
	if b.has(op.ResidualInput) {
		residual, b.In[op.ResidualInput].Overwrite = b.rowsOf(op.ResidualInput, batch), true
	}
	b.rowMajor(op.BiasInput)
	m.matrixStacks, m.height = matrixStacks(true, b.rowsOf(0, batch), out, residual)
	count := m.matrixStacks[1].batch.Shape.Len()
	rows := count * m.height
	b.Flops = 2 * int64(out.Shape.Len()) * int64(depth)

	m.rowLength = m.table.depth * (m.block + kernel.BlockTrailer) / 4
	width := b.width(rows * depth / 2)
	m.quantized, m.lastBlock = b.reserve(rows*m.rowLength, 1), b.reserve(m.block, width)
	b.ranges(rows, width, m.quantize)

	width = b.width(b.productCycles(rows, cols, depth/3))
	sized := product{panels: m.panels}
	m.blocks = sized.splitBlocks(m.height, min(m.rowLength, maxDepth), tasksPerProduct(width, count))
	b.add(count*m.down*m.across, width, m.compute)
}

func (m *blockMatMul) quantize(c *target.Call, first, end, slot int) {
	whole := m.length / m.block * m.block
	for row := first; row < end; row++ {
		src := m.matrixStacks[0].matrix(floats(c.In[0]), row/m.height).From(row%m.height, 0).Data[:m.length]
		dst := m.quantized.bytes(c, 0)[4*row*m.rowLength:][:4*m.rowLength]
		m.isa.QuantizeBlocks(dst, src[:whole], m.block, m.kind, m.shift)
		if whole < m.length {
			last := m.lastBlock.floats(c, slot)[:m.block]
			clear(last[copy(last, src[whole:]):])
			m.isa.QuantizeBlocks(dst[len(dst)-m.block-kernel.BlockTrailer:], last, m.block, m.kind, m.shift)
		}
	}
}

func (m *blockMatMul) compute(c *target.Call, i, _ int) {
	index := i / (m.down * m.across)
	down, from := m.task(i % (m.down * m.across))
	to, end := min(from+m.span, m.cols), min((down+1)*m.rows, m.height)
	a := kernel.Matrix{Data: m.quantized.floats(c, 0), Stride: m.rowLength}.From(index*m.height, 0)
	out, residual := m.matrixStacks[1].matrix(floats(c.Out[0]), index), m.matrixStacks[2].matrix(optional(c, op.ResidualInput), index)
	bias := kernel.Matrix{Data: optional(c, op.BiasInput)}
	inRegisters, rest := m.then.split()
	p := kernel.NarrowProduct{Product: kernel.Product{Depth: m.rowLength, Then: inRegisters}, Kind: m.kind, Block: m.block}
	for row := down * m.rows; row < end; row += m.step {
		p.A, p.Rows = a.From(row, 0), min(m.step, end-row)
		for col := from; col < to; col += m.isa.Panel {
			p.Cols, p.C, p.Start, p.Bias = min(m.isa.Panel, to-col), out.From(row, col), residual.From(row, col), bias.From(0, col).Data
			p.Weights, p.Scales = tensor.Raw(m.at(m.weights.floats(c), 0, col).Data), m.table.at(m.scales.floats(c), 0, col).Data
			if m.zeros.input != 0 {
				p.Zeros = m.table.at(m.zeros.floats(c), 0, col).Data
			}
			m.isa.MultiplyBlocks(&p)
		}
		rest.apply(m.isa, out.From(row, from), p.Rows, to-from)
	}
}
