package ebbtest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// RandomProgram computes on square matrices, with moves, releases, views, writes and model
// runs. It calls between before each step, and returns what is left at the end.
func RandomProgram(t *testing.T, rt *ebb.Runtime, seed uint64, between func(step int)) (results []*tensor.Dense, err error) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 1))
	side := []int{64, 192, 192}[seed%3] // whole pages, on both sides of what runs inline
	s := rt.Scope(t.Context())
	defer func() { err = errors.Join(err, s.Close()) }()
	model, err := rt.LoadFS(t.Context(), graphtest.Files(graphtest.Tiling(2)), graphtest.ModelFile)
	if err != nil {
		return nil, err
	}
	defer model.Close()

	var live []*ebb.Tensor
	pick := func() *ebb.Tensor { return live[random.IntN(len(live))] }
	operand := func() *ebb.Tensor {
		x := pick()
		if len(live) > 2 && random.IntN(2) == 0 {
			live = slices.DeleteFunc(live, func(other *ebb.Tensor) bool { return other == x })
			x.Move()
		}
		return x
	}
	steps := []func() *ebb.Tensor{
		func() *ebb.Tensor { return Upload(s, graphtest.Normal(random, 1, side, side)) },
		func() *ebb.Tensor { return s.Add(operand(), operand()) },
		func() *ebb.Tensor { return s.Sub(operand(), operand()) },
		func() *ebb.Tensor { return s.Tanh(operand()) },
		func() *ebb.Tensor { return s.Transpose(operand()) },
		func() *ebb.Tensor { return s.Softmax(operand(), random.IntN(2)) },
		func() *ebb.Tensor {
			row := s.Index(pick(), 0, 3)
			return s.Mul(s.Tanh(operand()).Move(), row.Move())
		},
		func() *ebb.Tensor {
			left := s.Slice(pick(), 1, 0, 4)
			right := s.Slice(operand(), 0, 0, 4)
			return s.MatMul(left.Move(), right.Move())
		},
		func() *ebb.Tensor {
			x := s.Clone(operand())
			row := s.Index(pick(), 1, 0)
			err = errors.Join(err, s.CopyTo(s.Index(pick(), 0, 1).Move(), row.Move()))
			return x
		},
		func() *ebb.Tensor {
			out, runErr := model.Run(s, ebb.Inputs{"x": operand()})
			err = errors.Join(err, runErr)
			if runErr != nil {
				return s.Neg(pick())
			}
			return s.Add(pick(), out["y0"].Move())
		},
	}
	live = append(live, steps[0]())
	for step := range 24 {
		between(step)
		made := steps[random.IntN(len(steps))]()
		live = append(live, made)
		if len(live) > 5 {
			live[0].Release()
			live = live[1:]
		}
	}
	for _, x := range live {
		values, readErr := ebb.ToSlice[float32](x)
		results, err = append(results, tensor.Vector(values...)), errors.Join(err, readErr)
	}
	return results, err
}
