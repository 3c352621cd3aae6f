package graph

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// String prints the graph, a node a line, for tests and debugging.
func (g *Graph) String() string {
	p := printer{ids: map[*Value]int{}}
	p.graph(g, "")
	return p.text.String()
}

type printer struct {
	text strings.Builder
	ids  map[*Value]int
}

func (p *printer) graph(g *Graph, indent string) {
	fmt.Fprintf(&p.text, "%sinputs %s\n", indent, p.list(g.Inputs))
	for _, n := range g.Nodes {
		fmt.Fprintf(&p.text, "%s%s = %s(%s)", indent, p.list(n.Outputs), n.Op, p.list(n.Inputs))
		var subgraphs []*Graph
		for _, a := range n.Attrs {
			switch v := a.Value.(type) {
			case *Graph:
				subgraphs = append(subgraphs, v)
			case *Value:
				fmt.Fprintf(&p.text, " %s=%s", a.Name, p.value(v))
			default:
				fmt.Fprintf(&p.text, " %s=%v", a.Name, v)
			}
		}
		p.text.WriteByte('\n')
		for _, sub := range subgraphs {
			p.graph(sub, indent+"  ")
		}
	}
	fmt.Fprintf(&p.text, "%sreturn %s\n", indent, p.list(g.Outputs))
}

func (p *printer) list(values []*Value) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = p.value(v)
	}
	return strings.Join(parts, ", ")
}

func (p *printer) value(v *Value) string {
	switch {
	case v == nil:
		return "_"
	case v.Const != nil && v.Shape.Len() <= 4 && tensor.Convertible(v.Type):
		return fmt.Sprintf("%.6g", tensor.Values[float64](v.Const))
	case v.Constant():
		return "weight" + v.Shape.String()
	}
	if _, seen := p.ids[v]; !seen {
		p.ids[v] = len(p.ids)
	}
	return fmt.Sprintf("%%%d", p.ids[v])
}
