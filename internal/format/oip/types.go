// Package oip reads and writes the messages of the Open Inference Protocol, as JSON and with
// the binary tensor extension. Elements stream between the wire and a runtime's tensors.
//
// A message starts with JSON, which this package calls its head. The data of binary tensors
// follows the head, in the order in which the head lists them.
package oip

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// HeadLength is the HTTP header that gives the length of the head, in a message with binary data.
const HeadLength = "Inference-Header-Content-Length"

// Limits on a message, which bound the memory that reading it takes outside the budget.
const (
	maxHeadBytes   = 32 << 10 // bytes of JSON, not counting the tensors' data
	maxDepth       = 32
	maxNumberBytes = 1 << 10
	maxTextBytes   = 1 << 20 // bytes of one tensor's strings
	maxStringBytes = 64 << 10
	bufferedBytes  = 8 << 10
)

var typeNames = map[tensor.DType]string{
	tensor.Bool: "BOOL", tensor.String: "BYTES",
	tensor.Uint8: "UINT8", tensor.Uint16: "UINT16", tensor.Uint32: "UINT32", tensor.Uint64: "UINT64",
	tensor.Int8: "INT8", tensor.Int16: "INT16", tensor.Int32: "INT32", tensor.Int64: "INT64",
	tensor.Float16: "FP16", tensor.BFloat16: "BF16", tensor.Float32: "FP32", tensor.Float64: "FP64",
}

// onWire returns the type in which values of type t are sent. The protocol has no maps, so each is a string of JSON.
func onWire(t tensor.DType) tensor.DType {
	if box.IsMap(t) {
		return tensor.String
	}
	return t
}

// TypeName returns the protocol's name for a type.
func TypeName(t tensor.DType) (string, error) {
	if name, ok := typeNames[onWire(t)]; ok {
		return name, nil
	}
	return "", fmt.Errorf("the Open Inference Protocol has no type for %v", t)
}

func typeOf(name string) (tensor.DType, error) {
	for t, known := range typeNames {
		if known == name {
			return t, nil
		}
	}
	return 0, fmt.Errorf("%.40q is not a datatype such as FP32 or INT64", name)
}

// CheckName fails unless a model's name can be one segment of a URL's path.
func CheckName(name string) error {
	if strings.Trim(name, ".") == "" || strings.Contains(name, "/") || len(name) > 64 {
		return fmt.Errorf("%q cannot name a model: it must have 1 to 64 bytes, no slash, and more than dots", name)
	}
	return nil
}
