package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// LoadWeights reads tensors by their names from any safetensors file, which may hold others too. It converts between
// floating-point types. It checks that the file has them all before it changes any. A missing file is [os.ErrNotExist].
func LoadWeights(file string, weights map[string]*ebb.Tensor) error {
	return withHeader(file, func(f *os.File, header *safetensors.Header) error { return loadWeights(f, header, weights) })
}

func loadWeights(f *os.File, header *safetensors.Header, weights map[string]*ebb.Tensor) error {
	sources := map[string]*weight.Weight{}
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		x := weights[name]
		e, found := header.Tensors[name]
		stored := storedType(e, x.DType())
		switch {
		case !found:
			return fmt.Errorf("it has no tensor %q, so it is for another model", name)
		case stored == tensor.Invalid || !slices.Equal(e.Shape, x.Shape()):
			return errors.Join(fmt.Errorf("its tensor %q is %q%v, and should be %v", name, e.Type, e.Shape, x), x.Err())
		case e.Offsets[1]-e.Offsets[0] != int64(tensor.Bytes(stored, tensor.Shape(e.Shape).Len())):
			return fmt.Errorf("its entry %q is damaged", name)
		}
		sources[name] = weight.New(name, stored, e.Shape, fileRange{f, header.Start + e.Offsets[0]}).Cast(x.DType())
	}
	for name, x := range weights {
		if err := x.Overwrite(func(data []byte) error { return sources[name].Read(data, 0) }); err != nil {
			return err
		}
	}
	return nil
}

// storedType returns the type of an entry if that can be read as the wanted type, and otherwise Invalid.
func storedType(e safetensors.Entry, wanted tensor.DType) tensor.DType {
	for _, t := range []tensor.DType{wanted, tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64} {
		if e.Type == safetensors.TypeName(t) && (t == wanted || tensor.IsFloat(wanted)) {
			return t
		}
	}
	return tensor.Invalid
}

// A fileRange is the source of a weight that starts at an offset in a file.
type fileRange struct {
	file  *os.File
	start int64
}

func (r fileRange) Read(dst []byte, offset int) error {
	_, err := r.file.ReadAt(dst, r.start+int64(offset))
	return err
}
