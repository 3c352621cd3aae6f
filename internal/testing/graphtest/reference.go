// Package graphtest builds graphs for tests, and is their oracle: it computes a graph
// node by node on the portable kernels, with no fusion, plan or reuse of memory.
package graphtest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Portable is a device with one thread, which needs no closing.
var Portable = cpu.New(kernel.Portable, 1)

// Reference computes a graph that has no Loop.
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
			if n.Outputs[0].Known() {
				if err := target.Evaluate(Portable, n); err != nil {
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

// Compare fails unless the values differ by at most a fraction of the largest that is wanted, or of 1.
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
