package run

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// convertAttributes copies a user's attributes into the types that they would have in a file, sorted by name.
func convertAttributes(customs op.Customs, operator string, attributes map[string]any) (graph.Attrs, error) {
	attrs := make(graph.Attrs, 0, len(attributes))
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		value, err := convertAttribute(attributes[name])
		if err != nil {
			return nil, fmt.Errorf("its attribute %q: %w", name, err)
		}
		// Go makes an int of a constant such as 2, even where a float is meant.
		kind := customs.AttrKind(operator, name)
		if x, isInt := value.(int); isInt && kind == 'f' {
			value = float32(x)
		}
		if list, isInts := value.([]int); isInts && kind == 'F' {
			value = convertList[float32](list)
		}
		attrs = append(attrs, graph.Attr{Name: name, Value: value})
	}
	return attrs, nil
}

func convertAttribute(value any) (any, error) {
	switch v := value.(type) {
	case int, float32, string:
		return v, nil
	case int64:
		return int(v), nil
	case tensor.DType:
		return int(v), nil
	case bool:
		if v {
			return 1, nil
		}
		return 0, nil
	case float64:
		return float32(v), nil
	case []int:
		return convertList[int](v), nil
	case []int64:
		return convertList[int](v), nil
	case []float32:
		return convertList[float32](v), nil
	case []float64:
		return convertList[float32](v), nil
	case []string:
		return slices.Clone(v), nil
	case *Tensor:
		return constantOf(v)
	}
	return nil, fmt.Errorf("it cannot be of type %T", value)
}

func convertList[To int | float32, From int | int64 | float32 | float64](list []From) []To {
	converted := make([]To, len(list))
	for i, x := range list {
		converted[i] = To(x)
	}
	return converted
}

// constantOf waits for a small tensor, and returns a copy of it as a constant.
func constantOf(t *Tensor) (*graph.Value, error) {
	if err := t.Refusal(); err != nil {
		return nil, err
	}
	if tensor.IsBoxed(t.DType()) || tensor.Bytes(t.DType(), t.handle.shape().Len()) > graph.SmallBytes {
		return nil, fmt.Errorf("it is %v, and a tensor here must be numbers of at most %d bytes", t, graph.SmallBytes)
	}
	d := tensor.NewDense(t.DType(), t.Shape())
	return graph.Const("", d), t.ViewBytes(func(data []byte) error {
		copy(d.Data, data)
		return nil
	})
}
