package kernel

import "math"

// A ByteRange says how a float becomes a byte: it is clamped, rounded to even and added to Zero.
// NaN counts as Low. Low + Zero and High + Zero must be within 0 and 255.
type ByteRange struct {
	Low, High float32
	Zero      int32
}

func (r ByteRange) of(x float32) byte {
	if x > r.Low {
		x = min(x, r.High)
	} else {
		x = min(r.Low, r.High)
	}
	return byte(int32(math.RoundToEven(float64(x))) + r.Zero)
}

// mulAdd returns a*b + c with an exact product, as the vector instructions do.
func mulAdd(a, b, c float32) float32 { return float32(float64(a)*float64(b) + float64(c)) }

type requantizeArgs struct {
	dst           Bytes
	sums          Matrix
	scale, offset []float32
	rows, vectors int
	to            ByteRange
}

// Requantize sets dst to sums*scale + offset as bytes. sums holds the bits of int32s, and scale and offset have one
// value per column. All three are padded to whole vectors.
func (isa *ISA) Requantize(dst Bytes, sums Matrix, scale, offset []float32, to ByteRange, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	padded := isa.Padded(cols)
	a := requantizeArgs{dst, sums, scale[:padded], offset[:padded], rows, cols / isa.Lanes, to}
	sums.check(rows, padded)
	_ = dst.Data[(rows-1)*dst.Stride+cols-1]
	if isa.table == nil {
		for r := range rows {
			for i, sum := range sums.row(r, cols) {
				dst.Data[r*dst.Stride+i] = to.of(mulAdd(float32(int32(math.Float32bits(sum))), scale[i], offset[i]))
			}
		}
		return
	}
	whole := a.vectors * isa.Lanes
	if whole > 0 {
		call(isa.table.requantize, &a)
	}
	if whole < cols {
		isa.requantizeTail(Bytes{dst.Data[whole:], dst.Stride}, sums.From(0, whole), scale[whole:], offset[whole:], to, rows, cols-whole)
	}
}

// requantizeTail handles fewer columns than a vector has, through a buffer.
func (isa *ISA) requantizeTail(dst Bytes, sums Matrix, scale, offset []float32, to ByteRange, rows, cols int) {
	const together = 16
	var tails [together * maxLanes]byte
	for first := 0; first < rows; first += together {
		n := min(together, rows-first)
		call(isa.table.requantize, &requantizeArgs{Bytes{tails[:], maxLanes}, sums.From(first, 0), scale, offset, n, 1, to})
		for r := range n {
			copy(dst.Data[(first+r)*dst.Stride:][:cols], tails[r*maxLanes:])
		}
	}
}

// A ByteOutput makes a kernel do the work of Requantize as it stores its sums, with the same result.
type ByteOutput struct {
	Dst           Bytes
	Scale, Offset []float32
	To            ByteRange
}

// StoresBytes reports whether the kernels take a ByteOutput of that many columns.
func (isa *ISA) StoresBytes(cols int) bool { return isa.table != nil && cols&(isa.Lanes-1) == 0 }

func (o *ByteOutput) check(isa *ISA, rows, cols int) {
	if !isa.StoresBytes(cols) {
		panic("kernel: only assembly stores bytes, and only whole vectors")
	}
	_, _, _ = o.Dst.Data[(rows-1)*o.Dst.Stride+cols-1], o.Scale[cols-1], o.Offset[cols-1]
}

// A ByteProduct is a product of Dots that is stored to Out in place of C.
type ByteProduct struct {
	Product // first, since the assembly is that of other products
	Out     ByteOutput
}

// MultiplyToBytes computes a ByteProduct. It is a method of ISA.Dots.
func (isa *ISA) MultiplyToBytes(p *ByteProduct) {
	p.Out.check(isa, p.Rows, p.Cols)
	p.toBytes, p.C = 1, Matrix{Data: p.Out.Scale} // C is checked, but not written
	isa.Multiply(&p.Product)
	p.toBytes, p.C = 0, Matrix{}
}

// A ByteSum is a*ScaleA + (b*ScaleB + Offset), as a byte.
type ByteSum struct {
	ScaleA, ScaleB, Offset float32
	To                     ByteRange
}

type addBytesArgs struct {
	dst, a, b []byte
	vectors   int
	sum       ByteSum
}

