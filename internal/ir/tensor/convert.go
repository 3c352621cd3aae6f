package tensor

import (
	"math"

	"github.com/x448/float16"
)

// Convert converts every element of src from one type to another, as ONNX's Cast does, and writes them to dst.
// Both types must be Convertible.
func Convert(to DType, dst []byte, from DType, src []byte) {
	if to == from {
		copy(dst, src)
		return
	}
	switch from {
	case Float32:
		convertFrom(to, dst, As[float32](src))
	case Float64:
		convertFrom(to, dst, As[float64](src))
	case Int8, Int4, Int2:
		convertFrom(to, dst, As[int8](src))
	case Int16:
		convertFrom(to, dst, As[int16](src))
	case Int32:
		convertFrom(to, dst, As[int32](src))
	case Int64:
		convertFrom(to, dst, As[int64](src))
	case Uint8, Bool, Uint4, Uint2:
		convertFrom(to, dst, src)
	case Uint16:
		convertFrom(to, dst, As[uint16](src))
	case Uint32:
		convertFrom(to, dst, As[uint32](src))
	case Uint64:
		convertFrom(to, dst, As[uint64](src))
	case Float16, BFloat16:
		convertHalves(to, dst, from, As[uint16](src))
	default:
		values := &tinyFloats()[from].values
		for i, code := range src {
			convertFrom(to, dst[i*to.Size():], values[code:][:1])
		}
	}
}

func convertHalves(to DType, dst []byte, from DType, src []uint16) {
	var wide [128]float32
	for len(src) > 0 {
		n := min(len(src), len(wide))
		for i, bits := range src[:n] {
			if from == Float16 {
				wide[i] = float16.Frombits(bits).Float32()
			} else {
				wide[i] = math.Float32frombits(uint32(bits) << 16)
			}
		}
		convertFrom(to, dst, wide[:n])
		src, dst = src[n:], dst[n*to.Size():]
	}
}

func convertFrom[S Number](to DType, dst []byte, src []S) {
	switch to {
	case Float32:
		convert(As[float32](dst), src)
	case Float64:
		convert(As[float64](dst), src)
	case Int8:
		convert(As[int8](dst), src)
	case Int16:
		convert(As[int16](dst), src)
	case Int32:
		convert(As[int32](dst), src)
	case Int64:
		convert(As[int64](dst), src)
	case Uint8:
		convert(dst, src)
	case Uint16:
		convert(As[uint16](dst), src)
	case Uint32:
		convert(As[uint32](dst), src)
	case Uint64:
		convert(As[uint64](dst), src)
	case Bool:
		out := As[bool](dst)
		for i, v := range src {
			out[i] = v != 0
		}
	case Float16:
		out := As[uint16](dst)
		for i, v := range src {
			out[i] = float16.Fromfloat32(float32(v)).Bits()
		}
	case BFloat16:
		out := As[uint16](dst)
		for i, v := range src {
			out[i] = roundToBFloat16(float32(v))
		}
	case Int4, Int2, Uint4, Uint2:
		for i, v := range src {
			dst[i] = Extend(to, byte(int64(v)))
		}
	default:
		for i, v := range src {
			dst[i] = Rounding{}.encode(to, float64(v))
		}
	}
}

func convert[D, S Number](dst []D, src []S) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] = D(v)
	}
}

// roundToBFloat16 rounds to nearest, ties to even.
func roundToBFloat16(v float32) uint16 {
	bits := math.Float32bits(v)
	if math.IsNaN(float64(v)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
