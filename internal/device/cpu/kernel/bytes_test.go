package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// wholeNumbers returns floats from -limit to limit.
func (r trial) wholeNumbers(n, limit int) []float32 {
	out := r.floats(n)
	for i := range out {
		out[i] = float32(r.IntN(2*limit+1) - limit)
	}
	return out
}

func (r trial) byteRange() ByteRange {
	zero, low := r.IntN(256), r.IntN(40)
	return ByteRange{Low: float32(low - zero), High: float32(255 - r.IntN(40) - zero), Zero: int32(zero)}
}

func bytesAsFloats(bytes []byte) []float32 { return tensor.Values[float32](tensor.Vector(bytes...)) }

func TestRequantize(t *testing.T) {
	holdToPortable(t, 300, 0, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(20), 1+r.IntN(150)
		padded := (cols + maxLanes - 1) / maxLanes * maxLanes
		sums, scale, offset := r.wholeNumbers(rows*padded, 400), r.floats(padded), r.wholeNumbers(padded, 9)
		for i, sum := range sums {
			sums[i] = math.Float32frombits(uint32(int32(sum)))
		}
		scale[0] = []float32{0.5, 1e30, float32(math.NaN())}[r.IntN(3)]
		dst := r.bytes((rows-1)*(cols+1) + cols)
		isa.Requantize(Bytes{dst, cols + 1}, Matrix{sums, padded}, scale, offset, r.byteRange(), rows, cols)
		return bytesAsFloats(dst)
	})
}

func TestAddBytes(t *testing.T) {
	holdToPortable(t, 300, 0, func(r trial, isa *ISA) []float32 {
		a := r.bytes(1 + r.IntN(200))
		isa.AddBytes(a, a, r.bytes(len(a)), ByteSum{0.5, r.Float32(), float32(-r.IntN(200)), r.byteRange()})
		return bytesAsFloats(a)
	})
}

func TestSumByteWindows(t *testing.T) {
	holdToPortable(t, 300, 0, func(r trial, isa *ISA) []float32 {
		step := 1 + r.IntN(40)
		w := ByteWindow{
			Pixels: ByteWindowPixels * (1 + r.IntN(3)), Channels: maxLanes * (1 + r.IntN(3)),
			Cols: 1 + r.IntN(6), ColStep: step * (1 + r.IntN(4)/3), PixelStep: step * (1 + r.IntN(3)),
		}
		const lastLine = 100
		w.Lines = []int{lastLine, r.IntN(lastLine), r.IntN(lastLine)}[:1+r.IntN(3)]
		w.Src = r.bytes(lastLine + (w.Pixels-1)*w.PixelStep + (w.Cols-1)*w.ColStep + w.Channels)
		w.Dst, w.Weights = r.floats(w.Pixels*w.Channels), r.wholeNumbers((1+len(w.Lines)*w.Cols)*w.Channels, 255)
		isa.SumByteWindows(&w)
		return tensor.Values[float32](tensor.Vector(tensor.As[int32](tensor.Raw(w.Dst))...))
	})
}

func TestStoringBytesIsTheSameAsRequantizing(t *testing.T) {
	for _, isa := range Available()[1:] {
		for seed := range uint64(200) {
			r, dots := trial{rand.New(rand.NewPCG(seed, 1)), t}, isa.Dots
			rows, cols, depth := 1+r.IntN(20), dots.Lanes*(1+r.IntN(dots.Panel/dots.Lanes)), 1+r.IntN(3)
			if seed%2 == 1 {
				cols = isa.Padded(cols)
			}
			padded := isa.Padded(cols)
			out := ByteOutput{Bytes{r.bytes((rows-1)*(cols+1) + cols), cols + 1}, r.floats(padded), r.wholeNumbers(padded, 9), r.byteRange()}
			for i := range out.Scale {
				out.Scale[i] /= 300
			}
			want, sums := Bytes{slices.Clone(out.Dst.Data), cols + 1}, Matrix{r.floats((rows + ByteWindowPixels) * padded), padded}
			switch {
			case seed%2 == 1:
				w := ByteWindow{Dst: sums.Data, Src: r.bytes((rows + 10) * cols), Lines: []int{0}, Cols: depth, ColStep: cols, PixelStep: cols, Pixels: rows, Channels: cols}
				w.Weights = r.wholeNumbers((1+depth)*cols, 255)
				isa.SumByteWindows(&w)
				w.Dst, w.Out = nil, out
				isa.SumByteWindows(&w)
			case dots.StoresBytes(cols):
				p := Product{A: r.matrix(rows, depth), Depth: depth, B: r.floats(depth * cols), C: sums, Rows: rows, Cols: cols}
				dots.MultiplyToBytes(&ByteProduct{p, out})
				dots.Multiply(&p)
			default:
				continue
			}
			isa.Requantize(want, sums, out.Scale, out.Offset, out.To, rows, cols)
			if !slices.Equal(out.Dst.Data, want.Data) {
				t.Fatalf("%s, seed %d: got %v, want %v", isa.Name, seed, out.Dst.Data, want.Data)
			}
		}
	}
}

func TestMaxBytes(t *testing.T) {
	holdToPortable(t, 100, 0, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(3), 1+r.IntN(50)
		dst := r.matrix(rows, cols)
		isa.MaxBytes(dst, r.matrix(rows, cols), rows, cols)
		return bytesAsFloats(tensor.Raw(dst.Data))
	})
}
