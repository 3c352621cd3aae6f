package kernel

import "math"

// Reduction says how a window's taps are combined.
type Reduction int

// The reductions, and then the forms of Weighted that share loads between pixels.
const (
	Weighted Reduction = iota // Then(Bias + the sum of tap times weight)
	Largest                   // skips NaN
	Mean                      // Scale times the sum
	sliding3By1
	sliding3By2
	sliding5By1
	sliding5By2
	windowForms
)

const windowSizes = 4 // tiles of 1, 2, 4 and 8 pixels

// Window describes a depthwise convolution or a pooling, for a line of pixels whose
// channels are consecutive.
type Window struct {
	Reduction Reduction
	// A row of Dst is a pixel, and the same row of Src is its first tap.
	Dst, Src         Matrix
	Pixels, Channels int
	// The taps are a rectangle.
	Rows, Cols       int
	RowStep, ColStep int
	// Weights has a row of channels for each tap, and WeightCols of those from one row of taps to the next.
	Weights    Matrix
	WeightCols int
	Bias       []float32 // optional
	Then       *Func     // optional
	Scale      float32

	// For the assembly. Positions are in bytes.
	then                                               Func
	tiles, atSrc, atDst                                int
	rowBytes, colBytes, weightRowBytes, weightColBytes int
}

// ReduceWindows computes a line of windows.
func (isa *ISA) ReduceWindows(w *Window) {
	if w.Pixels == 0 || w.Channels == 0 {
		return
	}
	w.then = Func{}
	if w.Then != nil && w.Then.InRegisters() {
		w.then = *w.Then
	}
	if isa.table == nil || w.Rows <= 0 || w.Cols <= 0 {
		w.portable()
	} else {
		w.check()
		isa.reduceWindowTiles(w)
	}
	if w.Then != nil && !w.Then.InRegisters() {
		isa.Map(w.Then, w.Dst, w.Dst, w.Pixels, w.Channels)
	}
}

func (w *Window) check() {
	w.Dst.check(w.Pixels, w.Channels)
	w.Src.check(w.Pixels, (w.Rows-1)*w.RowStep+(w.Cols-1)*w.ColStep+w.Channels)
	if w.Reduction == Weighted {
		w.Weights.check((w.Rows-1)*w.WeightCols+w.Cols, w.Channels)
	}
	if w.Bias != nil {
		_ = w.Bias[w.Channels-1]
	}
}

func (isa *ISA) reduceWindowTiles(w *Window) {
	form := w.Reduction
	if form == Weighted && (w.Cols == 3 || w.Cols == 5) {
		if w.Src.Stride == w.ColStep || w.Pixels == 1 {
			form = sliding3By1 + Reduction(w.Cols-3)
		} else if w.Src.Stride == 2*w.ColStep {
			form = sliding3By2 + Reduction(w.Cols-3)
		}
	}
	w.atSrc, w.atDst = 0, 0
	w.rowBytes, w.colBytes = 4*w.RowStep, 4*w.ColStep
	w.weightRowBytes, w.weightColBytes = 4*w.WeightCols*w.Weights.Stride, 4*w.Weights.Stride
	for size, left := windowSizes-1, w.Pixels; left > 0; size, left = size-1, left&(1<<size-1) {
		w.tiles = left >> size
		if w.tiles > 0 {
			callFlushing(isa.table.window[int(form)*windowSizes+size], w)
		}
	}
}

func (w *Window) portable() {
	for p := range w.Pixels {
		out := w.Dst.row(p, w.Channels)
		w.start(out)
		for r := range w.Rows {
			for c := range w.Cols {
				w.addTap(out, w.Src.Data[p*w.Src.Stride+r*w.RowStep+c*w.ColStep:][:len(out)], r*w.WeightCols+c)
			}
		}
		for i, sum := range out {
			switch w.Reduction {
			case Weighted:
				out[i] = w.then.of(sum)
			case Mean:
				out[i] = sum * w.Scale
			}
		}
	}
}

func (w *Window) start(out []float32) {
	clear(out)
	copy(out, w.Bias)
	for i := 0; w.Reduction == Largest && i < len(out); i++ {
		out[i] = float32(math.Inf(-1))
	}
}

func (w *Window) addTap(out, in []float32, tap int) {
	switch w.Reduction {
	case Weighted:
		for i, weight := range w.Weights.row(tap, len(out)) {
			out[i] += in[i] * weight
		}
	case Largest:
		for i, x := range in {
			if x > out[i] {
				out[i] = x
			}
		}
	default:
		for i, x := range in {
			out[i] += x
		}
	}
}
