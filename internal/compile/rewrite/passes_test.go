package rewrite

import (
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// chain returns the specialised graph Tanh(Exp(x)).
func chain(t *testing.T) *graph.Graph {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Tanh", nil, g.Add("Exp", nil, g.Input("x")))}
	g.Sweep()
	g, err := Specialise(nil, g, []*graph.Value{{Type: tensor.Float32, Shape: tensor.Shape{4}}})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestABrokenFusionPassIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(f *fuser, n *graph.Node)
		want   string
	}{
		"a cycle": {
			func(_ *fuser, n *graph.Node) { n.Inputs[0] = n.Outputs[0] },
			"pass broken broke the graph: input 0 of Tanh is read before it is assigned",
		},
		"a replacement that nothing produces": {
			func(f *fuser, n *graph.Node) { f.alias(n, &graph.Value{}) },
			"pass broken broke the graph: the replacement of Tanh is read before it is assigned",
		},
		"a replacement of another shape": {
			func(f *fuser, n *graph.Node) { f.alias(n, op.Reshape(f, n.Inputs[0], 2, 2)) },
			"pass broken broke the graph: Tanh is float32[4], but its replacement is float32[2,2]",
		},
		"a node that is added twice": {
			func(f *fuser, n *graph.Node) { f.keep(n.Inputs[0].Producer) },
			"pass broken broke the graph: Exp is not the only source of its output 0",
		},
		"damage to an earlier node": {
			func(_ *fuser, n *graph.Node) { n.Inputs[0].Producer.Inputs[0] = &graph.Value{} },
			"pass first or broken or last broke the graph: input 0 of Exp is read before it is assigned",
		},
	} {
		t.Run(name, func(t *testing.T) {
			harmless := func(*fuser, *graph.Node) {}
			broken := func(f *fuser, n *graph.Node) {
				if n.Op == "Tanh" {
					c.damage(f, n)
				}
			}
			err := newFuser(nil).run(chain(t), []stage{{{"first", harmless}, {"broken", broken}, {"last", harmless}}})
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestABrokenLoadPassIsNamed(t *testing.T) {
	dropFirstNode := func(_ target.Target, g *graph.Graph) error {
		g.Nodes = g.Nodes[1:]
		return nil
	}
	err := runLoadPasses(nil, chain(t), []loadPass{checkPasses[0], {"dropFirstNode", dropFirstNode}})
	if err == nil || !strings.Contains(err.Error(), "pass dropFirstNode broke the graph") {
		t.Errorf("got %v", err)
	}
}
