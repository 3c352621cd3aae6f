// Package graphtest builds graphs for tests, and is their oracle: it computes a graph
// node by node on the portable kernels, with no fusion, plan or reuse of memory.
package graphtest

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Portable is a device with one thread, which needs no closing.
var Portable = cpu.New(kernel.Portable, 1)

// Reference computes a graph with plain operators only.
func Reference(g *graph.Graph, inputs []*tensor.Dense) ([]*tensor.Dense, error) {
	args := make([]*graph.Value, len(inputs))
	for i, d := range inputs {
		args[i] = graph.Const("", d)
	}
	g.Sweep()
	for { // each round gets past one more shape that depends on data
		var err error
		if g, err = rewrite.Specialise(Portable, g, args); err != nil {
			return nil, err
		}
		if err := readWeights(g.Outputs); err != nil {
			return nil, err
		}
		for _, n := range g.Nodes {
			if err := readWeights(n.Inputs); err != nil {
				return nil, err
			}
			if n.Outputs[0].Known() || n.Op == "Loop" && !slices.ContainsFunc(n.Inputs, isVariable) {
				if err := evaluate(n); err != nil {
					return nil, n.Explain(err)
				}
			}
		}
		g.Sweep()
		if len(g.Nodes) == 0 {
			break
		}
	}
	outputs := make([]*tensor.Dense, len(g.Outputs))
	for i, v := range g.Outputs {
		outputs[i] = v.Const
	}
	return outputs, nil
}

func isVariable(v *graph.Value) bool { return v != nil && !v.Constant() }

// evaluate computes a node whose inputs are constants, and makes its outputs constants.
func evaluate(n *graph.Node) error {
	var results []*tensor.Dense
	var err error
	switch n.Op {
	case "Loop":
		results, err = evaluateLoop(n)
	case "Dequantize": // it has no kernel
		g := &graph.Graph{}
		b := rewrite.NewBuilder(Portable, g)
		err = b.Build(graph.Forward, n, func() { g.Outputs = append(g.Outputs, op.DecomposeDequantize(b, n)) })
		if err == nil {
			results, err = Reference(g, nil)
		}
	default:
		return target.Evaluate(Portable, n)
	}
	for i, d := range results {
		*n.Outputs[i] = *graph.Const("", d)
	}
	return err
}

func evaluateLoop(n *graph.Node) ([]*tensor.Dense, error) {
	// The body takes the iteration's number, the condition, the carried values and the captures.
	args, limit, carried := make([]*tensor.Dense, len(n.Inputs)), math.Inf(1), op.Carried(n)
	args[1] = tensor.Scalar(true)
	for i, v := range n.Inputs {
		if v != nil {
			args[i] = v.Const
		}
	}
	if count, ok := n.Inputs[0].Scalar(); ok {
		limit = count
	}
	stacked := make([]*tensor.Dense, len(n.Outputs)-carried)
	for i := 0; float64(i) < limit && tensor.Values[bool](args[1])[0]; i++ {
		args[0] = tensor.Scalar(int64(i))
		results, err := Reference(op.Subgraphs(n)[0], args)
		if err != nil {
			return nil, err
		}
		if err := growSequences(n, args[op.LoopCarried:], results[1:]); err != nil {
			return nil, err
		}
		copy(args[1:], results[:1+carried])
		for j, d := range results[1+carried:] {
			grown := tensor.NewDense(d.Type, slices.Concat(tensor.Shape{i + 1}, d.Shape))
			if i > 0 {
				copy(grown.Data, stacked[j].Data)
			}
			copy(grown.Data[i*len(d.Data):], d.Data)
			stacked[j] = grown
		}
	}
	if slices.Contains(stacked, nil) {
		return nil, errors.New("the reference cannot stack the results of no iterations")
	}
	return slices.Concat(args[op.LoopCarried:][:carried], stacked), nil
}

// growSequences replaces what an iteration adds to each sequence that grows in place by the whole new sequence.
func growSequences(loop *graph.Node, carried, results []*tensor.Dense) error {
	inserts := loop.Attrs.Ints(op.LoopInserts)
	for _, i := range slices.Concat(loop.Attrs.Ints(op.LoopAppends), inserts) {
		g, added := new(graph.Graph), box.Sequence(results[i].Data)
		item := func(k int) *graph.Value { return graph.Const("", new(added.At(k).Dense)) }
		s := graph.Const("", carried[i])
		if slices.Contains(inserts, i) {
			s = g.Add("SequenceInsert", nil, s, item(0), item(1))
		} else {
			for k := range added.Len() {
				s = g.Add("SequenceInsert", nil, s, item(k))
			}
		}
		g.Outputs = []*graph.Value{s}
		grown, err := Reference(g, nil)
		if err != nil {
			return err
		}
		results[i] = grown[0]
	}
	return nil
}

// readWeights replaces each weight that has not been read by a constant with its elements.
func readWeights(values []*graph.Value) error {
	for i, v := range values {
		if v != nil && v.Weight != nil && v.Const == nil {
			d, err := v.Weight.Dense()
			if err != nil {
				return err
			}
			values[i] = graph.Const(v.Name, d)
		}
	}
	return nil
}

// Normal returns a float32 tensor of normally distributed values.
func Normal(random *rand.Rand, deviation float64, shape ...int) *tensor.Dense {
	d := tensor.NewDense(tensor.Float32, append(tensor.Shape{}, shape...))
	values := tensor.As[float32](d.Data)
	for i := range values {
		values[i] = float32(deviation * random.NormFloat64())
	}
	return d
}

// Scalar returns a float32 constant of rank 0.
func Scalar(x float64) *graph.Value { return op.Number(tensor.Float32, x) }

// Compare fails if an element differs by more than fraction times the largest finite magnitude in want, or times 1 if that is more.
func Compare(got, want *tensor.Dense, fraction float64) error {
	if got.Type != want.Type || !got.Shape.Equal(want.Shape) {
		return fmt.Errorf("got %v%v, want %v%v", got.Type, got.Shape, want.Type, want.Shape)
	}
	x, y, largest := tensor.Values[float64](got), tensor.Values[float64](want), 1.0
	for _, v := range y {
		if math.Abs(v) < math.MaxFloat32 {
			largest = max(largest, math.Abs(v))
		}
	}
	for i := range x {
		if x[i] != y[i] && !(math.Abs(x[i]-y[i]) <= fraction*largest) && (!math.IsNaN(x[i]) || !math.IsNaN(y[i])) {
			return fmt.Errorf("element %d of %v is %v, want %v", i, want.Shape, x[i], y[i])
		}
	}
	return nil
}
