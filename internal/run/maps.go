package run

import (
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Map returns a copy of keys and values as a map, or as a sequence of maps if values is a matrix.
func (s *Scope) Map(keys, values *Tensor) (made *Tensor) {
	pair := s.Sequence([]*Tensor{keys, values}) // a map has the same encoding
	if pair.Err() != nil {
		return pair
	}
	defer pair.Release()
	err := pair.ViewBytes(func(data []byte) error {
		keys, values := box.OpenMap(data)
		if err := box.CheckMap(keys, values); err != nil {
			return err
		}
		t, shape := tensor.Map, box.Shape(values)
		if len(shape) == 2 {
			t = tensor.MapSequence
		}
		made = s.Box("Map", t, shape[:1], func(dst []byte) int { return box.PutMap(dst, keys, values) })
		return nil
	})
	if err != nil {
		return s.Refuse("Map", err)
	}
	return made
}

// Entries returns a copy of the keys and the values of a map or a sequence of maps.
func (s *Scope) Entries(m *Tensor) (keys, values *Tensor, err error) {
	t := tensor.Map
	if m.DType() == tensor.MapSequence {
		t = tensor.MapSequence
	}
	items, err := s.items("Entries", t, m)
	if err != nil {
		releaseAll(items)
		return nil, nil, err
	}
	return items[0], items[1], nil
}
