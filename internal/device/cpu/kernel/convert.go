package kernel

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// Kind is a type of element that the kernels turn into floats.
type Kind int

// The kinds. A nibble is half of an unsigned byte.
const (
	Uint8 Kind = iota
	Int8
	LowNibble
	HighNibble
	Int32
	Float16
	BFloat16
	kinds
)

// Size returns the bytes from one element to the next.
func (k Kind) Size() int { return [...]int{1, 1, 1, 1, 4, 2, 2}[k] }

func (k Kind) read(data []byte) float32 {
	switch k {
	case Int8:
		return float32(int8(data[0]))
	case LowNibble:
		return float32(data[0] & 15)
	case HighNibble:
		return float32(data[0] >> 4)
	case Int32:
		return float32(int32(binary.NativeEndian.Uint32(data)))
	case Float16:
		return float16.Frombits(binary.NativeEndian.Uint16(data)).Float32()
	case BFloat16:
		return math.Float32frombits(uint32(binary.NativeEndian.Uint16(data)) << 16)
	}
	return float32(data[0])
}

// Bytes is rows of narrow elements, Stride bytes apart.
type Bytes struct {
	Data   []byte
	Stride int
}

const maxLanes = 16

type narrowArgs struct {
	wide          Matrix
	narrow        Bytes
	scale, offset []float32
	rows, vectors int
	f             Func
}

func (a *narrowArgs) check(lanes, size int) {
	a.wide.check(a.rows, a.vectors*lanes)
	_ = a.narrow.Data[(a.rows-1)*a.narrow.Stride+a.vectors*lanes*size-1]
}

// Widen sets dst to (src + shift) * scale + offset, where scale and offset have one value per column.
// cols must be a whole number of vectors. src may share memory with dst only if kind is Int32.
func (isa *ISA) Widen(kind Kind, dst Matrix, src Bytes, shift float32, scale, offset []float32, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	a := narrowArgs{dst, src, scale[:cols], offset[:cols], rows, cols / isa.Lanes, Func{Shift: shift}}
	a.check(isa.Lanes, kind.Size())
	if isa.table != nil {
		call(isa.table.widen[kind], &a)
		return
	}
	for r := range rows {
		for i, out := 0, dst.row(r, cols); i < cols; i++ {
			out[i] = (kind.read(src.Data[r*src.Stride+i*kind.Size():])+shift)*scale[i] + offset[i]
		}
	}
}

var negativeZero = math.Float32frombits(1 << 31) // adding it changes nothing

// Dequantize sets all of dst to (src - zero) * scale.
func (isa *ISA) Dequantize(kind Kind, dst []float32, src []byte, zero, scale float32) {
	var scales, offsets, last [maxLanes]float32
	for i := range scales {
		scales[i], offsets[i] = scale, negativeZero
	}
	lanes, whole := isa.Lanes, len(dst)/isa.Lanes*isa.Lanes
	isa.Widen(kind, Matrix{dst, lanes}, Bytes{src, lanes * kind.Size()}, -zero, scales[:], offsets[:], whole/lanes, lanes)
	if whole < len(dst) {
		var tail [4 * maxLanes]byte
		copy(tail[:], src[whole*kind.Size():len(dst)*kind.Size()])
		isa.Widen(kind, Matrix{Data: last[:]}, Bytes{Data: tail[:]}, -zero, scales[:], offsets[:], 1, lanes)
		copy(dst[whole:], last[:])
	}
}

// Quantize sets dst to src / scale, rounded to even, plus zero, within 0 and 255.
func (isa *ISA) Quantize(dst Bytes, src Matrix, scale, zero float32, rows, cols int) {
	const rounder = 3 << 22 // leaves a whole number in the low bits
	isa.narrow(1, Func{Alpha: scale, Beta: zero, Low: -zero, High: 255 - zero, Shift: rounder}, dst, src, rows, cols)
}

// ToFloat16 sets dst to all of src as float16.
func (isa *ISA) ToFloat16(dst []byte, src []float32) {
	isa.narrow(2, Func{}, Bytes{Data: dst}, Matrix{Data: src}, 1, len(src))
}

func (isa *ISA) narrow(size int, f Func, dst Bytes, src Matrix, rows, cols int) {
	lanes, whole := isa.Lanes, cols/isa.Lanes*isa.Lanes
	if rows == 1 {
		isa.narrowVectors(size, &narrowArgs{wide: Matrix{src.Data, lanes}, narrow: Bytes{dst.Data, lanes * size}, rows: whole / lanes, vectors: 1, f: f})
	} else {
		isa.narrowVectors(size, &narrowArgs{wide: src, narrow: dst, rows: rows, vectors: whole / lanes, f: f})
	}
	for r := 0; r < rows && whole < cols; r++ {
		var last [maxLanes]float32
		var tail [2 * maxLanes]byte
		copy(last[:], src.row(r, cols)[whole:])
		isa.narrowVectors(size, &narrowArgs{wide: Matrix{Data: last[:]}, narrow: Bytes{Data: tail[:]}, rows: 1, vectors: 1, f: f})
		copy(dst.Data[r*dst.Stride:][whole*size:cols*size], tail[:])
	}
}

func (isa *ISA) narrowVectors(size int, a *narrowArgs) {
	if a.rows == 0 || a.vectors == 0 {
		return
	}
	a.check(isa.Lanes, size)
	if isa.table != nil {
		call(isa.table.narrow[size-1], a)
		return
	}
	for r := range a.rows {
		out := a.narrow.Data[r*a.narrow.Stride:]
		for i, x := range a.wide.row(r, a.vectors*isa.Lanes) {
			switch q := x / a.f.Alpha; {
			case size == 2:
				binary.NativeEndian.PutUint16(out[2*i:], float16.Fromfloat32(x).Bits())
			case q > a.f.Low:
				out[i] = byte(math.RoundToEven(float64(min(q, a.f.High))) + float64(a.f.Beta))
			default:
				out[i] = 0
			}
		}
	}
}

// Largest returns the maximum of x*factor over src, ignoring NaN. src must not be empty.
func (isa *ISA) Largest(src []float32, factor float32) float32 {
	top := [1]float32{float32(math.Inf(-1))}
	_ = src[0]
	if isa.table != nil {
		call(isa.table.largest, &rowArgs{dst: Matrix{Data: top[:]}, a: Matrix{Data: src}, rows: 1, cols: len(src), one: 1, f: Func{Alpha: factor}})
		return top[0]
	}
	for _, x := range src {
		if x*factor > top[0] {
			top[0] = x * factor
		}
	}
	return top[0]
}
