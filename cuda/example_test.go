package cuda_test

import (
	"context"
	"fmt"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cuda"
)

// This example needs a GPU. With one it prints [7 10 15 22], and without one it prints what is missing.
func ExampleWithDevice() {
	rt, err := ebb.New(cuda.WithDevice(0), ebb.WithBudget(ebb.GiB))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer rt.Close()
	s := rt.Scope(context.Background())
	defer s.Close()

	x := ebb.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2)
	square, err := ebb.ToSlice[float32](s.MatMul(x, x))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(square)
}
