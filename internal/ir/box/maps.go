package box

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// IsMap reports whether t is a map or a sequence of maps.
func IsMap(t tensor.DType) bool { return t == tensor.Map || t == tensor.MapSequence }

// OpenMap returns the keys and the values of a map or a sequence of maps. They share its memory.
func OpenMap(data []byte) (keys, values *tensor.Dense) {
	return new(Sequence(data).At(0).Dense), new(Sequence(data).At(1).Dense)
}

// PutMap is like PutStrings, for a map or a sequence of maps.
func PutMap(dst []byte, keys, values *tensor.Dense) int {
	return PutSequence(dst, 2, func(i int) Item { return Item{Dense: *[2]*tensor.Dense{keys, values}[i]} })
}

// NewMap returns a map or a sequence of maps on the Go heap.
func NewMap(t tensor.DType, keys, values *tensor.Dense) *tensor.Dense {
	return onHeap(t, func(dst []byte) int { return PutMap(dst, keys, values) })
}

// CheckMap fails unless keys and values make a map or a sequence of maps.
func CheckMap(keys, values *tensor.Dense) error {
	keyShape, shape := Shape(keys), Shape(values)
	switch {
	case keys.Type != tensor.Int64 && keys.Type != tensor.String || len(keyShape) != 1:
		return fmt.Errorf("the keys of a map should be a vector of int64 or of strings, and are %v%v", keys.Type, keyShape)
	case !tensor.IsNumber(values.Type) && values.Type != tensor.String:
		return fmt.Errorf("the values of a map cannot be of type %v", values.Type)
	case len(shape) < 1 || len(shape) > 2 || shape[len(shape)-1] != keyShape[0]:
		return fmt.Errorf("values of shape %v do not suit %d keys", shape, keyShape[0])
	}
	seen, keyAt := make(map[string]bool), Texts(keys)
	for i := range keyShape[0] {
		key := keyAt(i)
		if seen[key] {
			return fmt.Errorf("a map has the key %.40q twice", key)
		}
		seen[key] = true
	}
	return nil
}

// Texts returns a function that gives the keys of a map as text.
func Texts(keys *tensor.Dense) func(i int) string {
	if keys.Type == tensor.String {
		return OpenStrings(keys.Data).At
	}
	return func(i int) string { return fmt.Sprint(tensor.As[int64](keys.Data)[i]) }
}
