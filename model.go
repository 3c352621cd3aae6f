package ebb

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/program"
)

// Model is a loaded network. Its weights are read when a run first needs them, are shared
// by all runs, and are evicted under pressure while none is running. So its files stay open,
// and must not be written to.
type Model struct {
	core   *program.Model
	reload func(context.Context) (*Model, error)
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
	core, err := program.Load(ctx, rt.core, file, open)
	if err != nil {
		return nil, err
	}
	return &Model{core, func(ctx context.Context) (*Model, error) { return rt.load(ctx, file, open) }}, nil
}

// Verify fails if one of the model's files has been written to since it was loaded. So does any run
// that needs to read them. Renaming another file over one of them does no harm, and is not reported.
func (m *Model) Verify() error { return m.core.Verify() }

// Reload loads the model's file again, as a new model. It leaves m open, and refuses the result of [Model.Only].
func (m *Model) Reload(ctx context.Context) (*Model, error) {
	if m.reload == nil {
		return nil, fmt.Errorf("%s: only a whole model can be loaded again", m.core.Name)
	}
	return m.reload(ctx)
}

// ResidentBytes returns how much of the budget the model's weights take at the moment.
func (m *Model) ResidentBytes() int64 { return m.core.WeightBytes() }

func portsOf(declared []graph.Port) []Port {
	ports := make([]Port, len(declared))
	for i, p := range declared {
		ports[i] = Port{p.Name, p.Type, slices.Clone(p.Shape), p.Optional}
	}
	return ports
}

// Inputs returns what the model takes.
func (m *Model) Inputs() []Port { return portsOf(m.core.Source.Inputs) }

// Defaults returns the inputs that have a default value. [Model.Inputs] does not list them, but [Model.Run] and
// [Model.Plan] take them by name. Each set of them that is fed gets plans of its own, up to 64 sets.
func (m *Model) Defaults() []Port {
	var declared []graph.Port
	for _, d := range m.core.Source.Defaults {
		d.Optional = true
		declared = append(declared, d.Port)
	}
	return portsOf(declared)
}

// Outputs returns what the model gives.
func (m *Model) Outputs() []Port { return portsOf(m.core.Source.Outputs) }

// Only returns a model that computes just the named outputs, which it lists in the order given. What only
// the other outputs need is neither run nor loaded, so its plans are smaller. It takes the same inputs, and
// shares m's weights. It needs no closing, and is usable until m is closed.
func (m *Model) Only(outputs ...string) (*Model, error) {
	core, err := m.core.Only(outputs)
	if err != nil {
		return nil, err
	}
	return &Model{core: core}, nil
}

// AxisNames returns the model's name for each axis of an input or output, such as "batch", or "" for an axis
// that has none. It returns nil if the model has no such port, or does not declare its rank.
func (m *Model) AxisNames(port string) []string { return m.core.Source.AxisNames(port) }

// Metadata is what a model's file says about the model.
type Metadata struct {
	// Producer is the tool that wrote the file.
	Producer, ProducerVersion string
	Description               string
	Version                   int64
	// Properties are ONNX's metadata_props, where models keep the likes of their labels and sample rate.
	Properties map[string]string

	_ struct{} // so that fields can be added
}

// Metadata reads the model's metadata from its file. The result belongs to the caller, and is not charged to the budget.
func (m *Model) Metadata() (Metadata, error) {
	d, err := m.core.Metadata()
	return Metadata{Producer: d.Producer, ProducerVersion: d.ProducerVersion, Description: d.Description, Version: d.Version, Properties: d.Properties}, err
}

// Inputs are a run's tensors, by the model's names for them.
type Inputs map[string]*Tensor

// Outputs are a run's results, by the model's names for them.
type Outputs map[string]*Tensor

// Get returns an output. Where indexing would give nil, it returns an error that lists the outputs.
func (o Outputs) Get(name string) (*Tensor, error) {
	if o[name] == nil {
		return nil, fmt.Errorf("there is no output %q; the run gave %q", name, slices.Sorted(maps.Keys(o)))
	}
	return o[name], nil
}

// Run runs the model, and returns when its outputs are ready. They belong to the scope,
// whose context can cancel the run. Inputs are left unchanged, unless they were moved.
//
// A run reserves its whole peak before it starts, and waits its turn for that. If it fails before
// it starts, as with [ErrBusy], moved inputs stay usable.
func (m *Model) Run(s *Scope, inputs Inputs) (Outputs, error) {
	results, err := m.core.Run(s.core(), innerNamed(inputs))
	if err != nil {
		return nil, err
	}
	outputs := make(Outputs, len(results))
	for i, p := range m.core.Source.Outputs {
		if results[i] != nil {
			outputs[p.Name].Release() // a model may list an output twice
			outputs[p.Name] = outer(results[i])
		}
	}
	return outputs, nil
}

// Call is like Run, with tensors in the order of [Model.Inputs] and [Model.Outputs]. An optional one that is absent is nil.
func (m *Model) Call(s *Scope, inputs ...*Tensor) ([]*Tensor, error) {
	named := Inputs{}
	for i, t := range inputs {
		switch {
		case i >= len(m.core.Source.Inputs):
			named[fmt.Sprint("number ", i+1)] = t // for Run to refuse
		case t != nil:
			named[m.core.Source.Inputs[i].Name] = t
		}
	}
	outputs, err := m.Run(s, named)
	if err != nil {
		return nil, err
	}
	results := make([]*Tensor, len(m.core.Source.Outputs))
	for i, p := range m.core.Source.Outputs {
		results[i] = outputs[p.Name]
	}
	return results, nil
}

// Close waits for the runs under way, frees the model's weights and plans, and closes its
// files. Outputs stay valid. Closing twice is harmless, and so is closing the result of [Model.Only].
func (m *Model) Close() error { return m.core.Close() }
