package autodiff

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/collective"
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
	// Ranks has a Trainer if several ranks take the step together. Each has state for only its shard of a parameter.
	Ranks collective.Terms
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
	u := &updater{Builder: b, graph: g, step: step}
	u.numbers = u.input(tensor.Shape{op.Numbers})
	add := u.addUpdates
	if step.Ranks.Trainer != nil {
		add = u.addCollectives
	}
	if err := add(found); err != nil {
		return nil, err
	}
	if err := rewrite.Lower(d, g); err != nil {
		return nil, err
	}
	copyAliases(g, step.Parameters)
	return &Training{newCheckpointer(g, true)}, nil
}

// An updater adds what follows the gradients.
type updater struct {
	*rewrite.Builder
	graph   *graph.Graph
	step    *Step
	numbers value
}

func (u *updater) input(shape tensor.Shape) value {
	v := u.graph.Input("")
	v.Type, v.Shape = tensor.Float32, shape
	return v
}

// stateInputs adds the inputs for the optimizer's state of the next parameter.
func (u *updater) stateInputs(shape tensor.Shape) (state []value) {
	for range u.step.Method.States() {
		state = append(state, u.input(shape))
	}
	return state
}

func (u *updater) normLimit() value { return op.Slice(u, u.numbers, 0, op.ClipNorm, op.ClipNorm+1) }

func (u *updater) origin(parameter int) *graph.Origin {
	return &graph.Origin{Op: "the update of", Name: cmp.Or(u.graph.Inputs[u.step.Parameters[parameter]].Name, fmt.Sprint("parameter ", parameter))}
}

func (u *updater) addUpdates(gradients []value) error {
	g, step, scale := u.graph, u.step, value(nil)
	if !step.Given {
		addLossCheck(g)
	}
	err := u.Build(graph.Backward, &graph.Node{}, func() {
		if step.ClipNorm {
			scale = clipping(u.Builder, gradients, u.normLimit())
		}
	})
	for i, at := range step.Parameters {
		inputs := []value{op.UpdateParameter: g.Inputs[at], op.UpdateGradient: gradients[i], op.UpdateNumbers: u.numbers, op.UpdateScale: scale, op.UpdateRows: nil}
		inputs = append(inputs, u.stateInputs(g.Inputs[at].Shape)...)
		if sparse := gradients[i].Producer; sparse != nil && sparse.Op == "ScatterRows" {
			inputs[op.UpdateGradient], inputs[op.UpdateRows] = sparse.Inputs[0], sparse.Inputs[1]
		}
		err = cmp.Or(err, u.Build(graph.Optimize, &graph.Node{Origin: u.origin(i)}, func() { u.Add("Update", graph.Of("rule", step.Method), inputs...) }))
	}
	return err
}

// copyAliases copies a gradient that is itself a parameter, which another update would change.
func copyAliases(g *graph.Graph, parameters []int) {
	isParameter := map[int]bool{}
	for _, at := range parameters {
		isParameter[at] = true
	}
	for _, n := range g.Nodes {
		gradients := gradientInputs(n)
		for i, gradient := range gradients {
			root := gradient
			for root.Producer != nil && isView(root.Producer) {
				root = root.Producer.Inputs[0]
			}
			if root.Producer == nil && !root.Constant() && isParameter[root.ID] {
				copied := g.Add("Map", graph.Of("then", []op.Func{op.Affine(1, 0)}), gradient)
				copied.Type, copied.Shape, copied.Producer.Role, gradients[i] = gradient.Type, gradient.Shape, graph.Backward, copied
			}
		}
	}
	slices.SortStableFunc(g.Nodes, func(a, b *graph.Node) int { return updates(a) - updates(b) })
}

// gradientInputs returns the part of a node's inputs that are gradients of parameters.
func gradientInputs(n *graph.Node) []value {
	switch n.Op {
	case "Update":
		return n.Inputs[op.UpdateGradient:][:1]
	case op.SparseReduceStart:
		return n.Inputs[:1]
	case op.ReduceScatterStart:
		return n.Inputs
	}
	return nil
}

func updates(n *graph.Node) int {
	if isOrdered(n) {
		return 1
	}
	return 0
}

func lossGradients(b *rewrite.Builder, g *graph.Graph, parameters []int) ([]value, error) {
	loss := g.Outputs[0]
	if loss.Known() && (loss.Type != tensor.Float32 || loss.Shape.Len() != 1) {
		return nil, fmt.Errorf("the loss is %v%v, and should be one float32", loss.Type, loss.Shape)
	}
	return gradientsOrZeros(b, g, parameters, []value{graph.Const("", tensor.Of[float32](loss.Shape, 1))})
}

// addLossCheck puts the check after the whole forward pass, so that whatever can fail does so before any update.
func addLossCheck(g *graph.Graph) {
	check := &graph.Node{Op: "Finite", Inputs: []value{g.Outputs[0]}, Role: graph.Optimize}
	check.Produce(&graph.Value{Type: tensor.Bool, Shape: tensor.Shape{}})
	at := slices.IndexFunc(append(g.Nodes, check), func(n *graph.Node) bool { return n.Role != graph.Forward })
	g.Nodes = slices.Insert(g.Nodes, at, check)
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
// its parameter has run, so that the gradient is freed at once. Collectives move likewise.
func hoistUpdates(g *graph.Graph) {
	root, lastUse, made := map[value]value{}, map[value]int{}, map[value]int{}
	var rest, moved []*graph.Node
	check, forwardEnd := 0, 0
	for _, n := range g.Nodes {
		if isOrdered(n) {
			moved = append(moved, n)
			continue
		}
		rest = append(rest, n)
		for _, v := range n.Inputs {
			lastUse[cmp.Or(root[v], v)] = len(rest)
		}
		for _, v := range n.Outputs {
			made[v] = len(rest)
			if isView(n) || n.Op == "Gather" {
				root[v] = cmp.Or(root[n.Inputs[0]], n.Inputs[0])
			}
		}
		if n.Op == "Finite" {
			check = len(rest)
		} else if n.Role == graph.Forward {
			forwardEnd = len(rest)
		}
	}
	positions := make([]int, len(moved)) // how many of the rest run before each
	for i, n := range moved {
		positions[i] = check
		for k, v := range n.Inputs {
			positions[i] = max(positions[i], made[v])
			if n.Op == op.AllGatherStart || n.Op == "Update" && k == op.UpdateParameter {
				positions[i] = max(positions[i], lastUse[v])
			}
		}
	}
	if len(moved) > 0 && moved[0].Op == op.VoteStart {
		keepInOrder(moved, positions, forwardEnd)
	}
	after := map[int][]*graph.Node{}
	for i, n := range moved {
		after[positions[i]] = append(after[positions[i]], n)
	}
	g.Nodes = after[0]
	for i, n := range rest {
		g.Nodes = append(append(g.Nodes, n), after[i+1]...)
	}
}
