package arch

import (
	"context"
	"io"

	"github.com/ebb/ebb/internal/format/peft"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// WriteMerged writes the weights of the language model in a folder as one safetensors file, with an adapter added to
// them. Each keeps its name and its type.
func WriteMerged(ctx context.Context, to io.Writer, folder, adapterFolder string) error {
	d, err := OpenDecoder(folder, "")
	if err != nil {
		return err
	}
	defer d.Close()
	adapter, err := peft.Open(adapterFolder, d.adaptableLayers())
	if err != nil {
		return err
	}
	defer adapter.Close()
	weights, err := safetensors.OpenFolder(folder)
	if err != nil {
		return err
	}
	defer weights.Close()

	source, merged := &folderWeights{weights: weights, config: d.Config}, map[string]safetensors.Output{}
	for name, m := range adapter.Modules {
		// The change to the matrix is left*right. For a transposed matrix that is Aᵀ*Bᵀ.
		left, right := factor{m.B, false}, factor{m.A, false}
		if d.Config.family.transposed {
			left, right = factor{m.A, true}, factor{m.B, true}
		}
		w, err := source.find(name+".weight", left.shape()[0], right.shape()[1])
		if err != nil {
			return err
		}
		output := safetensors.OutputOf(w.Name, w)
		output.Write = func(to io.Writer) error { return writeSum(ctx, to, w, left, right, float32(m.Scale)) }
		merged[w.Name] = output
	}
	var outputs []safetensors.Output
	for _, name := range weights.Names() {
		output, changed := merged[name]
		if !changed {
			output = weights.Output(name)
		}
		outputs = append(outputs, output)
	}
	return safetensors.WriteAll(to, outputs)
}

// A factor is one of an adapter's matrices, or its transpose.
type factor struct {
	matrix     *weight.Weight
	transposed bool
}

func (f factor) shape() tensor.Shape {
	if f.transposed {
		return tensor.Shape{f.matrix.Shape[1], f.matrix.Shape[0]}
	}
	return f.matrix.Shape
}

// read returns the factor's elements, row-major.
func (f factor) read() ([]float32, error) {
	d, err := f.matrix.Dense()
	if err != nil {
		return nil, err
	}
	stored := tensor.As[float32](d.Data)
	if !f.transposed {
		return stored, nil
	}
	elements, rows, cols := make([]float32, len(stored)), d.Shape[0], d.Shape[1]
	for i, x := range stored {
		elements[i%cols*rows+i/cols] = x
	}
	return elements, nil
}

// writeSum writes w + scale*left*right in w's type, a row at a time.
func writeSum(ctx context.Context, to io.Writer, w *weight.Weight, left, right factor, scale float32) error {
	l, err := left.read()
	if err != nil {
		return err
	}
	r, err := right.read()
	if err != nil {
		return err
	}
	rank, cols := right.shape()[0], w.Shape[1]
	stored, row, change := tensor.Aligned(tensor.Bytes(w.Type, cols)), make([]float32, cols), make([]float32, cols)
	for i := range w.Shape[0] {
		if err := w.Read(stored, i*cols); err != nil {
			return err
		}
		clear(change)
		for k, a := range l[i*rank:][:rank] {
			for j, b := range r[k*cols:][:len(change)] {
				change[j] += a * b
			}
		}
		tensor.Convert(tensor.Float32, tensor.Raw(row), w.Type, stored)
		for j := range row {
			row[j] += scale * change[j]
		}
		tensor.Convert(w.Type, stored, tensor.Float32, tensor.Raw(row))
		if _, err := to.Write(stored); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
