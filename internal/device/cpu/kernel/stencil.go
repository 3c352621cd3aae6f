package kernel

// StencilPixels is how many neighbouring pixels a stencil computes together. It always reads the
// windows of that many, so the lines of its source must be long enough for a multiple of them.
const StencilPixels = 8

// Stencil describes a depthwise or narrowly grouped convolution of at most one vector of channels.
// Its source is an image whose pixels are one vector each, with the padding written out.
type Stencil struct {
	Src []float32
	// A row of Dst is a pixel, and its lines are DstLine apart.
	Dst                     Matrix
	DstLine                 int
	Lines, Pixels, Channels int
	// LineStep is the distance in Src between the windows of successive lines. Stride, which is 1 or 2,
	// and Dilation are in pixels along a line.
	LineStep, Stride, Dilation int
	// A window is Rows by Planes by Cols pixels.
	Rows, Planes, Cols int
	RowStep, PlaneStep int
	// Sources has a vector for each input channel of a group, which gives for each lane of the result the
	// lane of Src to read. It is nil if each lane reads itself.
	Sources []int32
	// Weights has a vector for each row, plane, input channel and column, which is the order of summation.
	Weights []float32
	Bias    []float32 // optional
	Then    *Func     // optional; it must be one that is applied in registers

	// For the assembly. Distances are in bytes.
	then                            Func
	lines, inputs, tail             int
	triples, pairs, singles         int
	atSrc, atDst, lineBytes         int
	dstLineBytes, dstPixelBytes     int
	rowBytes, planeBytes, stepBytes int
}

// Convolve computes a stencil.
func (isa *ISA) Convolve(s *Stencil) {
	if s.Lines == 0 || s.Pixels == 0 {
		return
	}
	s.then, s.inputs = Func{}, max(len(s.Sources)/isa.Lanes, 1)
	if s.Then != nil {
		s.then = *s.Then
	}
	s.check(isa.Lanes)
	if isa.table == nil {
		s.portable(isa.Lanes)
		return
	}
	s.triples, s.pairs, s.singles = s.Cols/3, s.Cols%3/2, s.Cols%3%2
	if s.Dilation > 1 { // neighbouring windows have no taps in common
		s.triples, s.pairs, s.singles = 0, 0, s.Cols
	}
	s.lines, s.tail, s.atSrc, s.atDst = s.Lines, isa.Lanes-s.Channels, 0, 0
	s.lineBytes, s.dstLineBytes, s.dstPixelBytes = 4*s.LineStep, 4*s.DstLine, 4*s.Dst.Stride
	s.rowBytes, s.planeBytes, s.stepBytes = 4*s.RowStep, 4*s.PlaneStep, 4*s.Dilation*isa.Lanes
	callFlushing(isa.table.stencil[2*min(len(s.Sources), 1)+s.Stride-1], s)
}

func (s *Stencil) check(lanes int) {
	if s.Stride < 1 || s.Stride > 2 || s.Channels < 1 || s.Channels > lanes || min(s.Rows, s.Planes, s.Cols) < 1 || len(s.Sources)%lanes != 0 {
		panic("kernel: a stencil needs a stride of 1 or 2, a window, and at most a vector of channels")
	}
	pixels := (s.Pixels + StencilPixels - 1) / StencilPixels * StencilPixels
	_ = s.Src[(s.Lines-1)*s.LineStep+(s.Rows-1)*s.RowStep+(s.Planes-1)*s.PlaneStep+((pixels-1)*s.Stride+(s.Cols-1)*s.Dilation+1)*lanes-1]
	_ = s.Weights[s.Rows*s.Planes*s.inputs*s.Cols*lanes-1]
	s.Dst.check(s.Pixels, (s.Lines-1)*s.DstLine+s.Channels)
	if s.Bias != nil {
		_ = s.Bias[s.Channels-1]
	}
}

func (s *Stencil) portable(lanes int) {
	for i := range s.Lines * s.Pixels {
		line, pixel := i/s.Pixels, i%s.Pixels
		out, weights := s.Dst.Data[line*s.DstLine+pixel*s.Dst.Stride:][:s.Channels], s.Weights
		clear(out)
		copy(out, s.Bias)
		for run := range s.Rows * s.Planes * s.inputs {
			row, plane, input := run/s.inputs/s.Planes, run/s.inputs%s.Planes, run%s.inputs
			src := s.Src[line*s.LineStep+row*s.RowStep+plane*s.PlaneStep+pixel*s.Stride*lanes:]
			for col := range s.Cols {
				for lane := range out {
					from := lane
					if s.Sources != nil {
						from = int(s.Sources[input*lanes+lane])
					}
					out[lane] += src[col*s.Dilation*lanes+from] * weights[lane]
				}
				weights = weights[lanes:]
			}
		}
		for lane, sum := range out {
			out[lane] = s.then.of(sum)
		}
	}
}

// Spread describes a copy of at most a vector of channels of an image into the source of a Stencil.
// Each line that it writes is Before vectors of zeros, a vector for each pixel, and After vectors of zeros.
type Spread struct {
	Dst []float32
	// A row of Src is a pixel.
	Src                     Matrix
	DstLine, SrcLine        int
	Lines, Pixels, Channels int
	Before, After           int

	tail int // for the assembly
}

// SpreadLines makes the copy. Lanes past the channels are zero.
func (isa *ISA) SpreadLines(s *Spread) {
	if s.Lines <= 0 {
		return
	}
	length := (s.Before + s.Pixels + s.After) * isa.Lanes
	Matrix{s.Dst, s.DstLine}.check(s.Lines, length)
	if s.Pixels > 0 {
		s.Src.check(s.Pixels, (s.Lines-1)*s.SrcLine+s.Channels)
	}
	if min(s.Before, s.Pixels, s.After) < 0 || s.Channels < 1 || s.Channels > isa.Lanes {
		panic("kernel: a spread needs counts that are not negative, and at most a vector of channels")
	}
	if isa.table != nil {
		s.tail = isa.Lanes - s.Channels
		call(isa.table.spread, s)
		return
	}
	for line := range s.Lines {
		out := s.Dst[line*s.DstLine:][:length]
		clear(out)
		for pixel := range s.Pixels {
			copy(out[(s.Before+pixel)*isa.Lanes:], s.Src.Data[line*s.SrcLine+pixel*s.Src.Stride:][:s.Channels])
		}
	}
}
