package safetensors

import (
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// OpenFile opens the weights in one file.
func OpenFile(name string) (*Weights, error) {
	w := &Weights{tensors: map[string]located{}}
	if err := w.add(name); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// Names returns the names of the tensors, sorted.
func (w *Weights) Names() []string { return slices.Sorted(maps.Keys(w.tensors)) }

// Output is a tensor to write. Its Type is the format's name for one, and Write must write Size bytes.
type Output struct {
	Name, Type string
	Shape      []int
	Size       int64
	Write      func(io.Writer) error
}

// OutputOf returns the output that writes a weight under a name.
func OutputOf(name string, w *weight.Weight) Output {
	return Output{name, TypeName(w.Type), w.Shape, int64(w.Bytes()), func(to io.Writer) error { return copySource(to, w.Source, w.Bytes()) }}
}

// Output returns the output that copies one of the tensors, whatever its type.
func (w *Weights) Output(name string) Output {
	e := w.tensors[name]
	size := e.Offsets[1] - e.Offsets[0]
	return Output{name, e.Type, e.Shape, size, func(to io.Writer) error { return copySource(to, e.file.At(e.start+e.Offsets[0]), int(size)) }}
}

func copySource(to io.Writer, from weight.Source, size int) error {
	buffer := tensor.Aligned(min(size, 256<<10))
	for done := 0; done < size; done += len(buffer) {
		part := buffer[:min(len(buffer), size-done)]
		if err := from.Read(part, done); err != nil {
			return err
		}
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// WriteAll writes a whole file that transformers and PEFT accept.
func WriteAll(to io.Writer, outputs []Output) error {
	h := &Header{Metadata: map[string]string{"format": "pt"}, Tensors: map[string]Entry{}}
	for _, o := range outputs {
		h.Tensors[o.Name] = Entry{o.Type, append([]int{}, o.Shape...), [2]int64{h.size, h.size + o.Size}}
		h.size += o.Size
	}
	if err := h.Write(to); err != nil {
		return err
	}
	for _, o := range outputs {
		if err := o.Write(to); err != nil {
			return err
		}
	}
	return nil
}
