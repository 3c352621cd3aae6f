package onnx

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Fields of SparseTensorProto, and of both SequenceProto and OptionalProto.
const (
	sparseValues, sparseIndices, sparseDims = 1, 2, 3
	valueName, valueTensor, valueSequence   = 1, 3, 5
)

// checkHeapSize refuses a constant that is too large to read onto the Go heap while loading.
func checkHeapSize(what string, bytes int64) error {
	if bytes > maxText {
		return fmt.Errorf("%s of %d bytes is over the limit of %d", what, bytes, maxText)
	}
	return nil
}

// strings reads the elements of a tensor of strings, and makes w the boxed value that holds them.
func (l *loader) strings(w *weight.Weight, message extent) error {
	if err := checkHeapSize("a tensor of strings", message.size()); err != nil {
		return err
	}
	var all []string
	for f := range l.fields(message) {
		if f.number == tensorStrings {
			all = append(all, l.text(f))
		}
	}
	if len(all) != w.Shape.Len() {
		return fmt.Errorf("%d strings do not fill shape %v", len(all), w.Shape)
	}
	held := weight.FromDense(w.Name, box.NewStrings(w.Shape, all...))
	w.Shape, w.Source = held.Shape, held.Source
	return nil
}

// dense reads a whole TensorProto onto the Go heap.
func (l *loader) dense(message extent) (name string, d *tensor.Dense) {
	w := l.tensor(message)
	l.fail(checkHeapSize("a part of a sparse tensor or a sequence", int64(w.Bytes())))
	if l.err != nil {
		return "", tensor.Ints()
	}
	d, err := w.Dense()
	l.fail(err)
	return w.Name, d
}

// sparse is a weight's source that is zero everywhere but at a sorted list of indices.
type sparse struct {
	values  *tensor.Dense
	indices []int64
}

func (s sparse) Read(dst []byte, offset int) error {
	clear(dst)
	size := s.values.Type.Size()
	i, _ := slices.BinarySearch(s.indices, int64(offset/size))
	for ; i < len(s.indices) && int(s.indices[i])*size < offset+len(dst); i++ {
		copy(dst[int(s.indices[i])*size-offset:], s.values.Data[i*size:][:size])
	}
	return nil
}

func (l *loader) sparse(message extent) *weight.Weight {
	name, values, indices, shape := "", tensor.Ints(), tensor.Ints(), tensor.Shape{}
	for f := range l.fields(message) {
		switch f.number {
		case sparseValues:
			name, values = l.dense(f.payload)
		case sparseIndices:
			_, indices = l.dense(f.payload)
		case sparseDims:
			for d := range l.numbers(f, protowire.VarintType) {
				shape = append(shape, int(d))
			}
		}
	}
	s, count := sparse{values: values}, values.Shape.Len()
	ok := shape.Check() == nil && !tensor.IsBoxed(values.Type) && indices.Type == tensor.Int64
	if ok && indices.Shape.Equal(tensor.Shape{count, len(shape)}) {
		s.indices = make([]int64, count)
		for i, at := range tensor.As[int64](indices.Data) {
			size := int64(shape[i%len(shape)])
			s.indices[i/len(shape)], ok = s.indices[i/len(shape)]*size+at, ok && at >= 0 && at < size
		}
	} else if ok {
		s.indices = tensor.As[int64](indices.Data)
	}
	if !ok || len(s.indices) != count || !slices.IsSorted(s.indices) || count > 0 && (s.indices[0] < 0 || s.indices[count-1] >= int64(shape.Len())) {
		l.failf("the indices of sparse tensor %q do not suit its values and its shape", name)
	}
	return weight.New(name, values.Type, shape, s)
}

// value reads a TensorProto, SequenceProto, MapProto or OptionalProto, depending on the port's type.
func (l *loader) value(message extent, p graph.Port) *weight.Weight {
	switch {
	case p.Optional:
	case p.Type == tensor.Map:
		name, keys, values := l.mapValue(message)
		return weight.FromDense(name, box.NewMap(tensor.Map, keys, values))
	case p.Type == tensor.MapSequence:
		return weight.FromDense(l.mapSequence(message))
	case p.Type != tensor.Sequence:
		return l.tensor(message)
	}
	name, items := "", []*tensor.Dense(nil)
	for f := range l.fields(message) {
		switch {
		case f.number == valueName:
			name = l.text(f)
		case p.Optional && f.number == valueTensor:
			return l.tensor(f.payload)
		case p.Optional && f.number == valueSequence:
			return l.value(f.payload, graph.Port{Type: tensor.Sequence})
		case f.number == valueTensor:
			_, item := l.dense(f.payload)
			items = append(items, item)
		}
	}
	if p.Optional {
		return weight.FromDense(name, tensor.NewDense(tensor.None, tensor.Shape{0}))
	}
	return weight.FromDense(name, box.NewSequence(items...))
}

// OpenValue opens a file that holds one value for a model's input or output. Call closer to close its files.
func OpenValue(name string, p graph.Port) (w *weight.Weight, closer func() error, err error) {
	l, err := newLoader(diskFolder(filepath.Dir(name)), filepath.Base(name))
	if err != nil {
		return nil, nil, err
	}
	w = l.value(extent{0, l.file.Size}, p)
	closer = (&graph.Model{Files: l.files}).Close
	if l.err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", name, l.err), closer())
	}
	return w, closer, nil
}
