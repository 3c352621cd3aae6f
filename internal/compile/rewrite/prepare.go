// Package rewrite turns graphs into faster graphs of the same meaning.
//
// Prepare runs once, when a model is loaded, and is the only step that makes new
// weights, so all of a model's plans share them. Specialise and Fuse run for each
// set of input shapes.
package rewrite

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// Prepare checks a graph from a file and does what needs no input shapes.
func Prepare(d target.Target, g *graph.Graph) error {
	if err := Check(g); err != nil {
		return err
	}
	return Fold(d, g)
}

// Check is the first half of Prepare. It gives each node its newest form.
func Check(g *graph.Graph) error {
	if err := checkOperators(g); err != nil {
		return err
	}
	return g.Walk(func(g *graph.Graph) error {
		nodes := g.Nodes
		g.Nodes = make([]*graph.Node, 0, len(nodes))
		for _, n := range nodes {
			if err := op.Upgrade(g, n); err != nil {
				return err
			}
		}
		return nil
	})
}

// Fold is the second half of Prepare. It never folds an input, such as a weight that is trained.
func Fold(d target.Target, g *graph.Graph) error {
	foldConstants(d, g)
	return g.Walk(func(g *graph.Graph) error {
		g.Sweep()
		dropUnreadOutputs(g)
		err := foldIntoFilters(g)
		g.Sweep()
		return err
	})
}

func checkOperators(g *graph.Graph) error {
	unknown := map[string]bool{}
	return g.Walk(func(sub *graph.Graph) error {
		for _, n := range sub.Nodes {
			if def := op.Lookup(n.Op); def == nil || def.Internal {
				unknown[fmt.Sprintf("%q", n.Op)] = true
			}
		}
		if sub != g || len(unknown) == 0 {
			return nil
		}
		return fmt.Errorf("it uses operators that ebb does not have: %s", strings.Join(slices.Sorted(maps.Keys(unknown)), ", "))
	})
}

// dropUnreadOutputs spares kernels the optional results that nothing reads.
func dropUnreadOutputs(g *graph.Graph) {
	for _, n := range g.Nodes {
		for !op.Lookup(n.Op).Variadic() && n.Outputs[len(n.Outputs)-1].Readers == 0 {
			n.Outputs = n.Outputs[:len(n.Outputs)-1]
		}
	}
}
