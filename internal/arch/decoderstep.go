package arch

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// PageGroup describes the layers that have one window. They share pages, so a page that the window has passed can be
// freed whole.
type PageGroup struct {
	// Window is how many positions a query sees, its own included, or 0 for all.
	Window int
	// Bytes is the size of a page, which holds [op.PageTokens] positions of all the group's layers.
	Bytes int
}

// PageGroups returns the groups of layers, in the order that a sequence's tables have in an [op.KVCache].
func (d *Decoder) PageGroups() (groups []PageGroup) {
	for _, p := range d.pagedGroups(nil) {
		groups = append(groups, PageGroup{p.Window, p.PageBytes()})
	}
	return groups
}

func (d *Decoder) pagedGroups(cache *op.KVCache) (groups []op.Paged) {
	c := d.Config
	for _, l := range d.layers {
		if groupOf(groups, l.window) < 0 {
			groups = append(groups, op.Paged{
				Cache: cache, Group: len(groups), Heads: c.Heads, KeyHeads: c.KeyHeads, Size: c.HeadSize, Window: l.window, Epsilon: c.epsilon,
			})
		}
		groups[groupOf(groups, l.window)].Layers++
	}
	return groups
}

func groupOf(groups []op.Paged, window int) int {
	return slices.IndexFunc(groups, func(p op.Paged) bool { return p.Window == window })
}

// StepGraph returns the graph of one step of generation, which closes the decoder's files when it is closed. It has
// two halves that can run apart, so that the sizes of one do not multiply the plans of the other.
//
// The first half reads a token in each row, and adds its keys and values to the cache. Its inputs "tokens", "positions"
// and "sequences" are vectors of int32 with an element for each row, as for the operator PagedAttention. Its output
// "hidden" has the final hidden states of the rows that the input "wanted" lists.
//
// The second half turns the hidden states in the input "states" into the output "logits".
//
// A row's results do not depend on the other rows. Any inputs that adapt adds must be vectors of int32.
func (d *Decoder) StepGraph(cache *op.KVCache, adapt Adapter) (*graph.Model, error) {
	c, g := d.Config, new(graph.Graph)
	tokens, positions, sequences := g.Input("tokens"), g.Input("positions"), g.Input("sequences")
	b := &decoderBuilder{Decoder: d, graph: g, adapt: adapt, joins: true, wanted: g.Input("wanted")}
	states := g.Input("states")

	groups, angles := d.pagedGroups(cache), map[*ropeSettings]value{}
	layersSoFar := make([]int, len(groups))
	b.attend = func(layer int, q, k, v value) value {
		l := &d.layers[layer]
		if l.rope != nil && angles[l.rope] == nil {
			cos, sin := b.angles(l.rope, positions)
			angles[l.rope] = g.Add("Concat", graph.Of("axis", 1), cos, sin)
		}
		inputs := []value{q, k, v, positions, sequences, angles[l.rope]}
		if l.queryNorm != nil {
			inputs = append(inputs, l.queryNorm.gain, l.keyNorm.gain)
		}
		group := groupOf(groups, l.window)
		attrs := graph.Of("paged", groups[group], "layer", layersSoFar[group], "scale", l.scale)
		layersSoFar[group]++
		return g.Add("PagedAttention", attrs, inputs...)
	}
	g.Outputs = []value{b.hidden(tokens, positions), b.logits(states)}
	g.Sweep()

	rowsOf := func(name string, width int) graph.Port {
		return graph.Port{Name: name, Type: tensor.Float32, Shape: []int{-1, width}, Axes: []string{"", ""}}
	}
	m := &graph.Model{Graph: g, Files: d.Files, Outputs: []graph.Port{rowsOf("hidden", c.Hidden), rowsOf("logits", c.Vocabulary)}}
	for _, input := range g.Inputs {
		port := graph.Port{Name: input.Name, Type: tensor.Int32, Shape: []int{-1}, Axes: []string{""}}
		if input == states {
			port = rowsOf(input.Name, c.Hidden)
		}
		m.Inputs = append(m.Inputs, port)
	}
	return m, nil
}
