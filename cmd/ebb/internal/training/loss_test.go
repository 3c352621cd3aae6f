package training

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// A definition computes a loss and an accuracy in double precision.
type definition func(scores, labels []float64) (loss, accuracy float64)

// crossEntropy defines the loss for scores of shape [any, classes, inner]. Labels as many as the scores are probabilities.
func crossEntropy(classes, inner int) definition {
	return func(scores, labels []float64) (loss, accuracy float64) {
		count := 0.0
		for at := range len(scores) / classes {
			row, wanted, total := make([]float64, classes), make([]float64, classes), 0.0
			for c := range classes {
				i := (at/inner*classes+c)*inner + at%inner
				row[c], total = scores[i], total+math.Exp(scores[i])
				if len(labels) == len(scores) {
					wanted[c] = labels[i]
				} else if labels[at] == float64(c) {
					wanted[c] = 1
				}
			}
			for c, p := range wanted {
				loss, count = loss+p*(math.Log(total)-row[c]), count+p
			}
			if top := slices.Index(row, slices.Max(row)); wanted[top] > 0 && wanted[top] == slices.Max(wanted) {
				accuracy++
			}
		}
		return loss / count, accuracy / count
	}
}

func binaryCrossEntropy(scores, labels []float64) (loss, accuracy float64) {
	count := 0.0
	for i, y := range labels {
		if p := 1 / (1 + math.Exp(-scores[i])); y != -100 {
			loss, count = loss-y*math.Log(p)-(1-y)*math.Log(1-p), count+1
			if p > 0.5 == (y > 0.5) {
				accuracy++
			}
		}
	}
	return loss / count, accuracy / count
}

func TestLossesAndTheirGradientsFollowTheDefinitions(t *testing.T) {
	classes, numbers := tensor.Of[int64], tensor.Of[float32]
	for name, c := range map[string]struct {
		criterion
		shape  []int
		labels *tensor.Dense
		want   definition
		weight float64
	}{
		"ignored":             {criterion{}, []int{4, 3}, classes([]int{4}, 2, -100, 0, 1), crossEntropy(3, 1), 3},
		"after a softmax":     {criterion{activation: "Softmax"}, []int{4, 3}, classes([]int{4, 1}, 2, -100, 0, 1), crossEntropy(3, 1), 3},
		"soft":                {criterion{}, []int{2, 3}, numbers([]int{2, 3}, 0.5, 0.25, 0.25, 0, 0.125, 0.875), crossEntropy(3, 1), 2},
		"by token":            {criterion{}, []int{2, 3, 3}, classes([]int{2, 3}, 0, 1, -100, 2, 2, -100), crossEntropy(3, 1), 4},
		"by position":         {criterion{}, []int{2, 3, 2}, classes([]int{2, 2}, 0, 1, -100, 2), crossEntropy(3, 2), 3},
		"by pixel":            {criterion{}, []int{2, 2, 2, 2}, classes([]int{2, 2, 2}, 0, 1, -100, 1, 1, 0, 0, -100), crossEntropy(2, 4), 6},
		"by pixel, last":      {criterion{}, []int{1, 2, 2, 3}, classes([]int{1, 2, 2}, 0, 2, -100, 1), crossEntropy(3, 1), 3},
		"by pixel, softmax":   {criterion{activation: "Softmax"}, []int{1, 3, 2, 1}, classes([]int{1, 2, 1}, 0, 2), crossEntropy(3, 2), 2},
		"soft by pixel":       {criterion{}, []int{1, 2, 1, 2}, numbers([]int{1, 2, 1, 2}, 0.25, 1, 0.75, 0), crossEntropy(2, 2), 1},
		"binary":              {criterion{loss: BinaryCrossEntropy}, []int{4, 1}, numbers([]int{4}, 1, 0, -100, 0.75), binaryCrossEntropy, 3},
		"binary by pixel":     {criterion{loss: BinaryCrossEntropy}, []int{1, 1, 2, 2}, numbers([]int{1, 2, 2}, 1, 0, 0, 1), binaryCrossEntropy, 4},
		"binary of a sigmoid": {criterion{BinaryCrossEntropy, "Sigmoid"}, []int{2, 2}, numbers([]int{2, 2}, 1, -100, 0, 1), binaryCrossEntropy, 3},
	} {
		rt, s := ebbtest.Open(t, 8*ebb.MiB)
		program := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
			output := map[string]*ebb.Tensor{"": in[0], "Softmax": s.Softmax(in[0], 1), "Sigmoid": s.Sigmoid(in[0])}[c.activation]
			loss, accuracy, err := c.compare(s, output, in[1])
			return []*ebb.Tensor{loss, accuracy}, err
		})
		drawn := graphtest.Normal(rand.New(rand.NewPCG(1, 2)), 2, c.shape...)
		x, y := ebbtest.Upload(s, drawn).RequireGrad(), ebbtest.Upload(s, c.labels)
		results := ebbtest.Must(program.Call(s, x, y))
		got := ebbtest.Must(ebb.ToSlice[float32](ebbtest.Must(s.Grad(results[0], x))[0]))
		got = append(got, float32(ebbtest.Must(number(results[0]))), float32(ebbtest.Must(number(results[1]))), float32(ebbtest.Must(c.weigh([]*ebb.Tensor{y}))))

		scores, labels := tensor.Values[float64](drawn), tensor.Values[float64](c.labels)
		loss, accuracy := c.want(scores, labels)
		var want []float32
		for i := range scores {
			const step = 1e-7
			moved := slices.Clone(scores)
			moved[i] += step
			higher, _ := c.want(moved, labels)
			want = append(want, float32((higher-loss)/step))
		}
		ebbtest.Near(t, name, got, append(want, float32(loss), float32(accuracy), float32(c.weight)), 1e-4)
	}
}

func TestOneScoreIsNoChoiceOfClasses(t *testing.T) {
	enter(t, "input x float32[1,4] return MatMul(x, weight[4,1])")
	fail(t, "--loss bce", func(*trial) {})
}
