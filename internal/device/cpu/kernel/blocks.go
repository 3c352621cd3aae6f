package kernel

import (
	"encoding/binary"
	"math"
)

// NarrowProduct is a Product of one run whose panel is narrow weights in place of B.
type NarrowProduct struct {
	Product // first, since the assembly shares its code with the float32 kernels
	// Kind is Uint8, Int8, Float16, BFloat16, or LowNibble for weights of four bits.
	Kind    Kind
	Weights []byte
	// A weight stands for (its value + Shift - zero) * scale. Scales, and Zeros if it is not nil, have a row of the
	// panel for each Block elements of the depth. 16-bit floats have neither, and only nibbles have a Shift.
	Shift         float32
	Scales, Zeros []float32
	Block         int

	// For the assembly.
	blocks, firstSteps, lastSteps int
}

func (p *NarrowProduct) prepare(padded, weightBytes int) {
	p.then = Func{}
	if p.Then != nil && p.Then.InRegisters() {
		p.then = *p.Then
	}
	p.jumps, p.atA, p.atC, p.atStart = oneRun, 0, 0, 0
	_, _ = p.A.Data[(p.Rows-1)*p.A.Stride+p.Depth-1], p.Weights[weightBytes-1]
	p.C.check(p.Rows, p.Cols)
	if p.Start.Data != nil {
		p.Start.check(p.Rows, p.Cols)
	}
	if p.Bias != nil {
		_ = p.Bias[p.Cols-1]
	}
	if p.Kind.Size() == 1 {
		_ = p.Scales[p.blocks*padded-1]
	}
	if p.Zeros != nil {
		_ = p.Zeros[p.blocks*padded-1]
	}
}

// sumFrom returns the value that the sum for an element of C starts at.
func (p *NarrowProduct) sumFrom(r, col int) (sum float32) {
	if p.Bias != nil {
		sum = p.Bias[col]
	}
	if p.Start.Data != nil {
		sum += p.Start.Data[r*p.Start.Stride+col]
	}
	return sum
}

// MultipliesNarrowRows reports whether MultiplyNarrowRow exists. Its portable equivalent is Widen and then Multiply.
func (isa *ISA) MultipliesNarrowRows() bool { return isa.table != nil }

// MultiplyNarrowRow multiplies one row by a whole panel, with the same bits as Multiply after a Widen that has no shift
// and the offsets (Shift - zero) * scale. The panel has a row of weights for each element of A, or of bytes for each
// two if they are nibbles. Depth and Block are then even. Then must be nil or apply in registers.
func (isa *ISA) MultiplyNarrowRow(p *NarrowProduct) {
	together, block := 1, p.Depth
	if p.Kind == LowNibble {
		together = 2
	}
	if p.Kind.Size() == 1 {
		block = min(p.Block, block)
	}
	p.Rows, p.Cols = 1, isa.Panel
	p.blocks = (p.Depth + block - 1) / block
	p.firstSteps, p.lastSteps = block/together, (p.Depth-(p.blocks-1)*block)/together
	if p.lastSteps == 0 || p.firstSteps == 0 {
		panic("kernel: nibbles come in pairs")
	}
	p.prepare(isa.Panel, p.Depth/together*isa.Panel*p.Kind.Size())
	callFlushing(isa.table.narrowRow[p.Kind], p)
}

const (
	// BlockStep is what the size of a block must be a multiple of, for QuantizeBlocks and MultiplyBlocks.
	BlockStep = 16
	// BlockTrailer is the bytes that follow each quantized block of A. They hold its scale and its negated sum as
	// float32s, and the int32 that its products start from.
	BlockTrailer    = 12
	maxBlockVectors = 2
)

type quantizeBlocksArgs struct {
	dst             []byte
	src             []float32
	blocks, vectors int
	floor, centre   float32
}

