package plan

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/sys/pages"
)

// maxPrefetchSteps is how many steps early the memory of a streamed weight may be reserved.
const maxPrefetchSteps = 8

type kind uint8

const (
	arena    kind = iota
	block         // a separate block, since it outlives the run
	result        // a block that a call makes
	borrowed      // an input
	donated       // an input that the run owns
	constant      // a weight or a small constant
)

// A storage is memory that values share, as views of it or by overwriting each other.
type storage struct {
	kind        kind
	kept        bool // it holds an output
	weight      bool // it holds a streamed weight
	gradient    bool // an update reads it as a parameter's gradient
	id, bytes   int
	first, last int // the first and last steps that use it
	readers     int // reads still to come, through any of its values
	name        string

	slot, offset int
}

// A location is where a value is stored.
type location struct {
	storage *storage
	offset  int // in bytes
	layout  tensor.Layout
}

func (at location) ref(t tensor.DType) Ref {
	if size := tensor.Bytes(t, at.layout.Span()); size > 0 {
		return Ref{at.storage.id, at.offset, size}
	}
	return Ref{Slot: at.storage.id}
}

func (p *planner) newStorage(k kind, bytes int) *storage {
	if len(p.spareStorages) == 0 {
		p.spareStorages = make([]storage, min(len(p.storages)+2, 64))
	}
	s := &p.spareStorages[0]
	p.spareStorages = p.spareStorages[1:]
	*s = storage{kind: k, id: len(p.storages), bytes: bytes, readers: p.extraReaders, first: math.MaxInt, last: len(p.plan.Steps) - 1}
	p.storages = append(p.storages, s)
	return s
}

// newInArena returns a location in a new storage in the arena.
func (p *planner) newInArena(t tensor.DType, l tensor.Layout) location {
	return location{storage: p.newStorage(arena, tensor.Bytes(t, l.Span())), layout: l}
}

// define records where a value is stored, and adds its readers to those of the storage.
func (p *planner) define(v *graph.Value, at location) {
	p.locations[v.ID] = at
	at.storage.readers += v.Readers
	if at.storage.name == "" {
		at.storage.name = v.Name
	}
}

// nameGradient marks the storage of an update's gradient, for reports.
func (p *planner) nameGradient(update *graph.Node) {
	if gradient := update.Inputs[op.UpdateGradient]; !gradient.Constant() && update.Origin != nil {
		s := p.locations[gradient.ID].storage
		s.gradient, s.name = true, update.Origin.Name
	}
}

// markUsed extends the lifetime of a location's storage to the latest step.
func (p *planner) markUsed(at location, t tensor.DType) Ref {
	s, now := at.storage, len(p.plan.Steps)-1
	s.first, s.last = min(s.first, now), now
	return at.ref(t)
}

// locate returns the location of an input of n. For a streamed weight, it adds the step that loads it.
func (p *planner) locate(n *graph.Node, v *graph.Value) location {
	if v.Constant() {
		return location{storage: p.constant(n, v, nil), layout: tensor.RowMajor(v.Shape)}
	}
	return p.locations[v.ID]
}

func (p *planner) constant(n *graph.Node, v *graph.Value, packing weight.Packing) *storage {
	switch key := (WeightKey{v.Weight, packing}); {
	case v.Const == nil && p.stream && !p.resident[key]:
		return p.load(n, key)
	case v.Const == nil:
		return p.weight(key)
	}
	data := v.Const.Data
	if packing != nil {
		data = target.Pack(v.Const, packing)
	}
	s := p.newStorage(constant, len(data))
	p.plan.Constants = append(p.plan.Constants, Constant{s.id, data})
	return s
}

// load adds a step that reads a weight into the arena, for one node.
func (p *planner) load(n *graph.Node, key WeightKey) *storage {
	to := p.newStorage(arena, key.Bytes())
	to.name, to.weight = key.Weight.Name, true
	run, scratch := p.device.Load(key.Weight, key.Packing)
	s := p.addStep("Load", n)
	s.Run, s.Out, s.operands = run, []Ref{{Slot: to.id, Size: to.bytes}}, [3]tensor.Shape{key.Weight.Shape, nil, key.Weight.Shape}
	p.markUsed(location{storage: to}, tensor.Invalid)
	if p.device.Traits().OverlapsLoads { // reserve its memory early, so that it can load while the previous layer runs
		to.first = max(p.lastStreamedUse, to.first-maxPrefetchSteps)
	}
	p.loads[key]++
	p.plan.kernelBytes += loadHeapBytes
	plan := p.plan
	plan.Scratch, plan.Tradeoffs.Streamed, plan.ReadsFile = max(plan.Scratch, int64(scratch)), sum(plan.Tradeoffs.Streamed, int64(key.Weight.Bytes())), true
	return to
}

func (p *planner) weight(key WeightKey) *storage {
	s := p.weights[key]
	if s == nil {
		s = p.newStorage(constant, key.Bytes())
		p.weights[key] = s
		p.plan.Weights = append(p.plan.Weights, Weight{key, s.id})
		p.plan.WeightBytes = sum(p.plan.WeightBytes, pages.Round(int64(s.bytes)))
	}
	return s
}

// copy adds a step that copies a value into the arena, in a dense layout.
func (p *planner) copy(n *graph.Node, t tensor.DType, from location, l tensor.Layout) location {
	to := p.newInArena(t, l)
	to.storage.name = from.storage.name
	if l.Shape.Len() > 0 {
		p.copyTo(n, t, from, to)
	}
	return to
}

func (p *planner) copyTo(n *graph.Node, t tensor.DType, from, to location) {
	s := p.addStep("Copy", n)
	p.plan.kernelBytes += copyHeapBytes
	s.Run, s.In, s.Out = p.device.Copy(t, from.layout, to.layout), []Ref{p.markUsed(from, t)}, []Ref{p.markUsed(to, t)}
}

// planPut copies a tile into its place in the whole value. The first tile allocates that value.
func (p *planner) planPut(n *graph.Node) {
	piece, out := p.locations[n.Inputs[0].ID], n.Outputs[0]
	var whole location
	switch earlier := n.Input(1); {
	case earlier != nil:
		whole = p.locations[earlier.ID]
	case n.Attrs.Flag("output"):
		whole = p.newInArena(out.Type, tensor.RowMajor(out.Shape))
	default:
		whole = p.newInArena(out.Type, tensor.Ordered(out.Shape, piece.layout.Order()))
	}
	offset := n.Attrs.Int("from", 0) * whole.layout.Strides[n.Attrs.Int("axis", 0)] * out.Type.Size()
	p.copyTo(n, out.Type, piece, location{whole.storage, offset, tensor.Layout{Shape: piece.layout.Shape, Strides: whole.layout.Strides}})
	p.define(out, whole)
}

// sum adds sizes, and stops far above any budget rather than overflow.
func sum(a, b int64) int64 { return min(a+b, 1<<61) }
