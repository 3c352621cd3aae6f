package oip

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// withHead turns Triton's raw binary request, which is only the data of a model's one input, into an ordinary one.
func withHead(raw Body, inputs []feed.Port) (Body, error) {
	inputs = slices.DeleteFunc(slices.Clone(inputs), func(p feed.Port) bool { return p.Optional })
	switch {
	case len(inputs) != 1:
		return raw, fmt.Errorf("the model has %d inputs", len(inputs))
	case inputs[0].Type == 0 || inputs[0].Shape == nil:
		return raw, errors.New("the model does not declare its input's type and rank")
	case raw.Size < 0:
		return raw, errors.New("it is compressed or has no Content-Length")
	}
	sent, elements := onWire(inputs[0].Type), int64(1)
	var length []byte
	if sent == tensor.String { // the body is one string
		length = binary.LittleEndian.AppendUint32(nil, uint32(raw.Size))
	} else {
		if raw.Size%int64(sent.Size()) != 0 {
			return raw, fmt.Errorf("its %d bytes are not a whole number of %s elements", raw.Size, typeNames[sent])
		}
		elements = raw.Size / int64(sent.Size())
	}
	shape, err := shapeFor(inputs[0].Shape, int(elements))
	if err != nil {
		return raw, err
	}
	size := raw.Size + int64(len(length))
	e := entry{Name: inputs[0].Name, Datatype: typeNames[sent], Shape: shape, Parameters: parameters{Size: &size}}
	head := fmt.Appendf(nil, `{"parameters":{"binary_data_output":true},"inputs":[%s}]}`, unclosedJSON(e))
	return Body{io.MultiReader(bytes.NewReader(append(head, length...)), raw), int64(len(head)), int64(len(head)) + size}, nil
}

// shapeFor sets the free axis of a declared shape so that it holds some elements. If the first axis
// and another are free, the first is taken to be the batch, of one.
func shapeFor(declared []int, elements int) ([]int, error) {
	shape := append([]int{}, declared...)
	if len(shape) > 1 && shape[0] < 0 && slices.Min(shape[1:]) < 0 {
		shape[0] = 1
	}
	if free := slices.Index(shape, -1); free >= 0 {
		shape[free] = 1
		if slices.Min(shape) < 0 {
			return nil, fmt.Errorf("its length does not settle the input's shape %v", declared)
		}
		shape[free] = elements / max(tensor.Shape(shape).Len(), 1)
	}
	if tensor.Shape(shape).Len() != elements {
		return nil, fmt.Errorf("its %d elements do not fill the input's shape %v", elements, declared)
	}
	return shape, nil
}
