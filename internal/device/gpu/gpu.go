// Package gpu runs operators on an NVIDIA GPU. Matrix products go to cuBLAS, and everything else to
// the CUDA kernels in the folder kernels. An operator that has no rule here falls back to the CPU.
package gpu

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/mem"
)

const (
	// Kernels index with 32 bits.
	maxElements = 1<<31 - 1
	// A layer works in pieces whose scratch is about this large.
	defaultPieceBytes = 16 << 20
)

// Config describes a device.
type Config struct {
	card.Config
	// PieceBytes, if set, lets tests split small layers into pieces.
	PieceBytes int
}

// GPU implements device.Device.
type GPU struct {
	*card.Card
	cpu         device.Device
	staging     *mem.Pool
	pieceFloats int
}

// Open opens a GPU. It runs the operators that it has no kernel for on cpu, and closes cpu when it is
// closed.
func Open(config Config, cpu device.Device) (device.Device, error) {
	staging, err := mem.New(mem.Config{Budget: host.FreeMemory()})
	if err != nil {
		return nil, err
	}
	c, err := card.Open(config.Config)
	if err != nil {
		return nil, err
	}
	return &GPU{c, cpu, staging, cmp.Or(config.PieceBytes, defaultPieceBytes) / 4}, nil
}

// Host implements target.Target.
func (d *GPU) Host() target.Target { return d.cpu }

// Traits implements target.Target. The order of summation follows the shape because cuBLAS chooses its
// algorithm by shape.
func (*GPU) Traits() target.Traits {
	return target.Traits{OverlapsLoads: true, SumOrderFollowsShape: true}
}

// Close implements device.Device.
func (d *GPU) Close() error {
	d.staging.Close()
	return errors.Join(d.Card.Close(), d.cpu.Close())
}

// A rule binds one operator, or reports that it cannot.
type rule func(b *binder) bool

var rules = map[string]rule{}

func register(r rule, ops ...string) {
	for _, name := range ops {
		rules[name] = r
	}
}

// float32Only limits a rule to nodes whose first input is float32.
func float32Only(r rule) rule {
	return func(b *binder) bool { return b.Node.Inputs[0].Type == tensor.Float32 && r(b) }
}

// Bind implements target.Target.
func (d *GPU) Bind(binding *target.Binding) error {
	binding.Place = nil
	attempt := *binding
	attempt.In, attempt.Out = slices.Clone(binding.In), slices.Clone(binding.Out)
	b := &binder{Binding: &attempt, gpu: d, inputs: len(attempt.In), outputs: len(attempt.Out)}
	if r := rules[binding.Node.Op]; r != nil && hasSupportedSizes(binding) && r(b) && !b.declined {
		attempt.Run = b.kernel()
		*binding = attempt
		return nil
	}
	binding.OnHost = true
	if err := d.cpu.Bind(binding); err != nil || binding.View {
		binding.OnHost = false
		return err
	}
	binding.Run, binding.Scratch = d.onHost(binding.Run, binding.Scratch, op.ChangesInputs(binding.Node)), 0
	return nil
}

// hasSupportedSizes reports whether a node meets what every rule assumes: its main operands are not
// empty, and all of them can be indexed with 32 bits.
func hasSupportedSizes(b *target.Binding) bool {
	n := b.Node
	for i, in := range b.In {
		empty := n.Inputs[i] != nil && in.Layout.Shape.Len() == 0 && n.Op != "Concat"
		if empty && (i == 0 || i == 1 && n.Op != "Nearest" && !strings.HasPrefix(n.Op, "Reduce")) || !indexable(in.Layout) {
			return false
		}
	}
	return !slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v.Shape.Len() == 0 || v.Shape.Len() > maxElements })
}

func indexable(l tensor.Layout) bool { return max(l.Shape.Len(), l.Span()) <= maxElements }

// Copy implements target.Target.
func (d *GPU) Copy(t tensor.DType, from, to tensor.Layout) target.Kernel {
	b := &binder{Binding: new(target.Binding), gpu: d, inputs: 1, outputs: 1}
	b.move(t, view{b.out(0), to}, view{b.in(0), from})
	if !b.declined && indexable(from) && indexable(to) {
		return b.kernel()
	}
	return d.onHost(d.cpu.Copy(t, from, to), 0, true)
}

// Load implements target.Target. It returns once the copies are queued, so they overlap with earlier kernels.
func (d *GPU) Load(w *weight.Weight, packing weight.Packing) (target.Kernel, int) {
	rows := weight.RowsOf(w, packing)
	return func(c *target.Call) error {
		return d.stage(rows.Staging(), func(staging []byte) error { return d.LoadRows(c.Out[0], &rows, staging, 0, rows.Count) })
	}, 0
}
