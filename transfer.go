package ebb

import (
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
)

// This file is how elements get into tensors and out of them.

// Make returns a tensor whose row-major bytes fill has written, in the machine's byte
// order. It must write them all, must not keep the slice, and must not wait for the same
// scope. Make waits for the memory and for the scope's earlier operations.
func (s *Scope) Make(t DType, shape []int, fill func(data []byte) error) *Tensor {
	return outer(s.core().Make(t, shape, fill))
}

// FromSlice returns a tensor with a copy of some row-major elements. With no shape it is a scalar.
func FromSlice[T Element](s *Scope, elements []T, shape ...int) *Tensor {
	return outer(s.core().FromBytes("FromSlice", tensor.TypeOf[T](), shape, tensor.Raw(elements)))
}

// Full returns a tensor whose elements are all one value. With no shape it is a scalar.
//
// A scalar of type float64 takes the type of the other operand in arithmetic, comparisons,
// [Scope.Where] and [Scope.CopyTo], so that s.Mul(x, Full(s, 0.5)) suits an x of any floating-point type.
// A value out of that type's range stays an error, and so does a float64 against integers.
func Full[T Element](s *Scope, value T, shape ...int) *Tensor {
	return outer(run.Full(s.core(), value, shape...))
}

// Borrow returns a tensor that is the caller's row-major slice, with no copy and no charge
// to the budget. Only [Scope.CopyTo] writes to it. The caller must leave the slice alone
// while operations on the tensor are queued. On a GPU the tensor is a copy.
func Borrow[T Element](s *Scope, elements []T, shape ...int) *Tensor {
	return outer(s.core().Borrow("Borrow", tensor.TypeOf[T](), shape, tensor.Raw(elements)))
}

// Shared returns a row-major tensor that lives in a file which other processes can map too,
// such as one under /dev/shm. A file that is missing or empty is given the right size, and
// any other must have it. Nobody may shorten it while it is mapped.
//
// The mapping is charged to the budget until the tensor is released, and the file stays.
// Only [Scope.CopyTo] writes to it. Processes must agree among themselves on when.
func (s *Scope) Shared(file string, t DType, shape ...int) *Tensor {
	return outer(s.core().Shared(file, t, shape))
}

// Clone returns a row-major copy of x, with memory of its own.
func (s *Scope) Clone(x *Tensor) *Tensor { return outer(s.core().Clone(x.core())) }

// CopyTo queues a write of src, broadcast, over the elements of dst, which all its views
// see. It comes after the operations that are queued on dst, and before later ones.
// It returns an error only if it cannot be queued. If src fails later, so does dst, but a copy that
// is cancelled leaves dst as it was. It has no gradient.
func (s *Scope) CopyTo(dst, src *Tensor) error { return s.core().CopyTo(dst.core(), src.core()) }

// ToSlice waits for a tensor, and returns a row-major copy of its elements, or the error that it carries.
func ToSlice[T Element](t *Tensor) (elements []T, err error) { return run.ToSlice[T](t.core()) }

// View waits for a tensor, and calls use with its row-major elements, which it must neither
// change nor keep. They are the tensor's own memory, unless that is in another order.
func View[T Element](t *Tensor, use func(elements []T) error) error {
	if err := run.CheckType[T](t.core()); err != nil {
		return err
	}
	return t.ViewBytes(func(data []byte) error { return use(tensor.As[T](data)) })
}

// ViewBytes is like [View] for any type, and gives the bytes in the machine's order.
func (t *Tensor) ViewBytes(use func(data []byte) error) error { return t.core().ViewBytes(use) }

// Overwrite waits for the operations that are queued on t, which must be row-major, and calls
// fill to change its bytes in place. It must not keep the slice, or use t meanwhile. If it
// fails, t keeps whatever it wrote.
func (t *Tensor) Overwrite(fill func(data []byte) error) error { return t.core().Overwrite(fill) }

// FromStrings is like [FromSlice], for a model that takes strings.
func FromStrings(s *Scope, elements []string, shape ...int) *Tensor {
	return outer(s.core().FromStrings(elements, shape))
}

// ToStrings is like [ToSlice], for strings.
func ToStrings(t *Tensor) (elements []string, err error) { return t.core().Strings() }

// Sequence returns a copy of some tensors as one value, for a model that takes a sequence.
func (s *Scope) Sequence(items ...*Tensor) *Tensor { return outer(s.core().Sequence(inner(items))) }

// Items returns a copy of each tensor in a sequence.
func (s *Scope) Items(sequence *Tensor) (items []*Tensor, err error) {
	return outerResults(s.core().Items(sequence.core()))
}

// Map returns a copy of some keys and their values as one value, for a model that takes a map. The keys are a
// vector of int64 or of strings, all different. A vector of values makes a Map, and a matrix makes a MapSequence
// with one map for each row.
func (s *Scope) Map(keys, values *Tensor) *Tensor {
	return outer(s.core().Map(keys.core(), values.core()))
}

// Entries is the inverse of [Scope.Map]. For the MapSequence that a scikit-learn classifier gives, the keys are
// the labels of the classes, and the values have a row of probabilities for each row of the input.
func (s *Scope) Entries(m *Tensor) (keys, values *Tensor, err error) {
	k, v, err := s.core().Entries(m.core())
	if err != nil {
		return nil, nil, err
	}
	return outer(k), outer(v), nil
}
