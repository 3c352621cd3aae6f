package ebb_test

import (
	"testing"

	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestLargeProductsOfATransposedMatrix(t *testing.T) {
	for _, text := range []string{
		"input a float32[300,275]\ninput b float32[300,261]\ninput c float32[261]\nreturn Relu(Add(MatMul(Transpose(a), b), c))",
		"input a float32[2,70,97]\ninput b float32[99,70]\ninput c float32[2,97,99]\nreturn Add(MatMul(Transpose(a, perm=[0,2,1]), Transpose(b)), c)",
	} {
		g := must(graphtest.Parse(text))
		inputs := graphtest.RandomInputs(g)
		expectDense(t, checkMinimum(t, g, inputs...), must(graphtest.Reference(must(graphtest.Parse(text)), inputs))...)
	}
}
