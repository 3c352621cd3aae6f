package feed

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// OutputNames returns a model's outputs in order, each once.
func OutputNames(model *ebb.Model) (names []string) {
	for _, p := range model.Outputs() {
		if !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}

func isSingle(file string) bool { return strings.EqualFold(filepath.Ext(file), ".npy") }

// CheckOutput fails if Save could not write the named outputs to a file.
func CheckOutput(file string, names []string) error {
	if isSingle(file) && len(names) != 1 {
		return fmt.Errorf("%s can hold one array, and the model has %d outputs: name a .npz file", file, len(names))
	}
	return atomicfile.Check(file)
}

// View calls use with a tensor's memory.
func View(t *ebb.Tensor, use func(*tensor.Dense) error) error {
	return t.ViewBytes(func(data []byte) error { return use(&tensor.Dense{Type: t.DType(), Shape: t.Shape(), Data: data}) })
}

// Save writes outputs as .npy if the file is called so, and otherwise as .npz.
func Save(file string, names []string, outputs ebb.Outputs) error {
	return atomicfile.Write(file, func(w io.Writer) error {
		if isSingle(file) {
			return View(outputs[names[0]], func(d *tensor.Dense) error { return npy.Write(w, d) })
		}
		archive := npy.NewArchive(w)
		for _, name := range names {
			if outputs[name] == nil { // an optional one
				continue
			}
			if err := View(outputs[name], func(d *tensor.Dense) error { return add(archive, name, d) }); err != nil {
				return err
			}
		}
		return archive.Close()
	})
}

// add writes the items of a sequence as NAME.0, NAME.1 and so on.
func add(archive npy.Archive, name string, d *tensor.Dense) (err error) {
	if d.Type != tensor.Sequence {
		return archive.Add(name, d)
	}
	for i, items := 0, box.Sequence(d.Data); i < items.Len() && err == nil; i++ {
		err = archive.Add(fmt.Sprint(name, ".", i), new(items.At(i).Dense))
	}
	return err
}
