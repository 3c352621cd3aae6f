package kernel

// Winograd's algorithm computes a block of outputs of a 3x3 convolution from one product at each position
// of the block's input. These kernels are its three transforms. They use F(2,3) down and F(4,3) across, which
// is 24 products in place of 72. Unlike a larger block, two rows leave each output depending on only its own
// three rows of input, even in its rounding, so an image can be split between any two rows.
const (
	BlockRows    = 2
	BlockCols    = 4
	PositionRows = BlockRows + 2
	PositionCols = BlockCols + 2
	Positions    = PositionRows * PositionCols
)

// The transforms as matrices, down and across. The assembly has them factored.
var (
	inputDown   = [PositionRows][PositionRows]float32{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}
	inputAcross = [PositionCols][PositionCols]float32{
		{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
	}
	filterDown   = [PositionRows][3]float32{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}
	filterAcross = [PositionCols][3]float32{
		{1. / 4, 0, 0}, {-1. / 6, -1. / 6, -1. / 6}, {-1. / 6, 1. / 6, -1. / 6}, {1. / 24, 1. / 12, 1. / 6}, {1. / 24, -1. / 12, 1. / 6}, {0, 0, 1},
	}
	outputDown   = [BlockRows][PositionRows]float32{{1, 1, 1, 0}, {0, 1, -1, -1}}
	outputAcross = [BlockCols][PositionCols]float32{{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}
)

// combine sets out to the sum of the vectors of a grid, each times a factor for its row and one for its column.
// It does not read those whose factor is zero.
func combine(out, grid []float32, rowStep, colStep int, down, across []float32) {
	clear(out)
	for row, a := range down {
		for col, b := range across {
			if a*b == 0 {
				continue
			}
			for i, x := range grid[row*rowStep+col*colStep:][:len(out)] {
				out[i] += a * b * x
			}
		}
	}
}

// InputTransform describes the transform of a line of neighbouring blocks.
type InputTransform struct {
	// A row of Src is a pixel, and its lines are SrcLine apart.
	Src     Matrix
	SrcLine int
	// A row of Dst is the first position of a block, and its other positions are PositionStep apart.
	Dst              Matrix
	PositionStep     int
	Blocks, Channels int
}

// TransformInput computes an InputTransform.
func (isa *ISA) TransformInput(t *InputTransform) {
	if t.Blocks == 0 || t.Channels == 0 {
		return
	}
	t.Src.check(t.Blocks*BlockCols+2, (PositionRows-1)*t.SrcLine+t.Channels)
	t.Dst.check(t.Blocks, (Positions-1)*t.PositionStep+t.Channels)
	if isa.table != nil {
		call(isa.table.winogradInput, t)
		return
	}
	for block := range t.Blocks {
		for p := range Positions {
			combine(t.Dst.From(block, p*t.PositionStep).Data[:t.Channels], t.Src.From(block*BlockCols, 0).Data,
				t.SrcLine, t.Src.Stride, inputDown[p/PositionCols][:], inputAcross[p%PositionCols][:])
		}
	}
}

// FilterTransform describes the transform of Count filters, for the positions of one row.
type FilterTransform struct {
	// Src has a row for each of the nine taps, and Dst one for each position.
	Src, Dst   Matrix
	Row, Count int
}

// TransformFilters computes a FilterTransform.
func (isa *ISA) TransformFilters(t *FilterTransform) {
	if t.Count == 0 {
		return
	}
	t.Src.check(9, t.Count)
	t.Dst.check(PositionCols, t.Count)
	if isa.table != nil {
		callFlushing(isa.table.winogradFilter[t.Row], t)
		return
	}
	for col := range PositionCols {
		combine(t.Dst.row(col, t.Count), t.Src.Data, 3*t.Src.Stride, t.Src.Stride, filterDown[t.Row][:], filterAcross[col][:])
	}
}

// OutputTransform describes how one row of a line of neighbouring blocks becomes Then(sums + Bias + Residual).
type OutputTransform struct {
	// A row of Src is the first position of a block, and its other positions are PositionStep apart.
	Src          Matrix
	PositionStep int
	// A row of these is a pixel. Residual is optional, and may be Dst.
	Dst, Residual         Matrix
	Row, Pixels, Channels int
	Bias                  []float32 // optional
	Then                  *Func     // optional; it must be one that is applied in registers

	then Func // for the assembly
}

// TransformOutput computes an OutputTransform.
func (isa *ISA) TransformOutput(t *OutputTransform) {
	if t.Pixels == 0 || t.Channels == 0 {
		return
	}
	t.Src.check((t.Pixels+BlockCols-1)/BlockCols, (Positions-1)*t.PositionStep+t.Channels)
	t.Dst.check(t.Pixels, t.Channels)
	if t.Residual.Data != nil {
		t.Residual.check(t.Pixels, t.Channels)
	}
	if t.Bias != nil {
		_ = t.Bias[t.Channels-1]
	}
	t.then = Func{}
	if t.Then != nil {
		t.then = *t.Then
	}
	if isa.table != nil {
		callFlushing(isa.table.winogradOutput[t.Row], t)
		return
	}
	var buffer [16]float32
	for pixel := range t.Pixels {
		for first := 0; first < t.Channels; first += len(buffer) {
			sums := buffer[:min(len(buffer), t.Channels-first)]
			combine(sums, t.Src.From(pixel/BlockCols, first).Data, PositionCols*t.PositionStep, t.PositionStep, outputDown[t.Row][:], outputAcross[pixel%BlockCols][:])
			for i, sum := range sums {
				if t.Bias != nil {
					sum += t.Bias[first+i]
				}
				if t.Residual.Data != nil {
					sum += t.Residual.Data[pixel*t.Residual.Stride+first+i]
				}
				t.Dst.Data[pixel*t.Dst.Stride+first+i] = t.then.of(sum)
			}
		}
	}
}
