package plan

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/sys/pages"
)

const mostStepsAhead = 8

type kind uint8

const (
	arena    kind = iota
	block         // of its own, since it outlives the run
	result        // a block that a call makes
	borrowed      // an input
	donated       // an input that the run owns
	constant      // a weight or a small constant
)

// A storage is memory that values share, as views of it or by overwriting each other.
type storage struct {
	kind        kind
	id, bytes   int
	first, last int // the steps that touch it
	readers     int // reads still to come, through any of its values
	kept        bool
	name        string
	weight      bool // that is streamed

	slot, offset int
}

// A site is where a value lies.
type site struct {
	storage *storage
	offset  int // in bytes
	layout  tensor.Layout
}

func (at site) ref(t tensor.DType) Ref {
	if size := tensor.Bytes(t, at.layout.Span()); size > 0 {
		return Ref{at.storage.id, at.offset, size}
	}
	return Ref{Slot: at.storage.id}
}

func (p *planner) newStorage(k kind, bytes int) *storage {
	s := &storage{kind: k, id: len(p.storages), bytes: bytes, first: math.MaxInt, last: len(p.plan.Steps) - 1}
	p.storages = append(p.storages, s)
	return s
}

// fresh returns a place in the arena.
func (p *planner) fresh(t tensor.DType, l tensor.Layout) site {
	return site{storage: p.newStorage(arena, tensor.Bytes(t, l.Span())), layout: l}
}

func (p *planner) define(v *graph.Value, at site) {
	p.places[v.ID] = at
	if at.storage.readers += v.Readers; at.storage.name == "" {
		at.storage.name = v.Name
	}
}

// touch notes that the latest step uses a place.
func (p *planner) touch(at site, t tensor.DType) Ref {
	s, now := at.storage, len(p.plan.Steps)-1
	s.first, s.last = min(s.first, now), now
	return at.ref(t)
}

// site returns where a value that a node reads lies.
func (p *planner) site(n *graph.Node, v *graph.Value) site {
	if v.Constant() {
		return site{storage: p.constant(n, v, nil), layout: tensor.RowMajor(v.Shape)}
	}
	return p.places[v.ID]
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
	s := p.step("Load", n)
	s.Run, s.Out, s.operands = run, []Ref{{Slot: to.id, Size: to.bytes}}, [3]tensor.Shape{key.Weight.Shape, nil, key.Weight.Shape}
	p.touch(site{storage: to}, tensor.Invalid)
	if p.device.Traits().OverlapsLoads { // its place must be free early, or its copy could not run beside the layer before
		to.first = max(p.lastFed, to.first-mostStepsAhead)
	}
	p.loads[key]++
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
func (p *planner) copy(n *graph.Node, t tensor.DType, from site, l tensor.Layout) site {
	to := p.fresh(t, l)
	if to.storage.name = from.storage.name; l.Shape.Len() > 0 {
		p.move(n, t, from, to)
	}
	return to
}

func (p *planner) move(n *graph.Node, t tensor.DType, from, to site) {
	s := p.step("Copy", n)
	s.Run, s.In, s.Out = p.device.Copy(t, from.layout, to.layout), []Ref{p.touch(from, t)}, []Ref{p.touch(to, t)}
}

// put copies a band into its place in a whole value, which the first band makes.
func (p *planner) put(n *graph.Node) {
	band, out := p.places[n.Inputs[0].ID], n.Outputs[0]
	var whole site
	switch earlier := n.Input(1); {
	case earlier != nil:
		whole = p.places[earlier.ID]
	case n.Attrs.Flag("output"):
		whole = p.fresh(out.Type, tensor.RowMajor(out.Shape))
	default:
		whole = p.fresh(out.Type, tensor.Ordered(out.Shape, band.layout.Order()))
	}
	offset := n.Attrs.Int("from", 0) * whole.layout.Strides[n.Attrs.Int("axis", 0)] * out.Type.Size()
	p.move(n, out.Type, band, site{whole.storage, offset, tensor.Layout{Shape: band.layout.Shape, Strides: whole.layout.Strides}})
	p.define(out, whole)
}

// sum adds sizes, and stops far above any budget rather than overflow.
func sum(a, b int64) int64 { return min(a+b, 1<<61) }
