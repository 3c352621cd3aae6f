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

// Prepare checks a graph from a file and applies, in place, the rewrites that need no input shapes.
func Prepare(d target.Target, g *graph.Graph) error {
	if err := Check(g); err != nil {
		return err
	}
	return Fold(d, g)
}

// Check is the first half of Prepare. It refuses unknown or malformed nodes, and converts the rest to the newest opset.
func Check(g *graph.Graph) error { return runLoadPasses(nil, g, checkPasses) }

// Fold is the second half of Prepare. It folds constants but never inputs, so a caller
// that trains a weight turns it into an input between Check and Fold.
func Fold(d target.Target, g *graph.Graph) error { return runLoadPasses(d, g, foldPasses) }

func runLoadPasses(d target.Target, g *graph.Graph, passes []loadPass) error {
	for _, p := range passes {
		if err := p.apply(d, g); err != nil {
			return err
		}
		if err := verifyAfter(p.name, g); err != nil {
			return err
		}
	}
	return nil
}

// checkOperators names all the unknown operators in one error, so that a user learns of them at once.
func checkOperators(_ target.Target, g *graph.Graph) error {
	unknown := map[string]bool{}
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range sub.Nodes {
			if def := op.Lookup(n.Op); def == nil || def.Internal && n.Origin != nil && op.CustomOf(n) == nil {
				unknown[fmt.Sprintf("%q", n.Op)] = true
			}
		}
		return nil
	})
	if len(unknown) == 0 {
		return nil
	}
	return fmt.Errorf("it uses operators that ebb does not have: %s (a Go program can add them with ebb.WithOperator)",
		strings.Join(slices.Sorted(maps.Keys(unknown)), ", "))
}

// upgradeOperators gives each node the form of the newest opset, so that later passes need to know only that form.
func upgradeOperators(_ target.Target, g *graph.Graph) error {
	return g.Walk(func(g *graph.Graph) error {
		nodes := g.Nodes
		g.Nodes = make([]*graph.Node, 0, len(nodes))
		for _, n := range nodes {
			if n.Origin == nil { // ebb built it, and no file
				g.Nodes = append(g.Nodes, n)
			} else if err := op.Upgrade(g, n); err != nil {
				return err
			}
		}
		return nil
	})
}

// dropUnreadOutputs removes the trailing optional outputs that nothing reads, so that kernels need not compute them.
func dropUnreadOutputs(_ target.Target, g *graph.Graph) error {
	return g.Walk(func(g *graph.Graph) error {
		for _, n := range g.Nodes {
			for !op.Lookup(n.Op).Variadic() && n.Outputs[len(n.Outputs)-1].Readers == 0 {
				n.Outputs = n.Outputs[:len(n.Outputs)-1]
			}
		}
		return nil
	})
}
