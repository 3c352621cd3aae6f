package run

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Box makes a boxed value of what write writes, after asking it with no memory how many bytes that is.
func (s *Scope) Box(method string, t tensor.DType, shape tensor.Shape, write func(dst []byte) int) *Tensor {
	return s.MakeBoxed(method, t, shape, write(nil), func(data []byte) error {
		write(data)
		return nil
	})
}

// MakeBoxed makes a boxed value of a known size.
func (s *Scope) MakeBoxed(method string, t tensor.DType, shape tensor.Shape, size int, fill func(data []byte) error) *Tensor {
	made := s.create(method, t, []int{size}, byUser, fill)
	if made.handle.err == nil {
		made.handle.boxShape = &shape
	}
	return made
}

// Absent returns the value of an optional input that is left out.
func (s *Scope) Absent() *Tensor {
	return s.Box("Run", tensor.None, tensor.Shape{0}, func([]byte) int { return 0 })
}

// FromStrings returns a tensor with a copy of some strings.
func (s *Scope) FromStrings(elements []string, shape []int) *Tensor {
	own := append(tensor.Shape{}, shape...)
	if err := errors.Join(own.Check(), checkLength(len(elements), shape)); err != nil {
		return s.Refuse("FromStrings", err)
	}
	return s.Box("FromStrings", tensor.String, own, func(dst []byte) int { return box.PutStrings(dst, own, func(i int) string { return elements[i] }) })
}

// Unbox lends use the bytes of a boxed value of some type.
func (t *Tensor) Unbox(want tensor.DType, use func(data []byte) error) error {
	if t.Refusal() == nil && t.DType() != want {
		return fmt.Errorf("the tensor is %v, and not of type %v", t, want)
	}
	return t.ViewBytes(use)
}

// Strings returns a copy of a tensor's strings.
func (t *Tensor) Strings() (elements []string, err error) {
	err = t.Unbox(tensor.String, func(data []byte) error {
		elements = box.OpenStrings(data).All()
		return nil
	})
	return elements, err
}

// Sequence returns a copy of some tensors as one value.
func (s *Scope) Sequence(items []*Tensor) *Tensor {
	copies := make([]*Tensor, len(items)) // row-major, and this call's own
	defer releaseAll(copies)
	for i, item := range items {
		copies[i] = s.Clone(item)
	}
	for _, item := range copies {
		if err := item.Err(); err != nil || item.DType() == tensor.Sequence || box.IsMap(item.DType()) {
			return s.Refuse("Sequence", cmp.Or(err, errors.New("a sequence cannot hold sequences or maps")))
		}
	}
	return s.Box("Sequence", tensor.Sequence, tensor.Shape{len(copies)}, func(dst []byte) int {
		return box.PutSequence(dst, len(copies), func(i int) box.Item {
			h := copies[i].handle
			return box.Item{Dense: tensor.Dense{Type: h.dtype, Shape: h.layout.Shape}, Fill: func(dst []byte) {
				_ = copies[i].ViewBytes(func(data []byte) error { // it fails only if the scope has ended, which the result then says
					copy(dst, data)
					return nil
				})
			}}
		})
	})
}

// Items returns a copy of each tensor in a sequence.
func (s *Scope) Items(sequence *Tensor) (items []*Tensor, err error) {
	return s.items("Items", tensor.Sequence, sequence)
}

// items is like Items, for any type that is encoded as a sequence.
func (s *Scope) items(method string, t tensor.DType, sequence *Tensor) (items []*Tensor, err error) {
	err = sequence.Unbox(t, func(data []byte) error {
		for i := range box.Sequence(data).Len() {
			item := box.Sequence(data).At(i)
			made := s.create(method, item.Type, item.Shape, beforeReturn, func(dst []byte) error {
				copy(dst, item.Data)
				return nil
			})
			items = append(items, made)
			if err := made.Err(); err != nil {
				return err
			}
			made.handle.boxShape = new(box.Shape(&item.Dense))
		}
		return nil
	})
	return items, err
}
