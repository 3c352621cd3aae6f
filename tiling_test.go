package ebb_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// Each model has large values in the middle, and must run in a small part of its plain peak with the same bits.
func TestModelsShrinkThroughEveryKindOfOperator(t *testing.T) {
	if testing.Short() || checking.On {
		t.Skip("runs each model in eight budgets")
	}
	padded := func(mode string) string {
		pad := `, [0,0,1,1,0,0,1,1], mode="` + mode + `")`
		return "input x float32[1,1,192,64]\ny = Conv(Pad(x" + pad + ", weight[32,1,3,3])\nreturn Conv(Pad(y" + pad + ", weight[1,32,3,3])"
	}
	const logits = "input x float32[64,32]\ny = MatMul(x, weight[32,12001])\n"
	for name, text := range map[string]string{
		"reflecting borders": padded("reflect"),
		"circular borders":   padded("wrap"),
		"labels of pixels":   "input x float32[1,1,128,64]\nreturn ArgMax(Conv(x, weight[64,1,1,1]), axis=1)",
		"best logits":        logits + "a, b = TopK(y, [5])\nreturn a, b",
		"best token":         logits + "return ArgMax(y, axis=1)",
		"best probabilities": logits + "a, b = TopK(Softmax(y), [5])\nreturn a, b",
		"log-probabilities":  "input x float32[1,1,64,96]\nreturn ReduceMin(LogSoftmax(Conv(x, weight[64,1,1,1]), axis=1), [1])",
		"spectrogram":        "input x float32[1,16000,1]\nreturn MatMul(ReduceSumSquare(STFT(x, 8, weight[64]), [3], keepdims=0), weight[33,2])",
		"a batch through a deep model": "input x float32[64,64,2]\nh0 = MatMul(x, weight[2,64])\n" + deepLayers(30) +
			"return Gather(y, 0, axis=1)",
	} {
		t.Run(name, func(t *testing.T) {
			g := must(graphtest.Parse(text))
			inputs := graphtest.RandomInputs(g)
			_, plans := checkBudgets(t, g, inputs...)
			if smallest, plain := plans[0], plans[len(plans)-1]; smallest.Peak > plain.Peak/3 {
				t.Errorf("the peak only falls from %d to %d\n%v", plain.Peak, smallest.Peak, smallest)
			}
		})
	}
}

// deepLayers returns layers from h0 to y that mix the second and third axes in turn, so that only the first can be tiled.
func deepLayers(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "h%d = Softmax(Sin(h%d), axis=%d)\n", i+1, i, 1+i%2)
	}
	fmt.Fprintf(&text, "y = Neg(h%d)\n", count)
	return text.String()
}
