package oip

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A heapTensor stands in for a runtime's tensor.
type heapTensor struct {
	dense    *tensor.Dense
	shape    []int
	err      error
	released bool
}

func (h *heapTensor) DType() tensor.DType { return h.dense.Type }
func (h *heapTensor) Shape() []int        { return h.shape }
func (h *heapTensor) Err() error          { return h.err }
func (h *heapTensor) Release()            { h.released = true }

func (h *heapTensor) ViewBytes(use func([]byte) error) error {
	if h.released {
		return errors.New("the tensor was released")
	}
	return use(h.dense.Data)
}

// A heapScope creates heapTensors, and remembers them all.
type heapScope struct{ made []*heapTensor }

func (s *heapScope) Make(t tensor.DType, shape []int, fill func([]byte) error) *heapTensor {
	h := &heapTensor{dense: tensor.NewDense(t, shape), shape: shape}
	if err := fill(h.dense.Data); err != nil {
		h.err = errors.Join(err)
	}
	s.made = append(s.made, h)
	return h
}

func (s *heapScope) Map(_, _ *heapTensor) *heapTensor {
	panic("the tests of maps are in package serve")
}

func (s *heapScope) fromStrings(elements []string, shape ...int) *heapTensor {
	h := &heapTensor{dense: box.NewStrings(shape, elements...), shape: shape}
	s.made = append(s.made, h)
	return h
}

func (s *heapScope) allocator() Allocator[*heapTensor] {
	return Allocator[*heapTensor]{feed.NewAllocator(s, (*heapScope).fromStrings), func(shape []int, size int, fill func([]byte) error) (*heapTensor, error) {
		h := &heapTensor{dense: tensor.NewDense(tensor.String, tensor.Shape{size}), shape: shape}
		s.made = append(s.made, h)
		return h, fill(h.dense.Data)
	}}
}

// bodyOf returns a message in which a "|" separates the JSON from binary data.
func bodyOf(text string) Body {
	head, tail, _ := strings.Cut(text, "|")
	return Body{Reader: strings.NewReader(head + tail), Head: int64(strings.Index(text, "|")), Size: int64(len(head + tail))}
}

// accepting returns the options for a model with some inputs that never waits for memory.
func accepting(inputs ...feed.Port) RequestOptions {
	return RequestOptions{Inputs: inputs, Admit: func(map[string][]int, int64, bool) error { return nil }}
}

func encode(t *testing.T, m *Message) (wire []byte, head int64) {
	t.Helper()
	var out bytes.Buffer
	head, size, err := m.Sizes()
	if err := errors.Join(err, m.Write(&out)); err != nil {
		t.Fatal(err)
	}
	if head >= 0 && size != int64(out.Len()) {
		t.Fatalf("Sizes said %d bytes, and Write wrote %d", size, out.Len())
	}
	return out.Bytes(), head
}

func checkSame(t *testing.T, got, want *heapTensor) {
	t.Helper()
	if got.DType() != want.DType() || !tensor.Shape(got.shape).Equal(want.shape) || !bytes.Equal(got.dense.Data, want.dense.Data) {
		t.Errorf("got %v%v %.32x, want %v%v %.32x", got.DType(), got.shape, got.dense.Data, want.DType(), want.shape, want.dense.Data)
	}
}

func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one that says %q", err, want)
	}
}
