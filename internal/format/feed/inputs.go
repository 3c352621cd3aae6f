// Package feed carries tensors between NumPy files or pictures and a model.
package feed

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An input this small is read when it is opened, since it may decide a shape.
const smallBytes = 1 << 10

// Inputs are the arrays for a model's inputs. Only their headers have been read.
type Inputs struct {
	// Specs describes them, for a plan.
	Specs map[string]ebb.Spec

	ports    []ebb.Port
	arrays   map[string]*npy.Array
	shots    map[string]*shot
	files    []io.Closer
	pictures Pictures
}

// Open matches files to a model's inputs. Each source is FILE or NAME=FILE.
func Open(model *ebb.Model, sources []string, pictures Pictures) (*Inputs, error) {
	in := &Inputs{Specs: map[string]ebb.Spec{}, ports: model.Inputs(), arrays: map[string]*npy.Array{}, shots: map[string]*shot{}, pictures: pictures}
	for _, source := range sources {
		if err := in.open(source); err != nil {
			return nil, errors.Join(err, in.Close())
		}
	}
	if len(in.shots) == 0 && !reflect.ValueOf(pictures).IsZero() {
		return nil, errors.Join(errors.New("resizing, a mean and a deviation are for pictures, and no input is one"), in.Close())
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

func (in *Inputs) port(name string) (ebb.Port, bool) {
	if i := slices.IndexFunc(in.ports, func(p ebb.Port) bool { return p.Name == name }); i >= 0 {
		return in.ports[i], true
	}
	return ebb.Port{}, false
}

// split tells NAME=FILE from a file, though either may have = in its own name.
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
	if is, err := in.openPicture(name, file); is {
		return err
	}
	f, err := npy.Open(file)
	if err != nil {
		return err
	}
	in.files = append(in.files, f)
	first := f.Arrays[0]
	switch lone := len(f.Arrays) == 1; {
	case name != "" && lone:
		return in.add(name, first)
	case name != "":
		if i := slices.IndexFunc(f.Arrays, func(a *npy.Array) bool { return a.Name == name }); i >= 0 {
			return in.add(name, f.Arrays[i])
		}
		return fmt.Errorf("%s has several arrays, and none is called %q", file, name)
	case lone && len(in.ports) == 1 && (first.Name == "" || first.Name == "arr_0"):
		return in.add(in.ports[0].Name, first)
	case first.Name == "":
		return in.unnamed(file)
	}
	for _, a := range f.Arrays {
		if err := in.add(a.Name, a); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inputs) unnamed(file string) error {
	names := make([]string, len(in.ports))
	for i, p := range in.ports {
		names[i] = p.Name
	}
	return fmt.Errorf("say which input %s is for, as in -i NAME=FILE: the model takes %q", file, names)
}

func (in *Inputs) add(name string, a *npy.Array) error {
	spec := ebb.Spec{Shape: a.Shape}
	if p, ok := in.port(name); ok && tensor.Convertible(p.Type) && tensor.Bytes(p.Type, a.Shape.Len()) <= smallBytes {
		spec.Data = tensor.Aligned(tensor.Bytes(p.Type, a.Shape.Len()))
		if err := a.Read(spec.Data, p.Type); err != nil {
			return err
		}
	}
	in.arrays[name] = a
	return in.describe(name, spec)
}

func (in *Inputs) describe(name string, spec ebb.Spec) error {
	if _, given := in.Specs[name]; given {
		return fmt.Errorf("input %q is given twice", name)
	}
	in.Specs[name] = spec
	return nil
}

// Read reads the files straight into tensors of the types that the model wants, in a runtime with some budget.
func (in *Inputs) Read(s *ebb.Scope, budget int64) (_ ebb.Inputs, err error) {
	tensors := ebb.Inputs{}
	for _, p := range in.ports {
		if shot := in.shots[p.Name]; shot != nil {
			if tensors[p.Name], err = shot.read(s, p.Type, budget); err != nil {
				return nil, err
			}
		}
		a, small := in.arrays[p.Name], in.Specs[p.Name].Data
		if a == nil {
			continue
		}
		if p.Type == ebb.Sequence {
			return nil, fmt.Errorf("input %q is a sequence, which a NumPy file cannot hold: run the model from Go", p.Name)
		}
		if small != nil {
			a = npy.Stream(p.Name, p.Type, a.Shape, bytes.NewReader(small))
		}
		if tensors[p.Name], err = Tensor(s, a, p.Type); err != nil {
			return nil, fmt.Errorf("input %q: %w", p.Name, err)
		}
	}
	return tensors, nil
}

// Tensor reads an array straight into a tensor of some type.
func Tensor(s *ebb.Scope, a *npy.Array, t ebb.DType) (made *ebb.Tensor, err error) {
	if t != ebb.String {
		made = s.Make(t, a.Shape, func(data []byte) error { return a.Read(data, t) })
		return made, Cause(made)
	}
	texts, err := a.Strings()
	if err != nil {
		return nil, err
	}
	made = ebb.FromStrings(s, texts, a.Shape...)
	return made, Cause(made)
}

// Cause returns a tensor's error without the call that made it, which is not the user's.
func Cause(t *ebb.Tensor) error {
	err := t.Err()
	return cmp.Or(errors.Unwrap(err), err)
}
