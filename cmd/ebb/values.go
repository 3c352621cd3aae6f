package main

import (
	"math"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxValues is how many of an output's elements a summary shows.
const maxValues = 6

// firstValuesForJSON returns the first elements of a tensor, or the first maps of a sequence of maps. For a
// type that JSON cannot show, it returns nil.
func firstValuesForJSON(d *tensor.Dense) (first []any) {
	if box.IsMap(d.Type) {
		return firstMapsForJSON(d)
	}
	if d.Type != tensor.String && !tensor.Convertible(d.Type) {
		return nil
	}
	for i := range min(d.Shape.Len(), maxValues) {
		first = append(first, elementForJSON(d, i))
	}
	return first
}

func firstMapsForJSON(d *tensor.Dense) (first []any) {
	keys, values := box.OpenMap(d.Data)
	shape, keyAt := box.Shape(values), box.Texts(keys)
	count, width := shape[:len(shape)-1].Len(), shape[len(shape)-1]
	for i := range min(count, maxValues) {
		entries := make(map[string]any, width)
		for j := range width {
			entries[keyAt(j)] = elementForJSON(values, i*width+j)
		}
		first = append(first, entries)
	}
	return first
}

// elementForJSON returns an element as a Go value. A number that is not finite becomes a string, since JSON has none.
func elementForJSON(d *tensor.Dense, i int) any {
	if d.Type == tensor.String {
		return box.OpenStrings(d.Data).At(i)
	}
	element := &tensor.Dense{Type: d.Type, Data: d.Data[i*d.Type.Size():][:d.Type.Size()]}
	switch x := tensor.Values[float64](element)[0]; {
	case d.Type == tensor.Bool:
		return x != 0
	case d.Type == tensor.Uint64:
		return tensor.As[uint64](element.Data)[0]
	case !tensor.IsFloat(d.Type) && !tensor.IsTinyFloat(d.Type):
		return tensor.Values[int64](element)[0]
	case math.IsNaN(x):
		return "NaN"
	case math.IsInf(x, 1):
		return "Infinity"
	case math.IsInf(x, -1):
		return "-Infinity"
	case d.Type == tensor.Float64:
		return x
	default:
		return float32(x) // which prints with no more digits than it has
	}
}
