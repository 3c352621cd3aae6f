package feed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An input up to this size is read as soon as it is opened, because its values may decide a shape.
const smallBytes = 1 << 10

// Spec describes an input to the planner, as ebb.Spec does. Only a small input has Data.
type Spec struct {
	Shape []int
	Data  []byte
}

// Inputs are the open files for a model's inputs. Only their headers have been read so far.
type Inputs struct {
	// Specs describes each input, by name.
	Specs map[string]Spec

	ports    []Port
	declared int // how many of the ports have no default value; those come first
	arrays   map[string]*npy.Array
	pictures map[string]*pictureInput
	texts    map[string][]string
	maps     map[string]*tensor.Dense
	files    []io.Closer
	options  PictureOptions
}

// Open matches files to a model's inputs. Each source is FILE or NAME=FILE, where
// a literal value such as 0.5 or [1,2] may stand for a FILE that does not exist.
func Open[P ~Port](ports []P, sources []string, options PictureOptions, defaults ...P) (*Inputs, error) {
	in := &Inputs{
		Specs: map[string]Spec{}, ports: Ports(slices.Concat(ports, defaults)), declared: len(ports),
		arrays: map[string]*npy.Array{}, pictures: map[string]*pictureInput{}, texts: map[string][]string{}, options: options,
		maps: map[string]*tensor.Dense{},
	}
	for _, source := range sources {
		if err := in.open(source); err != nil {
			return nil, errors.Join(err, in.Close())
		}
	}
	if len(in.pictures) == 0 && !options.Optional && !reflect.ValueOf(options).IsZero() {
		return nil, errors.Join(errors.New("resizing, a mean and a deviation apply only to pictures, and no input is a picture"), in.Close())
	}
	return in, nil
}

// Close closes the files.
func (in *Inputs) Close() error {
	var errs []error
	for _, f := range in.files {
		errs = append(errs, f.Close())
	}
	return errors.Join(errs...)
}

func (in *Inputs) port(name string) (Port, bool) {
	if i := slices.IndexFunc(in.ports, func(p Port) bool { return p.Name == name }); i >= 0 {
		return in.ports[i], true
	}
	return Port{}, false
}

// split parses NAME=FILE or FILE. Both the name and the file may themselves contain "=".
func (in *Inputs) split(source string) (name, file string) {
	if _, err := os.Stat(source); err == nil {
		return "", source
	}
	for _, p := range in.ports {
		if rest, ok := strings.CutPrefix(source, p.Name+"="); ok && len(p.Name) > len(name) {
			name, file = p.Name, rest
		}
	}
	if before, after, found := strings.Cut(source, "="); name == "" && found {
		return before, after
	} else if name == "" {
		return "", source
	}
	return name, file
}

func (in *Inputs) open(source string) error {
	name, file := in.split(source)
	if isMap, err := in.openMap(name, file); isMap {
		return err
	}
	if isLiteral, err := in.openLiteral(name, file); isLiteral {
		return err
	}
	if isPicture, err := in.openPicture(name, file); isPicture {
		return err
	}
	f, err := npy.Open(file)
	if err != nil {
		return err
	}
	in.files = append(in.files, f)
	first := f.Arrays[0]
	switch single := len(f.Arrays) == 1; {
	case name != "" && single:
		return in.add(name, first)
	case name != "":
		if i := slices.IndexFunc(f.Arrays, func(a *npy.Array) bool { return a.Name == name }); i >= 0 {
			return in.add(name, f.Arrays[i])
		}
		return fmt.Errorf("%s has several arrays, and none is called %q", file, name)
	case single && in.declared == 1 && (first.Name == "" || first.Name == "arr_0"):
		return in.add(in.ports[0].Name, first)
	case first.Name == "":
		return in.errUnnamed(file)
	}
	for _, a := range f.Arrays {
		if err := in.add(a.Name, a); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inputs) names() []string {
	names := make([]string, len(in.ports))
	for i, p := range in.ports {
		names[i] = p.Name
	}
	return names
}

func (in *Inputs) errUnnamed(file string) error {
	return fmt.Errorf("say which input %s is for, as in -i NAME=FILE: the model takes %q", file, in.names())
}

// AddArray gives an input an array that comes from somewhere else than a NumPy file. Closing the inputs closes source.
func (in *Inputs) AddArray(name string, a *npy.Array, source io.Closer) error {
	in.files = append(in.files, source)
	return in.add(name, a)
}

func (in *Inputs) add(name string, a *npy.Array) error {
	spec := Spec{Shape: a.Shape}
	if p, ok := in.port(name); ok && tensor.Convertible(p.Type) && tensor.Bytes(p.Type, a.Shape.Len()) <= smallBytes {
		spec.Data = tensor.Aligned(tensor.Bytes(p.Type, a.Shape.Len()))
		if err := a.Read(spec.Data, p.Type); err != nil {
			return err
		}
	}
	in.arrays[name] = a
	return in.describe(name, spec)
}

func (in *Inputs) describe(name string, spec Spec) error {
	if _, given := in.Specs[name]; given {
		return fmt.Errorf("input %q is given twice", name)
	}
	in.Specs[name] = spec
	return nil
}

// Read reads the inputs straight into tensors of the types that the model wants.
// A picture whose decoding would take more than the budget is refused.
func Read[T Tensor](in *Inputs, alloc Allocator[T], budget int64) (_ map[string]T, err error) {
	tensors := map[string]T{}
	for _, p := range in.ports { // pictures go first, while most of the budget is free for decoding
		if pic := in.pictures[p.Name]; pic != nil {
			tensors[p.Name], err = readPicture(pic, alloc, p.Type, budget)
			if err != nil {
				return nil, err
			}
			budget -= pic.tensorBytes(p.Type)
		}
	}
	for _, p := range in.ports {
		if texts, given := in.texts[p.Name]; given {
			tensors[p.Name], err = alloc.FromStrings(texts, in.Specs[p.Name].Shape)
			if err != nil {
				return nil, fmt.Errorf("input %q: %w", p.Name, err)
			}
		}
		if m := in.maps[p.Name]; m != nil {
			tensors[p.Name], err = alloc.FromDense(m)
			if err != nil {
				return nil, fmt.Errorf("input %q: %w", p.Name, err)
			}
		}
		a, small := in.arrays[p.Name], in.Specs[p.Name].Data
		if a == nil {
			continue
		}
		if p.Type == tensor.Map {
			return nil, fmt.Errorf("input %q is a map, which a NumPy file cannot hold: give it as -i NAME=FILE.json", p.Name)
		}
		if p.Type == tensor.Sequence || p.Type == tensor.MapSequence {
			return nil, fmt.Errorf("input %q is a sequence, which a NumPy file cannot hold: run the model from Go", p.Name)
		}
		if small != nil {
			a = npy.Stream(p.Name, p.Type, a.Shape, bytes.NewReader(small))
		}
		tensors[p.Name], err = alloc.FromArray(a, p.Type)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", p.Name, err)
		}
	}
	return tensors, nil
}
