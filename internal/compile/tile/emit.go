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
	copies []*graph.Value // by value ID, the copies of the values that exist whole
}

// A part is a tile of a value, or all of it.
type part struct {
	value *graph.Value
	tile  op.Tile
}

// emit returns a copy of the graph in which the chains are tiled. It returns nil if some tile cannot be
// computed, such as one that lies wholly in padding.
func (t *Tiler) emit(chains []Chain) *graph.Graph {
	e := &emitter{t, &graph.Graph{}, make([]*graph.Value, len(t.producer))}
	for _, v := range t.graph.Inputs {
		e.copies[v.ID] = withShape(v, v.Shape)
		e.out.Inputs = append(e.out.Inputs, e.copies[v.ID])
	}
	for i := 0; i < len(t.graph.Nodes); i++ {
		if len(chains) > 0 && chains[0].last-chains[0].Nodes+1 == i {
			for k := range chains[0].Tiles {
				if !e.emitTile(chains[0], k) {
					return nil
				}
			}
			i, chains = chains[0].last, chains[1:]
			continue
		}
		n := t.graph.Nodes[i]
		var outputs []*graph.Value
		for _, v := range n.Outputs {
			e.copies[v.ID] = withShape(v, v.Shape)
			outputs = append(outputs, e.copies[v.ID])
		}
		e.add(n, n.Op, n.Attrs, e.whole(n.Inputs), outputs...)
	}
	e.out.Outputs = e.whole(t.graph.Outputs)
	return e.out
}

func withShape(v *graph.Value, shape tensor.Shape) *graph.Value {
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

// emitTile adds a chain's nodes for tile k, and reports whether all of them could be tiled.
func (e *emitter) emitTile(c Chain, k int) bool {
	var pieces []piece
	for p := range e.pieces(c.last, c.Axis, k, c.Tiles) {
		pieces = append(pieces, p)
		if len(pieces) == c.Nodes {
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
		made[out] = part{e.add(n, n.Op, p.Attrs.With(Tiled, 1), inputs, withShape(out, p.Out.Of(out.Shape))), p.Out}
		if !p.contributed.Whole() {
			attrs := graph.Of("axis", p.contributed.Axis, "from", p.contributed.From)
			if e.lastReader[out.ID] == len(e.graph.Nodes) {
				attrs = attrs.With("output", 1)
			}
			e.copies[out.ID] = e.add(n, Put, attrs, []*graph.Value{e.narrow(n, made[out], p.contributed), e.copies[out.ID]}, withShape(out, out.Shape))
		}
	}
	return len(pieces) == c.Nodes
}

// narrow returns a value for the tile to, which must lie within from. It slices a weight in the file, so
// that only the slice is loaded.
func (e *emitter) narrow(n *graph.Node, from part, to op.Tile) *graph.Value {
	v := from.value
	if to.Whole() || to.To-to.From == v.Shape[to.Axis] {
		return v
	}
	if v.Weight != nil && v.Const == nil {
		w := v.Weight.Slice(to.Axis, to.From, to.To)
		return &graph.Value{Name: v.Name, Type: v.Type, Shape: w.Shape, Weight: w}
	}
	inputs := []*graph.Value{v, op.Ints(to.From - from.tile.From), op.Ints(to.To - from.tile.From), op.Ints(to.Axis)}
	return e.add(n, "Slice", nil, inputs, withShape(v, to.Of(v.Shape)))
}
