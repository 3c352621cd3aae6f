package arch

import (
	"errors"

	"github.com/ebb/ebb/internal/format/peft"
	"github.com/ebb/ebb/internal/ir/graph"
)

// adaptableLayers returns the linear layers of the decoder's blocks, which are all but its head.
func (d *Decoder) adaptableLayers() (layers []peft.Layer) {
	all := d.Projections()
	for _, p := range all[:len(all)-1] {
		layers = append(layers, peft.Layer{Name: p.Name, In: p.In, Out: p.Out})
	}
	return layers
}

// OpenAdapters opens LoRA adapters for [Decoder.StepGraph], and adds their files to the decoder's. The graph gains the
// input "adapter", which has for each row the index of its adapter among the folders, or -1 for none.
func (d *Decoder) OpenAdapters(folders []string) (Adapter, error) {
	type matrices struct {
		a, b  value
		attrs graph.Attrs
	}
	byLayer := map[string][]matrices{}
	for i, folder := range folders {
		adapter, err := peft.Open(folder, d.adaptableLayers())
		if err != nil {
			return nil, err
		}
		d.Files = append(d.Files, adapter.Files...)
		for name, m := range adapter.Modules {
			a, errOfA := graph.FromWeight(m.A)
			b, errOfB := graph.FromWeight(m.B)
			if err := errors.Join(errOfA, errOfB); err != nil {
				return nil, err
			}
			byLayer[name] = append(byLayer[name], matrices{a, b, graph.Of("adapter", i, "scale", float32(m.Scale))})
		}
	}
	var choice value
	return func(g *graph.Graph, p Projection, x, y value) value {
		if choice == nil {
			choice = g.Input("adapter")
		}
		for _, m := range byLayer[p.Name] {
			chosen := choice
			if p.Wanted != nil {
				chosen = g.Add("Gather", nil, choice, p.Wanted)
			}
			y = g.Add("AddLowRank", m.attrs, y, x, m.a, m.b, chosen)
		}
		return y
	}, nil
}
