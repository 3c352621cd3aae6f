package feed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxMapBytes bounds the JSON of a map, which is decoded on the Go heap.
const maxMapBytes = 1 << 20

// FromDense copies a tensor, of numbers or of strings, or a map or a sequence of maps.
func (a Allocator[T]) FromDense(d *tensor.Dense) (T, error) {
	if d.Type == tensor.String {
		texts := box.OpenStrings(d.Data)
		return a.FromStrings(texts.All(), texts.Shape)
	}
	if !box.IsMap(d.Type) {
		return a.Make(d.Type, d.Shape, func(data []byte) error {
			copy(data, d.Data)
			return nil
		})
	}
	keyData, valueData := box.OpenMap(d.Data)
	keys, err := a.FromDense(keyData)
	if err != nil {
		return keys, err
	}
	defer keys.Release()
	values, err := a.FromDense(valueData)
	if err != nil {
		return values, err
	}
	defer values.Release()
	made := a.scope.Map(keys, values)
	return made, Cause(made)
}

// ParseMap reads a JSON object whose values are all numbers or all strings. The keys stay strings and the
// numbers are float64. The operators that take maps convert them to the types that they need.
func ParseMap(text []byte) (*tensor.Dense, error) {
	var object map[string]any
	if err := json.Unmarshal(text, &object); err != nil {
		return nil, fmt.Errorf("a map should be a JSON object: %w", err)
	}
	var numbers []float64
	var texts []string
	keys := slices.Sorted(maps.Keys(object))
	for _, key := range keys {
		switch value := object[key].(type) {
		case float64:
			numbers = append(numbers, value)
		case string:
			texts = append(texts, value)
		}
	}
	shape, values := tensor.Shape{len(keys)}, tensor.Vector(numbers...)
	if object == nil || len(numbers) != len(keys) && len(texts) != len(keys) {
		return nil, errors.New("a map should be a JSON object whose values are all numbers or all strings")
	}
	if len(texts) > 0 {
		values = box.NewStrings(shape, texts...)
	}
	return box.NewMap(tensor.Map, box.NewStrings(shape, keys...), values), nil
}

// openMap reads a file of JSON, if the input that it is for is a map.
func (in *Inputs) openMap(name, file string) (isMap bool, err error) {
	if name == "" && in.declared == 1 {
		name = in.ports[0].Name
	}
	if p, _ := in.port(name); p.Type != tensor.Map {
		return false, nil
	}
	f, err := os.Open(file)
	if err != nil {
		return true, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxMapBytes+1))
	if err != nil {
		return true, err
	}
	if len(text) > maxMapBytes {
		return true, fmt.Errorf("%s is over the limit of %d bytes for a map", file, maxMapBytes)
	}
	in.maps[name], err = ParseMap(text)
	if err != nil {
		return true, fmt.Errorf("%s: %w", file, err)
	}
	return true, in.describe(name, Spec{Shape: box.Shape(in.maps[name])})
}

// MapsAsJSON returns how many maps there are in a map or a sequence of maps, and a function that gives each
// as a JSON object. NaN and the infinities are written as Python writes them.
func MapsAsJSON(data []byte) (count int, at func(i int) string) {
	keys, values := box.OpenMap(data)
	shape, keyAt := box.Shape(values), box.Texts(keys)
	width := shape[len(shape)-1]
	return shape[:len(shape)-1].Len(), func(i int) string {
		members := make([]string, width)
		for j := range members {
			members[j] = quoteJSON(keyAt(j)) + ":" + elementJSON(values, i*width+j)
		}
		return "{" + strings.Join(members, ",") + "}"
	}
}

func quoteJSON(s string) string {
	text, _ := json.Marshal(s) // a string cannot fail
	return string(text)
}

func elementJSON(d *tensor.Dense, i int) string {
	if d.Type == tensor.String {
		return quoteJSON(box.OpenStrings(d.Data).At(i))
	}
	element := &tensor.Dense{Type: d.Type, Data: d.Data[i*d.Type.Size():][:d.Type.Size()]}
	if !tensor.IsFloat(d.Type) {
		return fmt.Sprint(tensor.Values[int64](element)[0])
	}
	x := tensor.Values[float64](element)[0]
	text := strconv.FormatFloat(x, 'g', -1, max(tensor.Bits(d.Type), 32))
	if math.IsInf(x, 0) {
		return strings.TrimPrefix(text, "+") + "inity"
	}
	return text
}
