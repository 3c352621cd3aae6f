package ebb

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// box makes a tensor of what write writes, after asking it with no memory how many bytes that is.
func (s *Scope) box(method string, t DType, shape tensor.Shape, write func(dst []byte) int) *Tensor {
	made := s.create(method, t, []int{write(nil)}, true, func(data []byte) error {
		write(data)
		return nil
	})
	if made.handle.err == nil {
		made.handle.boxShape = &shape
	}
	return made
}

// FromStrings is like [FromSlice], for a model that takes strings.
func FromStrings(s *Scope, elements []string, shape ...int) *Tensor {
	own := append(tensor.Shape{}, shape...)
	if err := errors.Join(own.Check(), checkLength(len(elements), shape)); err != nil {
		return s.refuse("FromStrings", err)
	}
	return s.box("FromStrings", String, own, func(dst []byte) int { return box.PutStrings(dst, own, func(i int) string { return elements[i] }) })
}

func (t *Tensor) open(want DType, use func(data []byte) error) error {
	if !t.missing() && t.handle.err == nil && t.DType() != want {
		return fmt.Errorf("the tensor is %v, and not of type %v", t, want)
	}
	return t.ViewBytes(use)
}

// ToStrings is like [ToSlice], for strings.
func ToStrings(t *Tensor) (elements []string, err error) {
	err = t.open(String, func(data []byte) error {
		elements = box.OpenStrings(data).All()
		return nil
	})
	return elements, err
}

// Sequence returns a copy of some tensors as one value, for a model that takes a sequence.
func (s *Scope) Sequence(items ...*Tensor) *Tensor {
	kept := make([]*Tensor, len(items)) // row-major, and this call's own
	for i, item := range items {
		kept[i] = s.Clone(item)
		defer kept[i].Release()
	}
	for _, item := range kept {
		if err := item.Err(); err != nil || item.DType() == Sequence {
			return s.refuse("Sequence", cmp.Or(err, errors.New("a sequence cannot hold sequences")))
		}
	}
	return s.box("Sequence", Sequence, tensor.Shape{len(kept)}, func(dst []byte) int {
		return box.PutSequence(dst, len(kept), func(i int) box.Item {
			h := kept[i].handle
			return box.Item{Dense: tensor.Dense{Type: h.dtype, Shape: h.layout.Shape}, Fill: func(dst []byte) {
				_ = kept[i].ViewBytes(func(data []byte) error { // it fails only if the scope has ended, which the result then says
					copy(dst, data)
					return nil
				})
			}}
		})
	})
}

// Items returns a copy of each tensor in a sequence.
func (s *Scope) Items(sequence *Tensor) (items []*Tensor, err error) {
	err = sequence.open(Sequence, func(data []byte) error {
		for i := range box.Sequence(data).Len() {
			item := box.Sequence(data).At(i)
			made := s.create("Items", item.Type, item.Shape, true, func(dst []byte) error {
				copy(dst, item.Data)
				return nil
			})
			if items = append(items, made); made.Err() != nil {
				return made.Err()
			}
			made.handle.boxShape = new(box.Shape(&item.Dense))
		}
		return nil
	})
	return items, err
}
