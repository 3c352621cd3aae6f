package ebb

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// A tensor this small takes no part in the quota of inputs, and is copied rather than waited for.
const tinyBytes = 512

// rowMajor checks a type and a shape, and returns a handle on new storage for them.
func (s *scope) rowMajor(t DType, shape []int) (*handle, error) {
	own := append(tensor.Shape{}, shape...)
	if t.Size() == 0 {
		return nil, fmt.Errorf("a tensor cannot have elements of type %v", t)
	}
	if err := errors.Join(own.Check(), s.usable()); err != nil {
		return nil, err
	}
	return newHandle(s, t, tensor.RowMajor(own), tensor.Bytes(t, own.Len())), nil
}

func checkLength(length int, shape []int) error {
	if s := tensor.Shape(shape); s.Check() == nil && s.Len() != length {
		return fmt.Errorf("%d elements do not fill shape %v", length, s)
	}
	return nil
}

// create makes a tensor and fills it, before it returns or else in its turn.
func (s *Scope) create(method string, t DType, shape []int, now bool, fill func(data []byte) error) *Tensor {
	state := s.state
	h, err := state.rowMajor(t, shape)
	if err == nil && h.storage.size > tinyBytes {
		err = state.rt.quota.Take(state.ctx, &state.account, int64(h.storage.size))
	}
	if err != nil {
		return s.refuse(method, err)
	}
	st, work := h.storage, state.newTask(method, h.storage.size)
	work.Write(&st.variable)
	work.run = func() error {
		b, err := state.rt.executor.Alloc(work.job(), int64(st.size))
		if err != nil {
			return err
		}
		if st.fill(b.Bytes(), b); now {
			return nil
		}
		return state.rt.device.Fill(st.data, fill)
	}
	st.ref() // its scope may close meanwhile
	defer st.unref()
	made := s.adopt(h)
	if !now {
		err = work.push()
	} else {
		work.Queued()
		err = state.stream.Hold(&work.Instruction, func() error { return state.rt.device.Fill(st.data, fill) })
	}
	if err != nil {
		made.Release()
		return s.refuse(method, err)
	}
	return made
}

// Make returns a tensor whose row-major bytes fill has written, in the machine's byte
// order. It must write them all, must not keep the slice, and must not wait for the same
// scope. Make waits for the memory and for the scope's earlier operations.
func (s *Scope) Make(t DType, shape []int, fill func(data []byte) error) *Tensor {
	if tensor.IsBoxed(t) {
		return s.refuse("Make", fmt.Errorf("a %v cannot be made from bytes", t))
	}
	return s.create("Make", t, shape, true, fill)
}

// FromSlice returns a tensor with a copy of some row-major elements. With no shape it is a scalar.
func FromSlice[T Element](s *Scope, elements []T, shape ...int) *Tensor {
	if err := checkLength(len(elements), shape); err != nil {
		return s.refuse("FromSlice", err)
	}
	raw := tensor.Raw(elements)
	if len(raw) <= tinyBytes {
		raw = slices.Clone(raw)
	}
	return s.create("FromSlice", tensor.TypeOf[T](), shape, len(raw) > tinyBytes, func(data []byte) error {
		copy(data, raw)
		return nil
	})
}

// Full returns a tensor whose elements are all one value. With no shape it is a scalar.
func Full[T Element](s *Scope, value T, shape ...int) *Tensor {
	return s.create("Full", tensor.TypeOf[T](), shape, false, func(data []byte) error {
		elements := tensor.As[T](data)
		for i := range elements {
			elements[i] = value
		}
		return nil
	})
}

// Borrow returns a tensor that is the caller's row-major slice, with no copy and no charge
// to the budget. Only [Scope.CopyTo] writes to it. The caller must leave the slice alone
// while operations on the tensor are queued. On a GPU the tensor is a copy.
func Borrow[T Element](s *Scope, elements []T, shape ...int) *Tensor {
	if !s.state.rt.device.SharesHostMemory() {
		return FromSlice(s, elements, shape...)
	}
	h, err := s.state.rowMajor(tensor.TypeOf[T](), shape)
	if err == nil {
		err = checkLength(len(elements), shape)
	}
	if err != nil {
		return s.refuse("Borrow", err)
	}
	h.storage.data, h.storage.foreign = tensor.Raw(elements), true
	return s.adopt(h)
}
