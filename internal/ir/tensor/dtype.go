// Package tensor describes element types, shapes and strided layouts. It allocates
// nothing but small constants.
package tensor

import (
	"fmt"
	"math"
)

// DType is an element type. The values are ONNX's.
type DType uint8

// The element types of ONNX.
const (
	Invalid DType = iota
	Float32
	Uint8
	Int8
	Uint16
	Int16
	Int32
	Int64
	String
	Bool
	Float16
	Float64
	Uint32
	Uint64
	Complex64
	Complex128
	BFloat16
	Float8E4M3FN
	Float8E4M3FNUZ
	Float8E5M2
	Float8E5M2FNUZ
	Uint4
	Int4
	Float4E2M1
	Float8E8M0
	Uint2
	Int2
)

// These types are ebb's additions. A Sequence, a Map or a MapSequence, like a tensor of String, is held as one
// vector of bytes (see package box). None is the type of an absent optional value, which has no elements.
const (
	Sequence DType = 62 + iota
	None
	Map
	MapSequence
)

type class uint8

const (
	other class = iota
	float
	signed
	unsigned
	tinyFloat
	tinyInteger
	boxed
)

var dtypes = [...]struct {
	name  string
	bits  int
	class class
}{
	Invalid: {"invalid", 0, other}, String: {"string", 8, boxed}, Bool: {"bool", 8, other},
	Float16: {"float16", 16, float}, BFloat16: {"bfloat16", 16, float},
	Float32: {"float32", 32, float}, Float64: {"float64", 64, float},
	Int8: {"int8", 8, signed}, Int16: {"int16", 16, signed}, Int32: {"int32", 32, signed}, Int64: {"int64", 64, signed},
	Uint8: {"uint8", 8, unsigned}, Uint16: {"uint16", 16, unsigned},
	Uint32: {"uint32", 32, unsigned}, Uint64: {"uint64", 64, unsigned},
	Complex64: {"complex64", 64, other}, Complex128: {"complex128", 128, other},
	Float8E4M3FN: {"float8e4m3fn", 8, tinyFloat}, Float8E4M3FNUZ: {"float8e4m3fnuz", 8, tinyFloat},
	Float8E5M2: {"float8e5m2", 8, tinyFloat}, Float8E5M2FNUZ: {"float8e5m2fnuz", 8, tinyFloat},
	Float8E8M0: {"float8e8m0", 8, tinyFloat}, Float4E2M1: {"float4e2m1", 4, tinyFloat},
	Uint4: {"uint4", 4, tinyInteger}, Int4: {"int4", 4, tinyInteger}, Uint2: {"uint2", 2, tinyInteger}, Int2: {"int2", 2, tinyInteger},
	Sequence: {"sequence", 8, boxed}, None: {"none", 8, boxed}, Map: {"map", 8, boxed}, MapSequence: {"maps", 8, boxed},
}

// FromCode returns the type that has this number in ONNX, or Invalid.
func FromCode(code int64) DType {
	if code < 0 || code > int64(Int2) {
		return Invalid
	}
	return DType(code)
}

func (t DType) String() string {
	if int(t) >= len(dtypes) || dtypes[t].name == "" {
		return fmt.Sprintf("dtype(%d)", uint8(t))
	}
	return dtypes[t].name
}

// Size returns the bytes that one element takes in memory. An element of under 8 bits takes a whole byte.
func (t DType) Size() int {
	if int(t) >= len(dtypes) {
		return 0
	}
	return (dtypes[t].bits + 7) / 8
}

// Bytes returns the bytes that n elements of type t take in memory.
func Bytes(t DType, n int) int { return n * t.Size() }

// Bits returns the bits of one element in a file.
func Bits(t DType) int { return dtypes[t].bits }

// IsTinyFloat reports whether t is a floating-point type of 8 bits or fewer.
func IsTinyFloat(t DType) bool { return dtypes[t].class == tinyFloat }

// IsBoxed reports whether a value of type t is encoded as a vector of bytes. See package box.
func IsBoxed(t DType) bool { return dtypes[t].class == boxed }

// Limits returns the minimum and the maximum of an integer type.
func Limits(t DType) (low, high float64) {
	size := math.Ldexp(1, Bits(t))
	if dtypes[t].class == signed || t == Int4 || t == Int2 {
		return -size / 2, size/2 - 1
	}
	return 0, size - 1
}

// IsFloat reports whether t is a floating-point type of 16 bits or more.
func IsFloat(t DType) bool { return dtypes[t].class == float }

// IsHalf reports whether t is a 16-bit floating-point type.
func IsHalf(t DType) bool { return t == Float16 || t == BFloat16 }

// IsInteger reports whether t is an integer type of 8 bits or more.
func IsInteger(t DType) bool { return dtypes[t].class == signed || dtypes[t].class == unsigned }

// IsNumber reports whether t has arithmetic.
func IsNumber(t DType) bool { return IsFloat(t) || IsInteger(t) }

// Convertible reports whether Convert handles t.
func Convertible(t DType) bool { return dtypes[t].class != other && !IsBoxed(t) || t == Bool }
