package graphtest

import (
	"strings"
	"testing"
)

func TestParseReadsWhatStringPrints(t *testing.T) {
	const text = `input x float32[1,3,8,8]
input flag bool
y float32[1,4,8,8] = Conv(x, weight[4,3,3,3], _, pads=[1,1,1,1], auto_pad="NOTSET")
a, b = Split(y, axis=-1, num_outputs=2)
c = Custom(a, 2, [1,-1], 0.5, -Inf, [1.0,2.0], uint8{3}, bool[2,1]{1,0}, weight int8[40,40], alpha=1e-05, scales=[2.0], value=int32[1]{7})
d = If(flag, c, then_branch={
  capture c
  y = Neg(c)
  return y
})
return d, b
`
	g, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if err := g.Verify(); err != nil {
		t.Error(err)
	}
	if got := g.String(); got != text {
		t.Errorf("got\n%s\nwant\n%s", got, text)
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"input x\nreturn Relu(y)":       "line 2: y is not defined",
		"input x\nx = Relu(x) return x": "x is assigned twice",
		"input x":                       "want a name or return",
		"input x return Relu(x":         `want ","`,
		"return int8[2]{1}":             "has 2 elements, not 1",
		"return weight[-1]":             "is not a shape",
		"input x return x x":            "follows the return",
		"input x y = x return y":        "only a call or one constant",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
