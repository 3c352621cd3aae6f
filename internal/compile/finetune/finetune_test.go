package finetune

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// parse returns a graph on an input x, and its constants as initializers. Those of Float32 get the names in turn, as they are first read.
func parse(t *testing.T, text string, names ...string) (*graph.Graph, map[*graph.Value]bool) {
	t.Helper()
	g, err := graphtest.Parse("input x float32[2,3,4,4]\n" + text)
	if err != nil {
		t.Fatal(err)
	}
	stored := map[*graph.Value]bool{}
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			if v != nil && v.Constant() && !stored[v] {
				stored[v] = true
				if v.Type == tensor.Float32 && len(names) > 0 {
					v.Name, names = names[0], names[1:]
				}
			}
		}
	}
	return g, stored
}

func namesWhere(s *Survey, test func(*Weight) bool) string {
	var names []string
	for _, w := range s.Weights {
		if test(&w) {
			names = append(names, w.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestOnlyWhatShiftsOrScalesTheInputNormalizes(t *testing.T) {
	const conv = ", weight[2,3,1,1])"
	for text, want := range map[string]string{
		"Conv(Div(Sub(x, weight[3,1,1]), weight[3,1,1])" + conv:                            "a b",
		"Conv(Add(Mul(Transpose(x, perm=[0,1,3,2]), weight[3,1,1]), weight[3,1,1])" + conv: "a b",
		"Conv(Div(Cast(x, to=1), Sqrt(Reshape(weight[3], [3,1,1])))" + conv:                "a",
		"Conv(Sub(x, weight[3,4,4])" + conv:                                                "a", // a mean picture
		"Conv(Add(x, weight[3,4,4])" + conv:                                                "",  // a position embedding
		"Conv(Mul(Relu(x), weight[3,1,1])" + conv:                                          "",
		"Sub(Conv(x, weight[2,3,1,1]), weight[2,1,1])":                                     "",
		"Add(Mul(x, weight[4]), weight[4])":                                                "", // the whole model
		"Add(Gather(weight[9,4], Cast(x, to=7)), weight[4])":                               "",
	} {
		g, stored := parse(t, "return "+text, "a", "b", "c")
		if got := namesWhere(Find(g, stored, nil), func(w *Weight) bool { return w.Normalizes }); got != want {
			t.Errorf("in %s, %q normalize, want %q", text, got, want)
		}
	}
	g, stored := parse(t, "return Conv(Mul(x, weight[3,1,1])"+conv, "gate.weight")
	if Find(g, stored, nil).Weights[0].Normalizes {
		t.Error("a layer's own weight should be trained")
	}
}

func TestPatternsSelectByNameNodeModuleOrNumber(t *testing.T) {
	g, stored := parse(t, `y = Conv(Conv(x, weight[3,3,1,1], weight[3]), weight[3,3,1,1])
		return MatMul(Add(MatMul(y, Transpose(weight[4,4])), weight[4]), weight[4,2])`, "c1", "b1", "c2", "m1", "mid.bias", "m2")
	g.Nodes[0].Origin = &graph.Origin{Name: "/layer1/layer1.0/conv1/Conv"}
	g.Nodes[1].Origin = &graph.Origin{Name: "model/layer10/Conv2D"}
	g.Nodes[5].Origin = &graph.Origin{Name: "node_5"}
	s := Find(g, stored, map[string]string{"node_5": "head.out"})
	for pattern, want := range map[string]string{
		"layer1.*": "c1 b1", "layer1": "c1 b1", "/layer1/*": "c1 b1", "layer1.0.conv1.weight": "c1", "*layer10*": "c2", "*.bias": "b1 mid.bias",
		"mid": "m1 mid.bias", "head.*": "m2", "c*": "c1 c2",
		"layer:2": "c2", "layer:-2": "m1 mid.bias", "layer:..2": "c1 b1 c2", "layer:2..3": "c2 m1 mid.bias", "layer:-2..": "m1 mid.bias m2",
		"layer:0": "", "layer:5": "", "layer:": "", "layer:1-2": "", "": "",
	} {
		selected, err := s.Select(pattern)
		var got []string
		for _, i := range selected {
			got = append(got, s.Weights[i].Name)
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q selects %q (%v), want %q", pattern, got, err, want)
		}
	}
}

func TestMergedWeightsAreFound(t *testing.T) {
	for nodes, merged := range map[[2]string]bool{
		{"", ""}: true, {"/a/MatMul", "/b/MatMul"}: true, {"dense/MatMul", "dense_1/MatMul"}: true, {"/cell/MatMul", "/cell_1/MatMul"}: false,
	} {
		g, stored := parse(t, "w = Identity(weight[4,4]) return MatMul(MatMul(x, w), w)")
		g.Nodes[1].Origin, g.Nodes[2].Origin = &graph.Origin{Name: nodes[0]}, &graph.Origin{Name: nodes[1]}
		if got := Find(g, stored, nil).Weights[0].Merged(); got != merged {
			t.Errorf("for the nodes %q, merged is %v", nodes, got)
		}
	}
	g, stored := parse(t, "ones = Identity(weight[3]) return BatchNormalization(x, ones, weight[3], weight[3], ones)", "ones", "bias")
	if s := Find(g, stored, nil); len(s.Fixed) != 1 || s.Fixed[0].Name != "ones" || namesWhere(s, func(*Weight) bool { return true }) != "bias" {
		t.Errorf("the survey is %+v", s)
	}
}

func TestANewHeadChangesTheNumberOfClasses(t *testing.T) {
	for text, want := range map[string]string{
		"Softmax(Gemm(Flatten(x), weight[5,48], weight[5], transB=1))":        "[2,5] [2,7]",
		"Gemm(Flatten(x), weight[48,5], weight[1,5])":                         "[2,5] [2,7]",
		"Add(weight[5], MatMul(x, Transpose(weight[5,4])))":                   "[2,3,4,5] [2,3,4,7]",
		"Reshape(GlobalAveragePool(Conv(x, weight[5,3,1,1])), [-1,5])":        "[2,5] [2,7]",
		"Resize(Conv(x, weight[5,3,1,1], weight[5]), _, _, [2,5,5,5])":        "[2,5,5,5] [2,7,5,5]",
		"Sigmoid(Add(ConvTranspose(x, weight[3,1,2,2]), weight[1,1,1]))":      "[2,1,5,5] [2,7,5,5]",
		"Add(MatMul(x, weight[4,4]), x)":                                      "not from a linear layer",
		"Conv(x, weight[3,1,1,1], group=3)":                                   "has groups",
		"MatMul(x, x)":                                                        "plain float32 weights",
		"Add(MatMul(x, weight[4,5]), weight[4,5])":                            "one bias for each class",
		"w = Identity(weight[4,4]) return MatMul(MatMul(x, w), Transpose(w))": "shares",
	} {
		if !strings.Contains(text, "return") {
			text = "return " + text
		}
		g, stored := parse(t, text)
		m := &graph.Model{Graph: g, Outputs: make([]graph.Port, 1)}
		head, err := FindHead(m, stored)
		if err != nil {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v, want %s", text, err, want)
			}
			continue
		}
		shape := func() tensor.Shape {
			results, err := graphtest.Reference(g, graphtest.RandomInputs(g))
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			return results[0].Shape
		}
		before := shape()
		m.Outputs[0].Shape = before
		_, err = head.Replace(7, 1)
		if got := fmt.Sprint(before, shape()); err != nil || got != want || !shape().Equal(m.Outputs[0].Shape) {
			t.Errorf("%s: the shapes are %s, declared as %v (%v), want %s", text, got, m.Outputs[0].Shape, err, want)
		}
	}
}

func TestANewHeadsWeightsAreUniformInAnyPart(t *testing.T) {
	whole, part := make([]float32, 4000), make([]float32, 10)
	_, _ = uniform{3, 0.5}.Read(tensor.Raw(whole), 0), uniform{3, 0.5}.Read(tensor.Raw(part), 400)
	var sum, squares, neighbours float64
	for i, x := range whole {
		sum, squares, neighbours = sum+float64(x), squares+float64(x*x), neighbours+float64(x*whole[(i+1)%len(whole)])
	}
	if !slices.Equal(part, whole[100:110]) || math.Abs(sum) > 60 || math.Abs(squares-4000.0/12) > 20 || math.Abs(neighbours) > 20 || slices.Max(whole) > 0.5 {
		t.Errorf("the sum is %v, that of squares %v, and that of neighbours' products %v", sum, squares, neighbours)
	}
}
