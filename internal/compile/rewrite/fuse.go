package rewrite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Fuse merges the operators of a specialised graph, in place.
func Fuse(d target.Target, g *graph.Graph) error { return FuseContext(context.Background(), d, g) }

// FuseContext is like [Fuse], but stops with the context's cause once that is cancelled.
func FuseContext(ctx context.Context, d target.Target, g *graph.Graph) error {
	f := newFuser(d)
	f.ctx = ctx
	return f.run(g, fuseStages)
}

// A fuser applies fusion passes. A pass adds nodes before the current one through the embedded specialiser, which infers their shapes.
type fuser struct {
	specialiser
	// aliases maps a result to the value that its readers should read instead.
	aliases map[*graph.Value]*graph.Value
	// spare is the list of nodes that the previous stage replaced, whose memory the next one reuses.
	spare []*graph.Node
	// masks holds the expressions that the current stage has found for masks.
	masks map[*graph.Value]*maskExpr
	// pools lists, for each image, the results of the poolings of it that chainMaxPools has seen in the current stage.
	pools map[*graph.Value][]pooling
	// outputs holds the outputs of the graph as they were when the current stage began.
	outputs map[*graph.Value]bool
	// beforeGradients is set if gradients will be added, so that every new operator needs a rule for them.
	beforeGradients bool
	// lowering is set once gradients have been added, when operators that were kept whole for them can be decomposed.
	lowering bool
	// sensitive is what sensitiveValues found before the first stage.
	sensitive map[*graph.Value]bool
	// logits is what logitValues found then, or nil if no layer may use bfloat16.
	logits map[*graph.Value]bool
	// While verifying, verifier has seen the first verified of the nodes.
	verifier *graph.Verifier
	verified int
}

func newFuser(d target.Target) *fuser {
	return &fuser{
		specialiser: specialiser{device: d}, aliases: map[*graph.Value]*graph.Value{}, masks: map[*graph.Value]*maskExpr{},
		pools: map[*graph.Value][]pooling{}, outputs: map[*graph.Value]bool{},
	}
}

func (f *fuser) run(g *graph.Graph, stages []stage) error {
	for _, passes := range stages {
		if err := f.runStage(g, passes); err != nil {
			return err
		}
	}
	return nil
}

func (f *fuser) runStage(g *graph.Graph, passes stage) (err error) {
	f.nodes = slices.Grow(f.spare[:0], len(g.Nodes))
	if f.sensitive == nil {
		f.sensitive = sensitiveValues(g)
		if f.mayUseBFloat16() {
			f.logits = logitValues(g)
		}
	}
	if verifying {
		f.verified = 0
		f.verifier, err = graph.NewVerifier(g)
		if err != nil {
			return err
		}
	}
	for _, v := range g.Outputs {
		f.outputs[v] = true
	}
	for _, n := range g.Nodes {
		if err := f.cancelled(); err != nil {
			return err
		}
		if err := f.visit(passes, n); err != nil {
			return err
		}
	}
	f.resolveAliases(g.Outputs)
	clear(f.aliases)
	clear(f.masks)
	clear(f.pools)
	clear(f.outputs)
	g.Nodes, f.spare = f.nodes, g.Nodes
	g.Sweep()
	if !verifying {
		return nil
	}
	// This finds what verifyNode cannot, such as damage to an earlier node, but cannot tell which pass did it.
	var names []string
	for _, p := range passes {
		names = append(names, p.name)
	}
	return verifyAfter(cmp.Or(strings.Join(names, " or "), "Lower"), g)
}

func (f *fuser) visit(passes stage, n *graph.Node) (err error) {
	defer op.Catch(n, &err)
	f.resolveAliases(n.Inputs)
	f.origin, f.role = n.Origin, n.Role
	if f.lowering && op.Lookup(n.Op).Lower != nil && n.Outputs[0].Known() {
		f.alias(n, op.Lookup(n.Op).Lower(f, n))
		err = blame("Lower", f.verifyNode(n))
	} else if fusable(n) {
		for i := 0; i < len(passes) && err == nil; i++ {
			passes[i].apply(f, n)
			err = blame(passes[i].name, f.verifyNode(n))
		}
	}
	f.keep(n)
	return err
}

// verifyNode checks what a pass has just done at n: the nodes that it added, the inputs of n, and its alias.
func (f *fuser) verifyNode(n *graph.Node) error {
	if f.verifier == nil {
		return nil
	}
	for ; f.verified < len(f.nodes); f.verified++ {
		if err := f.verifier.Add(f.nodes[f.verified]); err != nil {
			return err
		}
	}
	result := n.Outputs[0]
	if alias := f.aliases[result]; alias != nil {
		if err := f.verifier.CheckValue(alias); err != nil {
			return fmt.Errorf("the replacement of %s %w", n.Label(), err)
		}
		if !sameTypeAndShape(result, alias) {
			return fmt.Errorf("%s is %v%v, but its replacement is %v%v", n.Label(), result.Type, result.Shape, alias.Type, alias.Shape)
		}
	}
	return f.verifier.CheckInputs(n)
}

func fusable(n *graph.Node) bool {
	if len(n.Outputs) != 1 {
		return n.Op == "AttentionGrad"
	}
	out := n.Outputs[0]
	return (out.Type == tensor.Float32 || n.Op == "Rescale" || isSelection(n) && out.Known()) && out.Shape.Len() > 0
}

// alias makes later readers of n's result read v instead.
func (f *fuser) alias(n *graph.Node, v *graph.Value) {
	f.aliases[n.Outputs[0]] = v
	if !v.Constant() {
		v.Readers += n.Outputs[0].Readers - 1
	}
}

func (f *fuser) resolveAliases(values []*graph.Value) {
	for i := 0; i < len(values) && len(f.aliases) > 0; i++ {
		if to := f.aliases[values[i]]; to != nil {
			values[i] = to
		}
	}
}
