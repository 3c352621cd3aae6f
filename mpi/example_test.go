package mpi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/mpi"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

// This program prints the same whether it runs alone or under mpirun.
func Example() {
	group, err := mpi.Join(mpi.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	rt, err := ebb.New(ebb.WithGroup(group))
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()

	net := nn.New(rt, 1)
	defer net.Close()
	loss := net.Objective(net.Linear(1, 1), nn.MeanSquaredError)
	optimizer, err := optim.New(rt, net.Parameters(), optim.Config{Rate: 0.1})
	if err != nil {
		log.Fatal(err)
	}
	defer optimizer.Close()

	s := rt.Scope(context.Background())
	defer s.Close()
	xs, ys := []float32{-2, -1, 0, 1, 2}, []float32{-5, -2, 1, 4, 7}
	first, end := len(xs)*group.Rank()/group.Size(), len(xs)*(group.Rank()+1)/group.Size()
	x, y := ebb.FromSlice(s, xs[first:end], end-first, 1), ebb.FromSlice(s, ys[first:end], end-first, 1)
	for range 50 {
		results, err := optimizer.Step(s, loss, x, y)
		if err != nil {
			log.Fatal(err)
		}
		results[0].Release()
	}
	slope, err := ebb.ToSlice[float32](net.Parameters()[0])
	if err != nil {
		log.Fatal(err)
	}
	if group.Rank() == 0 {
		fmt.Printf("the slope is %.3f\n", slope[0])
	}
	// Output: the slope is 3.000
}
