package conform

import (
	"bytes"
	"fmt"
	"math"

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
