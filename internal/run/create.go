package run

import (
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Up to this size, copying a caller's elements twice is quicker than making the caller wait for its scope.
const tinyBytes = 512

// rowMajor checks a type and a shape, and returns a handle on new storage for them.
func (s *scope) rowMajor(t tensor.DType, shape []int) (*handle, error) {
	own := append(tensor.Shape{}, shape...)
	if t.Size() == 0 {
		return nil, fmt.Errorf("a tensor cannot have elements of type %v", t)
	}
	if err := own.Check(); err != nil {
		return nil, err
	}
	size := tensor.Bytes(t, own.Len())
	if err := s.beginCallFor(int64(size)); err != nil {
		return nil, err
	}
	return newHandle(s, t, tensor.RowMajor(own), size), nil
}

func checkLength(length int, shape []int) error {
	if s := tensor.Shape(shape); s.Check() == nil && s.Len() != length {
		return fmt.Errorf("%d elements do not fill shape %v", length, s)
	}
	return nil
}

// A filling says when the function that writes a new tensor runs.
type filling int

const (
	// inTurn queues it, like an operator.
	inTurn filling = iota
	// beforeReturn has the caller wait for the memory, and run it.
	beforeReturn
	// byUser is like beforeReturn for the user's own code, which may block, and whose panics are its own.
	byUser
)

func (s *Scope) create(method string, t tensor.DType, shape []int, when filling, fill func(data []byte) error) *Tensor {
	state := s.state
	h, err := state.rowMajor(t, shape)
	if err != nil {
		return s.Refuse(method, err)
	}
	st, work := h.storage, state.newTask(method, h.storage.size)
	write := func() error {
		if state.rt.Config.Rehearsal.skipsFilling(st.size) {
			return nil
		}
		return state.rt.Device.Fill(st.data, fill)
	}
	work.Write(&st.variable)
	work.run = func() error { return work.allocate(st, write) }
	st.ref() // its scope may close meanwhile
	defer st.unref()
	made := s.adopt(h)
	switch when {
	case inTurn:
		err = work.push()
	case beforeReturn:
		work.Queued()
		err = state.stream.Do(&work.Instruction)
	case byUser:
		work.Queued()
		work.run = func() error { return work.allocate(st, func() error { return nil }) }
		err = state.stream.Hold(&work.Instruction, write)
	}
	if err != nil {
		made.Release()
		return s.Refuse(method, err)
	}
	return made
}

// Make returns a tensor whose row-major bytes the user's function has written.
func (s *Scope) Make(t tensor.DType, shape []int, fill func(data []byte) error) *Tensor {
	if tensor.IsBoxed(t) {
		return s.Refuse("Make", fmt.Errorf("a %v cannot be made from bytes", t))
	}
	return s.create("Make", t, shape, byUser, fill)
}

// FromBytes returns a tensor with a copy of some row-major elements.
func (s *Scope) FromBytes(method string, t tensor.DType, shape []int, elements []byte) *Tensor {
	if err := checkLength(len(elements)/t.Size(), shape); err != nil {
		return s.Refuse(method, err)
	}
	when := beforeReturn
	if len(elements) <= tinyBytes {
		when, elements = inTurn, slices.Clone(elements)
	}
	return s.create(method, t, shape, when, func(data []byte) error {
		copy(data, elements)
		return nil
	})
}

// Full returns a tensor whose elements are all one value.
func Full[T tensor.Element](s *Scope, value T, shape ...int) *Tensor {
	made := s.create("Full", tensor.TypeOf[T](), shape, inTurn, func(data []byte) error {
		elements := tensor.As[T](data)
		for i := range elements {
			elements[i] = value
		}
		return nil
	})
	if len(shape) == 0 && made.handle.storage != nil {
		made.handle.storage.literal = literalOf(value)
	}
	return made
}

// Borrow returns a tensor that is the caller's own memory, or a copy if the device cannot reach that.
func (s *Scope) Borrow(method string, t tensor.DType, shape []int, elements []byte) *Tensor {
	if !s.state.rt.Device.SharesHostMemory() {
		return s.FromBytes(method, t, shape, elements)
	}
	h, err := s.state.rowMajor(t, shape)
	if err == nil {
		err = checkLength(len(elements)/t.Size(), shape)
	}
	if err != nil {
		return s.Refuse(method, err)
	}
	h.storage.data, h.storage.foreign = elements, true
	return s.adopt(h)
}
