package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A pass looks back from each float32 node, and may change that node to compute its
// result another way. It never changes the nodes before, so a result that something
// else reads survives, and the rest die.
type pass func(f *fuser, n *graph.Node)

// Each stage is one walk over the graph. Those that raise spelled-out operators come
// before those that would merge their parts into something else.
var (
	raising  = [][]pass{{scaleIntegers, absorbTranspose, mergeTransposes, absorbPad, raiseNorm, raiseActivation}, {raiseAttention}, {mergeFuncs}}
	lowering = [][]pass{{fuseStore, hoistReshape}, {useIntegers, keepNarrow, fuseRescale}, {spellDequantize, fuseFormula}}
)

// Fuse merges the operators of a specialised graph, in place.
func Fuse(d target.Target, g *graph.Graph) error {
	return runStages(d, g, slices.Concat(raising, lowering), false)
}

func runStages(d target.Target, g *graph.Graph, stages [][]pass, lower bool) error {
	f := &fuser{specialiser: specialiser{device: d}, aliases: map[*graph.Value]*graph.Value{}, lower: lower}
	for _, stage := range stages {
		f.nodes = make([]*graph.Node, 0, len(g.Nodes))
		for _, n := range g.Nodes {
			if err := f.visit(stage, n); err != nil {
				return err
			}
		}
		f.resolve(g.Outputs)
		clear(f.aliases)
		g.Nodes = f.nodes
		g.Sweep()
	}
	return nil
}

type fuser struct {
	specialiser
	aliases map[*graph.Value]*graph.Value
	lower   bool // gradients have been taken
}

func (f *fuser) visit(stage []pass, n *graph.Node) (err error) {
	defer op.Catch(n, &err)
	f.resolve(n.Inputs)
	f.origin, f.role = n.Origin, n.Role
	if lower := op.Lookup(n.Op).Lower; f.lower && lower != nil && n.Outputs[0].Known() {
		f.alias(n, lower(f, n))
	} else if fusable(n) {
		for _, p := range stage {
			p(f, n)
		}
	}
	f.keep(n)
	return nil
}

func fusable(n *graph.Node) bool {
	return len(n.Outputs) == 1 && (n.Outputs[0].Type == tensor.Float32 || n.Op == "Rescale") && n.Outputs[0].Shape.Len() > 0
}

// alias makes later readers of n's result read v instead.
func (f *fuser) alias(n *graph.Node, v *graph.Value) {
	if f.aliases[n.Outputs[0]] = v; !v.Constant() {
		v.Readers += n.Outputs[0].Readers - 1
	}
}

func (f *fuser) resolve(values []*graph.Value) {
	for i := 0; i < len(values) && len(f.aliases) > 0; i++ {
		if to := f.aliases[values[i]]; to != nil {
			values[i] = to
		}
	}
}

func become(n *graph.Node, name string, attrs graph.Attrs, inputs ...*graph.Value) {
	n.Op, n.Attrs, n.Inputs = name, attrs, inputs
}

// takeOver makes n a copy of an earlier node, to which the caller adds n's own work.
func takeOver(n, earlier *graph.Node) {
	become(n, earlier.Op, earlier.Attrs, slices.Clone(earlier.Inputs)...)
	n.Origin = earlier.Origin
}

// producer returns the node that makes v, if it is one of these operators.
func producer(v *graph.Value, ops ...string) *graph.Node {
	if v == nil || v.Producer == nil || !slices.Contains(ops, v.Producer.Op) {
		return nil
	}
	return v.Producer
}

// soleProducer is like producer, for a value with one reader.
func soleProducer(v *graph.Value, ops ...string) *graph.Node {
	if n := producer(v, ops...); n != nil && v.Readers == 1 {
		return n
	}
	return nil
}

// withScalar splits a node of two inputs into its constant of one element and the other
// input, which must have the result's shape. Unless the operator commutes, the constant must be second.
func withScalar(n *graph.Node) (x *graph.Value, c float64, ok bool) {
	if n == nil {
		return nil, 0, false
	}
	x = n.Inputs[0]
	if c, ok = n.Inputs[1].Scalar(); !ok && (n.Op == "Add" || n.Op == "Mul") {
		x = n.Inputs[1]
		c, ok = n.Inputs[0].Scalar()
	}
	return x, c, ok && x.Shape.Equal(n.Outputs[0].Shape)
}
