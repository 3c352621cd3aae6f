package cpu_test

import (
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func TestRunningTotalsAlongAnInnerAxis(t *testing.T) {
	const outer = 3
	for _, size := range [][2]int{{5, 0}, {5, 1}, {5, 7}, {5, 600}, {250, 9}} {
		length, inner := size[0], size[1]
		for flags := range 8 {
			product, exclusive, reverse := flags&1, flags>>1&1, flags>>2
			x, want := make([]int64, outer*length*inner), make([]int, outer*length*inner)
			for i := range x {
				x[i] = int64(1 + i%11)
			}
			for i, at := range positions(tensor.Shape{outer, length, inner}) {
				want[i] = product
				for k := range length {
					term := int(x[i+(k-at[1])*inner])
					switch {
					case (at[1]-k)*(1-2*reverse) < exclusive:
					case product == 1:
						want[i] *= term
					default:
						want[i] += term
					}
				}
			}
			name, attrs := []string{"CumSum", "CumProd"}[product], graph.Of("exclusive", exclusive, "reverse", reverse)
			if got := integerResults(t, name, attrs, 1, constantOf(x, outer, length, inner), op.Ints(1))[0]; !slices.Equal(got, want) {
				t.Errorf("%s with %v is wrong for %d adjacent lines", name, attrs, inner)
			}
		}
	}
}
