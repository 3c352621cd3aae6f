package conform

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

const chunkElements = 4 << 10

// compare fails unless got matches want, which it reads a chunk at a time.
// Floats must be within the tolerance, and other types must be equal.
func compare(got *tensor.Dense, want *weight.Weight, t Tolerance) error {
	if got.Type == want.Type && tensor.IsBoxed(got.Type) {
		return compareBoxes(got.Data, want, t)
	}
	if got.Type != want.Type || !got.Shape.Equal(want.Shape) {
		return fmt.Errorf("got %v%v, want %v%v", got.Type, got.Shape, want.Type, want.Shape)
	}
	size, total := got.Type.Size(), got.Shape.Len()
	for first := 0; first < total; first += chunkElements {
		shape := tensor.Shape{min(chunkElements, total-first)}
		gotChunk, wantChunk := &tensor.Dense{Type: got.Type, Shape: shape, Data: got.Data[first*size:][:shape[0]*size]}, tensor.NewDense(got.Type, shape)
		if err := want.Read(wantChunk.Data, first); err != nil {
			return err
		}
		if !tensor.Convertible(got.Type) && !bytes.Equal(gotChunk.Data, wantChunk.Data) {
			return fmt.Errorf("some element from %d on differs", first)
		}
		x, y := tensor.Values[float64](gotChunk), tensor.Values[float64](wantChunk)
		for i := range x {
			same := bytes.Equal(gotChunk.Data[i*size:][:size], wantChunk.Data[i*size:][:size])
			if !same && (!tensor.IsFloat(got.Type) && !tensor.IsTinyFloat(got.Type) || !t.allows(x[i], y[i])) {
				return fmt.Errorf("element %d is %v, want %v", first+i, x[i], y[i])
			}
		}
	}
	return nil
}

func (t Tolerance) allows(got, want float64) bool {
	if math.IsNaN(want) || math.IsInf(want, 0) {
		return got == want || math.IsNaN(got) && math.IsNaN(want)
	}
	return math.Abs(got-want) <= *t.Absolute+*t.Relative*math.Abs(want)
}

func compareBoxes(data []byte, wanted *weight.Weight, t Tolerance) error {
	want, err := wanted.Dense()
	if err != nil {
		return err
	}
	if want.Type == tensor.String {
		if x, y := box.OpenStrings(data), box.OpenStrings(want.Data); !bytes.Equal(data, want.Data) {
			return fmt.Errorf("got strings %v %.40q, want %v %.40q", x.Shape, x.All(), y.Shape, y.All())
		}
		return nil
	}
	if box.IsMap(want.Type) {
		return compareMaps(data, want.Data, t)
	}
	x, y := box.Sequence(data), box.Sequence(want.Data)
	if x.Len() != y.Len() {
		return fmt.Errorf("got %d items, want %d", x.Len(), y.Len())
	}
	for i := range x.Len() {
		if err := compare(new(x.At(i).Dense), weight.FromDense("", new(y.At(i).Dense)), t); err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	return nil
}

// compareMaps compares maps or sequences of maps, whose keys may be in different orders.
func compareMaps(got, want []byte, t Tolerance) error {
	gotKeys, gotValues := sortedEntries(got)
	wantKeys, wantValues := sortedEntries(want)
	if box.Shape(gotValues)[0] == 0 && box.Shape(wantValues)[0] == 0 {
		return nil // a file does not record the keys of an empty sequence
	}
	if !slices.Equal(gotKeys, wantKeys) {
		return fmt.Errorf("got the keys %.40q, want %.40q", gotKeys, wantKeys)
	}
	return compare(gotValues, weight.FromDense("", wantValues), t)
}

func sortedEntries(data []byte) (keys []string, values *tensor.Dense) {
	keyList, unsorted := box.OpenMap(data)
	keyAt, order, shape := box.Texts(keyList), tensor.Axes(box.Shape(keyList).Len()), box.Shape(unsorted)
	slices.SortFunc(order, func(i, j int) int { return strings.Compare(keyAt(i), keyAt(j)) })
	for _, i := range order {
		keys = append(keys, keyAt(i))
	}
	source := func(i int) int { return i - i%len(order) + order[i%len(order)] }
	if unsorted.Type == tensor.String {
		all, texts := box.OpenStrings(unsorted.Data), make([]string, shape.Len())
		for i := range texts {
			texts[i] = all.At(source(i))
		}
		return keys, box.NewStrings(shape, texts...)
	}
	values, size := tensor.NewDense(unsorted.Type, shape), unsorted.Type.Size()
	for i := range shape.Len() {
		copy(values.Data[i*size:][:size], unsorted.Data[source(i)*size:])
	}
	return keys, values
}
