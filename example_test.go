package ebb_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ebb/ebb"
)

// A small classifier of grey figures, which ebb trained.
const figures = "internal/format/demo/figures.onnx"

func open(budget int64) (*ebb.Runtime, *ebb.Scope) {
	rt, err := ebb.New(ebb.WithBudget(budget))
	if err != nil {
		log.Fatal(err)
	}
	return rt, rt.Scope(context.Background())
}

func ExampleRuntime() {
	rt, err := ebb.New(ebb.WithBudget(ebb.MiB))
	if err != nil {
		log.Fatal(err)
	}
	s := rt.Scope(context.Background())
	tooLarge := ebb.Full[float32](s, 0, 1000, 1000)
	fmt.Println(errors.Is(tooLarge.Err(), ebb.ErrTooLarge))
	fmt.Println(s.Close(), rt.Close(), rt.Stats().Used)
	// Output:
	// true
	// <nil> <nil> 0
}

func ExampleScope() {
	rt, s := open(ebb.MiB)
	defer rt.Close()
	defer s.Close()

	x := ebb.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2)
	fmt.Println(ebb.ToSlice[float32](s.Sum(s.MatMul(x, x), 1)))
	// Output: [17 37] <nil>
}

func ExampleTensor_Move() {
	rt, s := open(5 * ebb.MiB) // enough for just one such tensor
	defer rt.Close()
	defer s.Close()

	x, one := ebb.Full[float32](s, 0, 1024, 1024), ebb.Full[float32](s, 1)
	for range 100 {
		x = s.Add(x.Move(), one)
	}
	fmt.Println(ebb.ToSlice[float32](s.Max(x)))
	// Output: [100] <nil>
}

func ExampleModel() {
	rt, s := open(16 * ebb.MiB)
	defer rt.Close()
	defer s.Close()

	model, err := rt.Load(context.Background(), figures)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	out, err := model.Run(s, ebb.Inputs{"x": ebb.Full[float32](s, 0, 2, 3, 96, 96)})
	fmt.Println(out["y"], err)
	// Output: float32[2,6] <nil>
}

func ExamplePlan() {
	rt, s := open(4 * ebb.MiB)
	defer rt.Close()
	defer s.Close()

	model, err := rt.Load(context.Background(), figures)
	if err != nil {
		log.Fatal(err)
	}
	for _, batch := range []int{8, 10_000} {
		plan, err := model.Plan(map[string]ebb.Spec{"x": {Shape: []int{batch, 3, 96, 96}}})
		fmt.Println(batch, "fits:", plan.Peak <= 4*ebb.MiB, "refused:", errors.Is(err, ebb.ErrTooLarge))
	}
	// Output:
	// 8 fits: true refused: false
	// 10000 fits: false refused: true
}

func ExampleProgram() {
	rt, s := open(ebb.MiB)
	defer rt.Close()
	defer s.Close()

	squares := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		return []*ebb.Tensor{s.Sum(s.Mul(in[0], in[0]))}, nil
	})
	defer squares.Close()
	x := ebb.FromSlice(s, []float32{1, 2, 3}, 3).RequireGrad()
	loss, err := squares.Call(s, x)
	if err != nil {
		log.Fatal(err)
	}
	gradients, err := s.Grad(loss[0], x)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ebb.ToSlice[float32](gradients[0]))
	// Output: [2 4 6] <nil>
}

func ExampleTrainable() {
	rt, s := open(16 * ebb.MiB)
	defer rt.Close()
	defer s.Close()

	model, err := rt.LoadTrainable(context.Background(), figures, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	weights, _ := model.Parameters()
	chances, err := model.Call(s, ebb.Full[float32](s, 0.5, 1, 3, 96, 96))
	if err != nil {
		log.Fatal(err)
	}
	gradients, err := s.Grad(s.Max(chances[0]), weights...)
	fmt.Println(len(gradients) == len(weights), err)
	// Output: true <nil>
}
