package ebb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
)

// Model is a loaded network. Its weights are read when a run first needs them, are shared
// by all runs, and give way under pressure while none is running. So its files stay open,
// and must not be written to.
type Model struct {
	lifetime
	rt      *Runtime
	source  *graph.Model
	program *plan.Program
	closing sync.Once
}

// Port is an input or an output, as a model declares it.
type Port struct {
	Name string
	Type DType
	// Shape has -1 where any size will do, and is nil if any rank will.
	Shape []int
	// Optional means that an input may be left out, or that an output may be missing.
	Optional bool
}

// Load opens an ONNX file. It reads the graph, and checks that ebb has all its operators.
func (rt *Runtime) Load(ctx context.Context, file string) (*Model, error) {
	return rt.load(ctx, file, onnx.Open)
}

// LoadFS is like Load, for a file system such as an [embed.FS].
func (rt *Runtime) LoadFS(ctx context.Context, fsys fs.FS, file string) (*Model, error) {
	return rt.load(ctx, file, func(file string) (*graph.Model, error) { return onnx.OpenFS(fsys, file) })
}

func (rt *Runtime) load(ctx context.Context, file string, open func(string) (*graph.Model, error)) (*Model, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	source, err := open(file)
	if err != nil {
		return nil, err
	}
	if err = rewrite.Prepare(rt.device, source.Graph); err == nil {
		m := &Model{lifetime: lifetime{name: file}, rt: rt, source: source, program: plan.NewProgram(source.Graph)}
		rt.mu.Lock()
		defer rt.mu.Unlock()
		if err = ErrClosed; !rt.closed {
			rt.models[m] = struct{}{}
			return m, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%s: %w", file, err), source.Close())
}

func portsOf(declared []graph.Port) []Port {
	ports := make([]Port, len(declared))
	for i, p := range declared {
		ports[i] = Port{p.Name, p.Type, slices.Clone(p.Shape), p.Optional}
	}
	return ports
}

// Inputs returns what the model takes.
func (m *Model) Inputs() []Port { return portsOf(m.source.Inputs) }

// Outputs returns what the model gives.
func (m *Model) Outputs() []Port { return portsOf(m.source.Outputs) }

// Close waits for the runs under way, frees the model's weights and plans, and closes its
// files. Outputs stay valid. Closing twice is harmless.
func (m *Model) Close() (err error) {
	m.closing.Do(func() {
		m.end()
		m.rt.executor.Forget(m.program)
		err = m.source.Close()
		m.rt.mu.Lock()
		defer m.rt.mu.Unlock()
		delete(m.rt.models, m)
	})
	return err
}

// inOrder lists what is given for each of the model's inputs.
func inOrder[T any](m *Model, given map[string]T, absent func() T) ([]T, error) {
	ports := m.source.Inputs
	list, found, problem := make([]T, 0, len(ports)), 0, ""
	for _, p := range ports {
		if v, ok := given[p.Name]; ok {
			list, found = append(list, v), found+1
		} else if p.Optional {
			list = append(list, absent())
		} else if problem == "" {
			problem = fmt.Sprintf("input %q is missing", p.Name)
		}
	}
	if found < len(given) {
		var unknown []string
		for name := range given {
			if !slices.ContainsFunc(ports, func(p graph.Port) bool { return p.Name == name }) {
				unknown = append(unknown, name)
			}
		}
		problem = fmt.Sprintf("there is no input %q", slices.Min(unknown))
	}
	if problem == "" {
		return list, nil
	}
	wanted := make([]string, len(ports))
	for i, p := range ports {
		wanted[i] = p.String()
	}
	return nil, fmt.Errorf("%s: %s; the model takes %s", m.name, problem, cmp.Or(strings.Join(wanted, ", "), "none"))
}