// AddBytes sets all of dst to a weighted sum of a and b. Either may be the same memory as dst.
func (isa *ISA) AddBytes(dst, a, b []byte, sum ByteSum) {
	a, b = a[:len(dst)], b[:len(dst)]
	if isa.table == nil {
		for i := range dst {
			dst[i] = sum.To.of(mulAdd(float32(a[i]), sum.ScaleA, mulAdd(float32(b[i]), sum.ScaleB, sum.Offset)))
		}
		return
	}
	whole := len(dst) / isa.Lanes * isa.Lanes
	call(isa.table.addBytes, &addBytesArgs{dst, a, b, whole / isa.Lanes, sum})
	if whole < len(dst) {
		var tailA, tailB [maxLanes]byte
		copy(tailA[:], a[whole:])
		copy(tailB[:], b[whole:])
		call(isa.table.addBytes, &addBytesArgs{tailA[:], tailA[:], tailB[:], 1, sum})
		copy(dst[whole:], tailA[:])
	}
}

const (
	// ByteWindowPixels is how many pixels SumByteWindows computes together.
	ByteWindowPixels = 8
	byteWindowForms  = 5 // any window, and then 3 or 5 taps across with strides of 1 or 2
)

// ByteWindow describes a depthwise convolution of unsigned bytes, for a line of pixels whose channels are
// consecutive. The sums are taken in float32, so they are exact as long as they stay below 2^24.
type ByteWindow struct {
	// Dst gets a row of Channels int32s for each pixel, unless Out has a destination.
	Dst []float32
	Out ByteOutput
	// Row r of the taps of pixel p starts at Src[Lines[r] + p*PixelStep], and has Cols taps that are ColStep apart.
	Src                      []byte
	Lines                    []int
	Cols, ColStep, PixelStep int
	// Weights has a row of Channels that the sums start from, and then one for each tap. All are whole numbers.
	Weights []float32
	// Channels is a whole number of vectors. Src and Dst must have space for Pixels rounded up to ByteWindowPixels.
	Pixels, Channels int

	// For the assembly.
	tiles, vectors, rows, step           int
	rowBytes, tileSrcBytes, tileDstBytes int
}

// SumByteWindows computes a line of windows.
func (isa *ISA) SumByteWindows(w *ByteWindow) {
	w.tiles, w.vectors, w.rows = (w.Pixels+ByteWindowPixels-1)/ByteWindowPixels, w.Channels/isa.Lanes, len(w.Lines)
	if w.tiles <= 0 || w.vectors <= 0 || w.rows == 0 || w.Cols <= 0 {
		panic("kernel: a window of bytes needs pixels, channels and taps")
	}
	pixels, pixelBytes := w.tiles*ByteWindowPixels, 4*w.Channels
	if w.Out.Dst.Data != nil {
		w.Out.check(isa, w.Pixels, w.Channels)
		pixelBytes = w.Out.Dst.Stride
	} else {
		_ = w.Dst[pixels*w.Channels-1]
	}
	_ = w.Weights[(w.rows*w.Cols+1)*w.Channels-1]
	for _, line := range w.Lines {
		_ = w.Src[line:][(pixels-1)*w.PixelStep+(w.Cols-1)*w.ColStep+w.Channels-1]
	}
	if isa.table == nil {
		w.portable()
		return
	}
	form := 0
	w.step = w.PixelStep
	if (w.Cols == 3 || w.Cols == 5) && (w.PixelStep == w.ColStep || w.PixelStep == 2*w.ColStep) {
		form, w.step = w.Cols-3+w.PixelStep/w.ColStep, w.ColStep
	}
	w.rowBytes, w.tileSrcBytes, w.tileDstBytes = 4*w.Channels, ByteWindowPixels*w.PixelStep, ByteWindowPixels*pixelBytes
	call(isa.table.byteWindow[form], w)
}

func (w *ByteWindow) portable() {
	for p := range w.tiles * ByteWindowPixels {
		sums := w.Dst[p*w.Channels:][:w.Channels]
		copy(sums, w.Weights)
		for tap := range w.rows * w.Cols {
			in := w.Src[w.Lines[tap/w.Cols]+p*w.PixelStep+tap%w.Cols*w.ColStep:]
			for i, weight := range w.Weights[(1+tap)*w.Channels:][:w.Channels] {
				sums[i] += float32(in[i]) * weight
			}
		}
		for i, sum := range sums {
			sums[i] = math.Float32frombits(uint32(int32(sum)))
		}
	}
}

// MaxBytes raises each unsigned byte of dst to that of src. An element of the matrices is four packed bytes.
func (isa *ISA) MaxBytes(dst, src Matrix, rows, cols int) {
	dst.check(rows, cols)
	src.check(rows, cols)
	if isa.table != nil {
		call(isa.table.maxBytes, &rowArgs{dst: dst, a: src, rows: rows, cols: cols})
		return
	}
	for r := range rows {
		out := dst.row(r, cols)
		for i, quad := range src.row(r, cols) {
			var bits uint32
			for mask := uint32(0xff); mask != 0; mask <<= 8 {
				bits |= max(math.Float32bits(quad)&mask, math.Float32bits(out[i])&mask)
			}
			out[i] = math.Float32frombits(bits)
		}
	}
}
