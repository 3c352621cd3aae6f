// Package quant describes the types in which language models store their matrices: three kinds of floats, and
// GGUF's blocks of small integers that share a scale. A [Matrix] of any of them stays in that type in memory.
package quant

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Type is the type of a matrix's elements. Its value is the one that a GGUF file has for it.
type Type int

// The types that are implemented.
//
//nolint:revive // these are the names that everyone knows them by
const (
	F32  Type = 0
	F16  Type = 1
	Q4_0 Type = 2
	Q4_1 Type = 3
	Q5_0 Type = 6
	Q5_1 Type = 7
	Q8_0 Type = 8
	Q4_K Type = 12
	Q5_K Type = 13
	Q6_K Type = 14
	BF16 Type = 30
)

// Types lists the types that are implemented.
var Types = [...]Type{F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K}

// names has the other types of GGUF too, for error messages.
var names = map[Type]string{
	F32: "F32", F16: "F16", BF16: "BF16", Q8_0: "Q8_0", Q4_0: "Q4_0", Q4_1: "Q4_1", Q5_0: "Q5_0", Q5_1: "Q5_1",
	Q4_K: "Q4_K", Q5_K: "Q5_K", Q6_K: "Q6_K",
	9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL",
	21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M",
	34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4",
}

// Lookup returns the type that a GGUF file means by a number, or an error that names it if it is not implemented.
func Lookup(id uint32) (Type, error) {
	for _, t := range Types {
		if uint32(t) == id {
			return t, nil
		}
	}
	return 0, fmt.Errorf("the type %v is not implemented, only %v", Type(id), Types)
}

func (t Type) String() string {
	if name, known := names[t]; known {
		return name
	}
	return fmt.Sprintf("number %d", uint32(t))
}

// Float returns the tensor type that is the same as t, or tensor.Invalid if t is quantized.
func (t Type) Float() tensor.DType {
	switch t {
	case F32:
		return tensor.Float32
	case F16:
		return tensor.Float16
	case BF16:
		return tensor.BFloat16
	}
	return tensor.Invalid
}

// Layout describes the blocks of a quantized type. It is nil for floats.
func (t Type) Layout() *Layout { return layouts[t] }

// BlockLen returns the number of elements in a block, which is 1 for floats.
func (t Type) BlockLen() int {
	if l := t.Layout(); l != nil {
		return l.Len
	}
	return 1
}

// BlockBytes returns the size of a block.
func (t Type) BlockBytes() int {
	if l := t.Layout(); l != nil {
		return l.Bytes
	}
	return t.Float().Size()
}

// Bytes returns the size of that many elements, which must be whole blocks.
func (t Type) Bytes(elements int) int { return elements / t.BlockLen() * t.BlockBytes() }

// Elements is the inverse of Bytes.
func (t Type) Elements(bytes int) int { return bytes / t.BlockBytes() * t.BlockLen() }
