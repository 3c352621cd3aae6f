package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/mem"
)

// ErrMissingInput is wrapped by the error for a call that leaves out an input.
var ErrMissingInput = errors.New("missing")

// inOrder lists what is given for each of the model's inputs.
func inOrder[T any](m *Model, given map[string]T, absent func() T) ([]T, error) {
	ports := m.Source.Inputs
	list, found, problem := make([]T, 0, len(ports)), 0, error(nil)
	for _, p := range ports {
		if v, ok := given[p.Name]; ok {
			list, found = append(list, v), found+1
		} else if p.Optional {
			list = append(list, absent())
		} else if problem == nil {
			problem = fmt.Errorf("input %q is %w", p.Name, ErrMissingInput)
		}
	}
	if found < len(given) {
		var unknown []string
		for name := range given {
			if !slices.ContainsFunc(ports, func(p graph.Port) bool { return p.Name == name }) {
				unknown = append(unknown, name)
			}
		}
		problem = fmt.Errorf("there is no input %q", slices.Min(unknown))
	}
	if problem == nil {
		return list, nil
	}
	wanted := make([]string, len(ports))
	for i, p := range ports {
		wanted[i] = p.String()
	}
	return nil, fmt.Errorf("%s: %w; the model takes %s", m.Name, problem, cmp.Or(strings.Join(wanted, ", "), "none"))
}

// accepts fails unless a value of that type and shape may be given for a port.
func accepts(model string, p graph.Port, t tensor.DType, shape tensor.Shape) error {
	if t != tensor.None && (p.Type != t && p.Type != tensor.Invalid || !p.Accepts(shape)) {
		return fmt.Errorf("%s: input %q is %v%v, but the model wants %v", model, p.Name, t, shape, p)
	}
	return nil
}

// explainFailure starts an error with a named dimension on which the inputs disagree, if there is one.
// That is not checked before a run, since some models use one name for sizes that are unrelated.
func explainFailure(err error, ports []graph.Port, shapeOf func(input int) []int) error {
	if err == nil || run.Inherited(err) {
		return err
	}
	for _, unrelated := range []error{mem.ErrOutOfMemory, run.ErrClosed, run.ErrReleased, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, unrelated) {
			return err
		}
	}
	type use struct{ input, axis, size int }
	first := map[string]use{}
	for i, p := range ports {
		shape := shapeOf(i)
		if len(shape) != len(p.Axes) || p.Optional && slices.Equal(shape, []int{0}) {
			continue // it has any rank, or is absent
		}
		for axis, name := range p.Axes {
			earlier, seen := first[name]
			switch {
			case name == "" || name == "?" || name == "None": // what exporters write for no name
			case !seen:
				first[name] = use{i, axis, shape[axis]}
			case earlier.input != i && earlier.size != shape[axis]:
				return fmt.Errorf("the inputs disagree on the dimension %q, which is %d in %q (axis %d) but %d in %q (axis %d): %w",
					name, earlier.size, ports[earlier.input].Name, earlier.axis, shape[axis], p.Name, axis, err)
			}
		}
	}
	return err
}
