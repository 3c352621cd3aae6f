package autodiff

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Step describes a whole step of training.
type Step struct {
	// Parameters are the inputs to update.
	Parameters []int
	// Given means that the graph's outputs are the parameters' gradients. Otherwise its first output is a
	// loss.
	Given    bool
	Method   op.Method
	ClipNorm bool
}

// Training is a step's graph, before it is decided which values are kept for the backward pass.
type Training struct{ *checkpointer }

// Train adds gradients and updates to a graph that is not yet lowered. It adds inputs too: the optimizer's
// hyperparameters, and then its state for each parameter.
func Train(d target.Target, g *graph.Graph, step *Step) (*Training, error) {
	b, found := rewrite.NewBuilder(d, g), g.Outputs
	if step.Given {
		g.Outputs = nil
	} else {
		var err error
		found, err = lossGradients(b, g, step.Parameters)
		if err != nil {
			return nil, err
		}
	}
	input := func(shape tensor.Shape) value {
		v := g.Input("")
		v.Type, v.Shape = tensor.Float32, shape
		return v
	}
	numbers, scale := input(tensor.Shape{op.Numbers}), value(nil)
	err := b.Build(graph.Backward, &graph.Node{}, func() {
		if step.ClipNorm {
			scale = clipping(b, found, op.Slice(b, numbers, 0, op.ClipNorm, op.ClipNorm+1))
		}
	})
	for i, at := range step.Parameters {
		inputs := []value{op.UpdateParameter: g.Inputs[at], op.UpdateGradient: found[i], op.UpdateNumbers: numbers, op.UpdateScale: scale, op.UpdateRows: nil}
		for range step.Method.States() {
			inputs = append(inputs, input(g.Inputs[at].Shape))
		}
		if sparse := found[i].Producer; sparse != nil && sparse.Op == "ScatterRows" {
			inputs[op.UpdateGradient], inputs[op.UpdateRows] = sparse.Inputs[0], sparse.Inputs[1]
		}
		named := &graph.Node{Origin: &graph.Origin{Op: "the update of", Name: cmp.Or(g.Inputs[at].Name, fmt.Sprint("parameter ", i))}}
		err = cmp.Or(err, b.Build(graph.Optimize, named, func() { b.Add("Update", graph.Of("rule", step.Method), inputs...) }))
	}
	err = cmp.Or(err, rewrite.Lower(d, g))
	if err != nil {
		return nil, err
	}
	copyAliases(g, step.Parameters)
	return &Training{newCheckpointer(g, true)}, nil
}

// copyAliases copies a gradient that is itself a parameter, which another update would change.
func copyAliases(g *graph.Graph, parameters []int) {
	isParameter := map[int]bool{}
	for _, at := range parameters {
		isParameter[at] = true
	}
	for _, n := range g.Nodes {
		if n.Op != "Update" {
			continue
		}
		gradient := n.Inputs[op.UpdateGradient]
		root := gradient
		for root.Producer != nil && isView(root.Producer) {
			root = root.Producer.Inputs[0]
		}
		if root.Producer == nil && !root.Constant() && isParameter[root.ID] {
			copied := g.Add("Map", graph.Of("then", []op.Func{op.Affine(1, 0)}), gradient)
			copied.Type, copied.Shape, copied.Producer.Role, n.Inputs[op.UpdateGradient] = gradient.Type, gradient.Shape, graph.Backward, copied
		}
	}
	slices.SortStableFunc(g.Nodes, func(a, b *graph.Node) int { return updates(a) - updates(b) })
}

func updates(n *graph.Node) int {
	if n.Op == "Update" {
		return 1
	}
	return 0
}

func lossGradients(b *rewrite.Builder, g *graph.Graph, parameters []int) ([]value, error) {
	loss := g.Outputs[0]
	if loss.Known() && (loss.Type != tensor.Float32 || loss.Shape.Len() != 1) {
		return nil, fmt.Errorf("the loss is %v%v, and should be one float32", loss.Type, loss.Shape)
	}
	found, err := gradientsOrZeros(b, g, parameters, []value{graph.Const("", tensor.Of[float32](loss.Shape, 1))})
	if err != nil {
		return nil, err
	}
	// The check comes after the whole forward pass, so that whatever can fail does so before any update.
	check := &graph.Node{Op: "Finite", Inputs: []value{loss}, Role: graph.Optimize}
	check.Produce(&graph.Value{Type: tensor.Bool, Shape: tensor.Shape{}})
	at := slices.IndexFunc(append(g.Nodes, check), func(n *graph.Node) bool { return n.Role != graph.Forward })
	g.Nodes = slices.Insert(g.Nodes, at, check)
	return found, nil
}

// clipping returns the factor that brings the norm of all gradients together down to a limit.
func clipping(b *rewrite.Builder, gradients []value, limit value) value {
	squares := number(0)
	for _, g := range gradients {
		squares = b.Add("Add", nil, squares, b.Add("ReduceSum", graph.Of("keepdims", 0), b.Add("Mul", nil, g, g)))
	}
	return b.Add("Min", nil, number(1), b.Add("Div", nil, limit, b.Add("Add", nil, b.Add("Sqrt", nil, squares), number(1e-6))))
}

// hoistUpdates moves each update to just after its gradient is ready and the last reader of
// its parameter has run, so that the gradient is freed at once.
func hoistUpdates(g *graph.Graph) {
	root, lastUse, made := map[value]value{}, map[value]int{}, map[value]int{}
	var rest []*graph.Node
	after, check := map[int][]*graph.Node{}, -1
	for _, n := range g.Nodes {
		if n.Op == "Update" {
			continue
		}
		for _, v := range n.Inputs {
			lastUse[cmp.Or(root[v], v)] = len(rest) + 1
		}
		for _, v := range n.Outputs {
			made[v] = len(rest) + 1
			if isView(n) || n.Op == "Gather" {
				root[v] = cmp.Or(root[n.Inputs[0]], n.Inputs[0])
			}
		}
		rest = append(rest, n)
		if n.Op == "Finite" {
			check = len(rest)
		}
	}
	for _, n := range g.Nodes {
		if n.Op != "Update" {
			continue
		}
		at := max(check, lastUse[n.Inputs[op.UpdateParameter]], 0)
		for _, v := range n.Inputs {
			at = max(at, made[v])
		}
		after[at] = append(after[at], n)
	}
	g.Nodes = after[0]
	for i, n := range rest {
		g.Nodes = append(append(g.Nodes, n), after[i+1]...)
	}
}