// QuantizeBlocks writes whole blocks of src as signed bytes, each scaled so that its largest magnitude is 127.
// The result suits weights of the given kind and shift. It is a method of ISA.Blocks.
func (isa *ISA) QuantizeBlocks(dst []byte, src []float32, block int, kind Kind, shift float32) {
	const floor = 1e-35 // of a block's largest magnitude, which keeps the scale and its inverse normal numbers
	a := quantizeBlocksArgs{dst, src, len(src) / block, block / isa.Lanes, floor, -shift}
	if kind != LowNibble {
		a.centre += float32(isa.Shift)
	}
	if a.blocks == 0 {
		return
	}
	_ = dst[a.blocks*(block+BlockTrailer)-1]
	if isa.table != nil {
		call(isa.table.quantizeBlocks, &a)
		return
	}
	for b := range a.blocks {
		in, out := src[b*block:][:block], dst[b*(block+BlockTrailer):]
		var top, total float32 = floor, 0
		for _, x := range in {
			top = max(top, x, -x)
		}
		for i, x := range in {
			rounded := float32(math.RoundToEven(float64(x * (127 / top))))
			out[i], total = byte(int32(rounded)), total-rounded
		}
		scale := top / 127
		if math.IsNaN(float64(total)) {
			scale = total
		}
		for i, bits := range [...]uint32{math.Float32bits(scale), math.Float32bits(total), uint32(int32(a.centre * total))} {
			binary.NativeEndian.PutUint32(out[block+4*i:], bits)
		}
	}
}

// MultiplyBlocks computes a product whose rows of A come from QuantizeBlocks, with Depth the length of a row in units
// of four bytes. Kind is Int8 or LowNibble. Each row of the panel has four bytes for each column, and is padded to
// whole vectors. They are four weights of the column, and for nibbles the next four in their high halves. Shift
// has its effect through QuantizeBlocks. Then must be nil or apply in registers. It is a method of ISA.Blocks.
func (isa *ISA) MultiplyBlocks(p *NarrowProduct) {
	padded, form := isa.Padded(p.Cols), 0
	if p.Kind == LowNibble {
		form = 1
	}
	p.blocks, p.firstSteps = 4*p.Depth/(p.Block+BlockTrailer), p.Block/BlockStep
	if p.Block%BlockStep != 0 || p.firstSteps == 0 || p.blocks*(p.Block+BlockTrailer) != 4*p.Depth || p.Cols > isa.Panel {
		panic("kernel: a product of blocks needs whole blocks and at most one panel")
	}
	p.prepare(padded, p.blocks*p.Block*padded>>form)
	if isa.table == nil {
		p.portableBlocks(padded, form)
		return
	}
	p.tail, p.back, p.left = padded-p.Cols, -4*p.Depth, p.Rows+1
	for _, part := range [...]struct{ rows, tiles int }{{isa.blockRows, p.Rows / isa.blockRows}, {p.Rows % isa.blockRows, 1}} {
		if part.rows > 0 && part.tiles > 0 {
			p.tiles = part.tiles
			callFlushing(isa.table.blockProduct[(form*TileRows+part.rows-1)*maxBlockVectors+padded/isa.Lanes-1], p)
		}
	}
}

// portableBlocks takes a form of 1 for nibbles, and 0 for bytes.
func (p *NarrowProduct) portableBlocks(padded, form int) {
	for r := range p.Rows {
		for col := range p.Cols {
			sum := p.sumFrom(r, col)
			for b := range p.blocks {
				block := p.A.Data[r*p.A.Stride+b*(p.Block+BlockTrailer)/4:]
				trailer := block[p.Block/4:]
				dot := int32(math.Float32bits(trailer[2]))
				for i, quad := range block[:p.Block/4] {
					k := b*p.Block/4 + i
					x, w := int32(math.Float32bits(quad)), int32(binary.NativeEndian.Uint32(p.Weights[4*(k>>form*padded+col):]))
					if form == 1 {
						w = w >> (k % 2 * 4) & 0x0f0f0f0f
					}
					dot += (x<<24>>24)*(w<<24>>24) + (x<<16>>24)*(w<<16>>24) + (x<<8>>24)*(w<<8>>24) + (x>>24)*(w>>24)
				}
				centred := float32(dot)
				if p.Zeros != nil {
					centred = mulAdd(p.Zeros[b*padded+col], trailer[1], centred)
				}
				sum = mulAdd(centred*trailer[0], p.Scales[b*padded+col], sum)
			}
			p.C.Data[r*p.C.Stride+col] = p.then.of(sum)
		}
	}
}
