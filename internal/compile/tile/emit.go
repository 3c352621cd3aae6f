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
	parts  [][2]part      // by value ID, what the current tile has computed of the values in its chain
}

// A part is a tile of a value, or all of it.
type part struct {
	value *graph.Value
	tile  op.Tile
}

// emit returns a copy of the graph in which the chains are tiled. It returns nil if some tile cannot be
// computed, such as one that lies wholly in padding.
func (t *Tiler) emit(chains []Chain) *graph.Graph {
	e := &emitter{t, &graph.Graph{}, make([]*graph.Value, len(t.lastReader)), make([][2]part, len(t.lastReader))}
	for _, v := range t.graph.Inputs {
		e.copies[v.ID] = withShape(v, v.Shape)
		e.out.Inputs = append(e.out.Inputs, e.copies[v.ID])
	}
	for i := 0; i < len(t.graph.Nodes); i++ {
		if len(chains) == 0 || chains[0].first() != i {
			e.emitWhole(t.graph.Nodes[i])
			continue
		}
		if !e.emitChain(chains[0]) {
			return nil
		}
		i, chains = chains[0].last, chains[1:]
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

// addNode appends a node that does some of the work of another, and returns its first output.
func addNode(g *graph.Graph, from *graph.Node, name string, attrs graph.Attrs, inputs []*graph.Value, outputs ...*graph.Value) *graph.Value {
	n := &graph.Node{Op: name, Attrs: attrs, Inputs: inputs, Origin: from.Origin, Role: from.Role}
	n.Produce(outputs...)
	g.Nodes = append(g.Nodes, n)
	return outputs[0]
}

func (e *emitter) emitWhole(n *graph.Node) {
	outputs := make([]*graph.Value, len(n.Outputs))
	for i, v := range n.Outputs {
		outputs[i] = withShape(v, v.Shape)
		e.copies[v.ID] = outputs[i]
	}
	addNode(e.out, n, n.Op, n.Attrs, e.whole(n.Inputs), outputs...)
}

// emitChain adds a chain's hoisted nodes and then its tiles, and reports whether all of those could be computed.
func (e *emitter) emitChain(c Chain) bool {
	nodes, w := e.graph.Nodes[c.first():c.last+1], &e.traversal
	hoisted, pieces := make([]bool, len(nodes)), make([][]piece, len(nodes))
	w.start(c, c.Tiles/2)
	for i := range slices.Backward(nodes) {
		hoisted[i] = w.visit(c.first()+i) == nil
		if hoisted[i] && !e.canHoist(c.first()+i) {
			return false
		}
	}
	for i, n := range nodes {
		if hoisted[i] {
			e.emitWhole(n)
		}
	}
	for k := range c.Tiles {
		w.start(c, k)
		for i := range slices.Backward(nodes) {
			pieces[i] = append(pieces[i][:0], w.visit(c.first()+i)...)
			if hoisted[i] != (len(pieces[i]) == 0) {
				return false
			}
			for j := range pieces[i] {
				pieces[i][j].In = slices.Clone(pieces[i][j].In)
			}
		}
		for i, n := range nodes {
			for j := range pieces[i] {
				e.emitPiece(n, &pieces[i][j], j)
			}
		}
		for _, n := range nodes {
			for _, v := range n.Outputs {
				e.parts[v.ID] = [2]part{}
			}
		}
	}
	return true
}

// emitPiece adds a node's piece, which is its first or its second in this tile.
func (e *emitter) emitPiece(n *graph.Node, p *piece, number int) {
	inputs, outputs := make([]*graph.Value, len(n.Inputs)), make([]*graph.Value, len(n.Outputs))
	for i, v := range n.Inputs {
		inputs[i] = e.operand(n, v, p.In[i])
	}
	if !p.Wrapped.Whole() {
		v, axis := n.Inputs[0], p.Wrapped.Axis
		joined := withShape(v, op.Tile{Axis: axis, To: length(p.In[0]) + length(p.Wrapped)}.Of(v.Shape))
		inputs[0] = addNode(e.out, n, "Concat", graph.Of("axis", axis), []*graph.Value{inputs[0], e.operand(n, v, p.Wrapped)}, joined)
	}
	for i, v := range n.Outputs {
		outputs[i] = withShape(v, p.Out.Of(v.Shape))
	}
	if attrs := p.Attrs.With(Tiled, 1); p.slices > 1 {
		unsliced := &graph.Node{Op: n.Op, Attrs: attrs, Inputs: inputs, Outputs: outputs, Origin: n.Origin, Role: n.Role}
		outputs[0] = e.emitSliced(unsliced, p.slices, p.sliceAxis)
	} else {
		addNode(e.out, n, n.Op, attrs, inputs, outputs...)
	}
	for i, v := range n.Outputs {
		e.parts[v.ID][number] = part{outputs[i], p.Out}
		if !p.contributed.Whole() && e.traversal.leaves(v) {
			attrs := graph.Of("axis", p.contributed.Axis, "from", p.contributed.From)
			if e.lastReader[v.ID] == len(e.graph.Nodes) {
				attrs = attrs.With("output", 1)
			}
			e.copies[v.ID] = addNode(e.out, n, Put, attrs, []*graph.Value{e.operand(n, v, p.contributed), e.copies[v.ID]}, withShape(v, v.Shape))
		}
	}
}

// operand returns a tile of a value of the original graph.
func (e *emitter) operand(n *graph.Node, v *graph.Value, t op.Tile) *graph.Value {
	if !isVariable(v) {
		return e.narrow(n, part{value: v}, t)
	}
	for _, p := range e.parts[v.ID] {
		if p.value != nil && contains(p.tile, t) {
			return e.narrow(n, p, t)
		}
	}
	return e.narrow(n, part{value: e.copies[v.ID]}, t)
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
	return addNode(e.out, n, "Slice", nil, inputs, withShape(v, to.Of(v.Shape)))
}
