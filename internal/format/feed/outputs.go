package feed

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// OutputNames returns the names of a model's outputs in order, without duplicates.
func OutputNames[P ~Port](outputs []P) (names []string) {
	for _, p := range Ports(outputs) {
		if !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}

func isNPY(file string) bool { return strings.EqualFold(filepath.Ext(file), ".npy") }

// CheckOutput fails if Save could not write the named outputs to a file.
func CheckOutput(file string, names []string) error {
	if isNPY(file) && len(names) != 1 {
		return fmt.Errorf("%s can hold one array, and the model has %d outputs: name a .npz file", file, len(names))
	}
	return atomicfile.Check(file)
}

// Save writes outputs as .npy if the file has that extension, and otherwise as .npz.
func Save[T Tensor](file string, names []string, outputs map[string]T) error {
	return atomicfile.Write(file, func(w io.Writer) error {
		if isNPY(file) {
			return View(outputs[names[0]], func(d *tensor.Dense) error {
				if box.IsMap(d.Type) {
					return fmt.Errorf("%s can hold one array, and maps need two: name a .npz file", file)
				}
				return npy.Write(w, d)
			})
		}
		archive := npy.NewArchive(w)
		for _, name := range names {
			output, present := outputs[name]
			if !present { // an optional output
				continue
			}
			if err := View(output, func(d *tensor.Dense) error { return add(archive, name, d) }); err != nil {
				return err
			}
		}
		return archive.Close()
	})
}

// add adds a tensor to an archive. The items of a sequence are named NAME.0, NAME.1 and so on.
// Maps become NAME.keys and NAME.values.
func add(archive npy.Archive, name string, d *tensor.Dense) (err error) {
	if box.IsMap(d.Type) {
		keys, values := box.OpenMap(d.Data)
		return errors.Join(archive.Add(name+".keys", keys), archive.Add(name+".values", values))
	}
	if d.Type != tensor.Sequence {
		return archive.Add(name, d)
	}
	for i, items := 0, box.Sequence(d.Data); i < items.Len() && err == nil; i++ {
		err = archive.Add(fmt.Sprint(name, ".", i), new(items.At(i).Dense))
	}
	return err
}
