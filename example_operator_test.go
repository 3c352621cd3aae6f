package ebb_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/ebb/ebb"
)

// quantile gives a quantile of each row of a matrix. It sorts a copy of the row, which is its scratch.
var quantile = ebb.Operator{
	Domain: "com.example", Name: "Quantile",
	Attributes: ebb.Attributes{"q": float32(0.5)},
	Shapes: func(attributes ebb.Attributes, in []ebb.Operand) ([]ebb.Operand, int, error) {
		if len(in) != 1 || in[0].Type != ebb.Float32 || len(in[0].Shape) != 2 || in[0].Shape[1] == 0 {
			return nil, 0, errors.New("it takes one float32 matrix with at least one column")
		}
		if q := attributes["q"].(float32); !(q >= 0 && q <= 1) {
			return nil, 0, fmt.Errorf("q is %v, and must be from 0 to 1", q)
		}
		rows, columns := in[0].Shape[0], in[0].Shape[1]
		return []ebb.Operand{{Type: ebb.Float32, Shape: []int{rows}}}, columns * ebb.Float32.Size(), nil
	},
	Kernel: func(attributes ebb.Attributes, in, out []ebb.Operand, scratch []byte) error {
		x, y, row := ebb.Elements[float32](in[0].Data), ebb.Elements[float32](out[0].Data), ebb.Elements[float32](scratch)
		at := int(float64(attributes["q"].(float32)) * float64(len(row)-1))
		for i := range y {
			copy(row, x[i*len(row):])
			slices.Sort(row)
			y[i] = row[at]
		}
		return nil
	},
}

func ExampleWithOperator() {
	// The models that this runtime loads may have nodes of type Quantile in the domain com.example.
	rt, err := ebb.New(ebb.WithBudget(ebb.MiB), ebb.WithOperator(quantile))
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	s := rt.Scope(context.Background())
	defer s.Close()

	x := ebb.FromSlice(s, []float32{9, 1, 5, 20, 30, 10}, 2, 3)
	fmt.Println(ebb.ToSlice[float32](s.Apply("com.example.Quantile", nil, x)))
	fmt.Println(ebb.ToSlice[float32](s.Apply("com.example.Quantile", ebb.Attributes{"q": 1}, x)))
	// Output:
	// [5 20] <nil>
	// [9 30] <nil>
}

func ExampleScope_Apply() {
	rt, s := open(ebb.MiB)
	defer rt.Close()
	defer s.Close()

	x := ebb.FromSlice(s, []float32{3, -1, 3, 7}, 4)
	fmt.Println(ebb.ToSlice[float32](s.Apply("LeakyRelu", ebb.Attributes{"alpha": 0.5}, x)))
	fmt.Println(ebb.ToSlice[float32](s.Apply("Clip", nil, x, nil, ebb.Full[float32](s, 4)))) // with no lower bound
	unique := s.ApplyAll("Unique", nil, 4, x)
	fmt.Println(ebb.ToSlice[int64](unique[3])) // how often each value occurs
	// Output:
	// [3 -0.5 3 7] <nil>
	// [3 -1 3 4] <nil>
	// [1 2 1] <nil>
}

func ExampleScope_TopK() {
	rt, s := open(ebb.MiB)
	defer rt.Close()
	defer s.Close()

	documents := s.Normalize(ebb.FromSlice(s, []float32{0, 2, 5, 0, 3, 4}, 3, 2), -1)
	similarity := s.MatMul(documents, ebb.FromSlice(s, []float32{1, 0}, 2))
	scores, indices := s.TopK(s.Mul(similarity, ebb.Full(s, 0.5)), 0, 2)
	fmt.Println(ebb.ToSlice[float32](scores))
	fmt.Println(ebb.ToSlice[int64](indices))
	// Output:
	// [0.5 0.3] <nil>
	// [1 2] <nil>
}

func ExampleModel_AxisNames() {
	rt, s := open(ebb.MiB)
	defer rt.Close()
	defer s.Close()

	model, err := rt.Load(context.Background(), figures)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer model.Close()
	fmt.Printf("%q\n", model.AxisNames("x"))
	// Output: ["batch" "" "" ""]
}
