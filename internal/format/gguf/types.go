package gguf

import "github.com/ebb/ebb/internal/ir/quant"

// Type is ggml's number for the way that a tensor's elements are stored.
type Type uint32

// The types have ggml's names.
//
//nolint:revive // ggml's names have underscores
const (
	F32  = Type(quant.F32)
	F16  = Type(quant.F16)
	Q4_0 = Type(quant.Q4_0)
	Q4_1 = Type(quant.Q4_1)
	Q5_0 = Type(quant.Q5_0)
	Q5_1 = Type(quant.Q5_1)
	Q8_0 = Type(quant.Q8_0)
	Q4_K = Type(quant.Q4_K)
	Q5_K = Type(quant.Q5_K)
	Q6_K = Type(quant.Q6_K)
	BF16 = Type(quant.BF16)
)

// types also has those that nothing computes with, so that a file which holds them can be checked.
var types = map[Type]struct{ elements, bytes int }{
	F32: {1, 4}, F16: {1, 2}, BF16: {1, 2}, 28: {1, 8},
	24: {1, 1}, 25: {1, 2}, 26: {1, 4}, 27: {1, 8},
	Q4_0: {32, 18}, Q4_1: {32, 20}, Q5_0: {32, 22}, Q5_1: {32, 24},
	Q8_0: {32, 34}, 9: {32, 36},
	10: {256, 84}, 11: {256, 110}, Q4_K: {256, 144}, Q5_K: {256, 176},
	Q6_K: {256, 210}, 15: {256, 292},
	16: {256, 66}, 17: {256, 74}, 18: {256, 98}, 19: {256, 50},
	20: {32, 18}, 21: {256, 110}, 22: {256, 82}, 23: {256, 136},
	29: {256, 56}, 34: {256, 54}, 35: {256, 66}, 39: {32, 17},
}

func (t Type) String() string { return quant.Type(t).String() }

// Block returns how many elements are stored together and in how many bytes, or zeros for an unknown type.
func (t Type) Block() (elements, bytes int) { return types[t].elements, types[t].bytes }
