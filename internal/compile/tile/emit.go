package tile

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An emitter writes the tiled copy of a graph.
type emitter struct {
	*Tiler
	out    *graph.Graph
	copies []*graph.Value // by value, of those that exist whole
}

// A part is a band of a value, or all of it.
type part struct {
	value *graph.Value
	band  op.Tile
}

// emit returns nil if some band of a chain turns out to be impossible, as one that lies wholly in padding is.
func (t *Tiler) emit(chains []Chain) *graph.Graph {
	e := &emitter{t, &graph.Graph{}, make([]*graph.Value, len(t.maker))}
	for _, v := range t.graph.Inputs {
		e.copies[v.ID] = like(v, v.Shape)
		e.out.Inputs = append(e.out.Inputs, e.copies[v.ID])
	}
	for i := 0; i < len(t.graph.Nodes); i++ {
		if len(chains) > 0 && chains[0].last-chains[0].Nodes+1 == i {
			for k := range chains[0].Bands {
				if !e.band(chains[0], k) {
					return nil
				}
			}
			i, chains = chains[0].last, chains[1:]
			continue
		}
		n := t.graph.Nodes[i]
		var outputs []*graph.Value
		for _, v := range n.Outputs {
			e.copies[v.ID] = like(v, v.Shape)
			outputs = append(outputs, e.copies[v.ID])
		}
		e.add(n, n.Op, n.Attrs, e.whole(n.Inputs), outputs...)
	}
	e.out.Outputs = e.whole(t.graph.Outputs)
	return e.out
}

func like(v *graph.Value, shape tensor.Shape) *graph.Value {
	return &graph.Value{Name: v.Name, Type: v.Type, Shape: shape}
}

func (e *emitter) whole(values []*graph.Value) []*graph.Value {
	values = slices.Clone(values)
	for i, v := range values {
		if isVariable(v) {
			values[i] = e.copies[v.ID]
		}
	}
	return values
}

func (e *emitter) add(from *graph.Node, name string, attrs graph.Attrs, inputs []*graph.Value, outputs ...*graph.Value) *graph.Value {
	n := &graph.Node{Op: name, Attrs: attrs, Inputs: inputs, Origin: from.Origin, Role: from.Role}
	n.Produce(outputs...)
	e.out.Nodes = append(e.out.Nodes, n)
	return outputs[0]
}

// band adds a chain's nodes for band k.
func (e *emitter) band(c Chain, k int) bool {
	var pieces []piece
	for p := range e.pieces(c.last, c.Axis, k, c.Bands) {
		if pieces = append(pieces, p); len(pieces) == c.Nodes {
			break
		}
	}
	made := map[*graph.Value]part{}
	for _, p := range slices.Backward(pieces) {
		n := e.graph.Nodes[p.index]
		inputs, out := e.whole(n.Inputs), n.Outputs[0]
		for j, v := range n.Inputs {
			from, inChain := made[v]
			if !inChain {
				from.value = inputs[j]
			}
			inputs[j] = e.narrow(n, from, p.In[j])
		}
		made[out] = part{e.add(n, n.Op, p.Attrs.With(Tiled, 1), inputs, like(out, p.Out.Of(out.Shape))), p.Out}
		if !p.own.Whole() {
			attrs := graph.Of("axis", p.own.Axis, "from", p.own.From)
			if e.reader[out.ID] == len(e.graph.Nodes) {
				attrs = attrs.With("output", 1)
			}
			e.copies[out.ID] = e.add(n, Put, attrs, []*graph.Value{e.narrow(n, made[out], p.own), e.copies[out.ID]}, like(out, out.Shape))
		}
	}
	return len(pieces) == c.Nodes
}

// narrow returns a band that lies within a part, for a node to read.
func (e *emitter) narrow(n *graph.Node, from part, to op.Tile) *graph.Value {
	v := from.value
	if to.Whole() || to.To-to.From == v.Shape[to.Axis] {
		return v
	}
	if v.Weight != nil && v.Const == nil {
		w := v.Weight.Slice(to.Axis, to.From, to.To)
		return &graph.Value{Name: v.Name, Type: v.Type, Shape: w.Shape, Weight: w}
	}
	inputs := []*graph.Value{v, op.Ints(to.From - from.band.From), op.Ints(to.To - from.band.From), op.Ints(to.Axis)}
	return e.add(n, "Slice", nil, inputs, like(v, to.Of(v.Shape)))
}
