// Package oip reads and writes the messages of the Open Inference Protocol, as JSON and with
// the binary tensor extension. Elements stream between the wire and a runtime's tensors.
package oip

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb"
)

// HeadLength is the header that gives the bytes of JSON before a message's binary data.
const HeadLength = "Inference-Header-Content-Length"

// Limits on a message, which bound what it takes outside the budget.
const (
	mostHead      = 32 << 10 // bytes of JSON besides the tensors' data
	mostDepth     = 32
	mostNumber    = 1 << 10 // characters
	mostText      = 1 << 20 // bytes of one tensor's strings
	mostString    = 64 << 10
	bufferedBytes = 8 << 10
)

var typeNames = map[ebb.DType]string{
	ebb.Bool: "BOOL", ebb.String: "BYTES",
	ebb.Uint8: "UINT8", ebb.Uint16: "UINT16", ebb.Uint32: "UINT32", ebb.Uint64: "UINT64",
	ebb.Int8: "INT8", ebb.Int16: "INT16", ebb.Int32: "INT32", ebb.Int64: "INT64",
	ebb.Float16: "FP16", ebb.BFloat16: "BF16", ebb.Float32: "FP32", ebb.Float64: "FP64",
}

// TypeName returns the protocol's name for a type.
func TypeName(t ebb.DType) (string, error) {
	if name, ok := typeNames[t]; ok {
		return name, nil
	}
	return "", fmt.Errorf("the Open Inference Protocol has no type for %v", t)
}

func typeOf(name string) (ebb.DType, error) {
	for t, known := range typeNames {
		if known == name {
			return t, nil
		}
	}
	return 0, fmt.Errorf("%.40q is no datatype, such as FP32 or INT64", name)
}

// checkModel fails if a model declares an input or an output that the protocol cannot carry.
func checkModel(model *ebb.Model) error {
	for _, p := range append(model.Inputs(), model.Outputs()...) {
		if _, err := TypeName(p.Type); err != nil && p.Type != 0 {
			return fmt.Errorf("%q: %w", p.Name, err)
		}
	}
	return nil
}

// CheckName fails unless a model's name can be a part of a URL's path.
func CheckName(name string) error {
	if strings.Trim(name, ".") == "" || strings.Contains(name, "/") || len(name) > 64 {
		return fmt.Errorf("%q cannot name a model: it must have 1 to 64 bytes, no slash, and more than dots", name)
	}
	return nil
}
