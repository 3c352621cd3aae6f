package graph

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// sample returns the graph of y*y + 1, where y = Exp(x).
func sample() *Graph {
	g := &Graph{}
	y := g.Add("Exp", nil, g.Input("x"))
	g.Outputs = []*Value{g.Add("Add", nil, g.Add("Mul", nil, y, y), Const("one", tensor.Scalar[float32](1)))}
	return g
}

func operators(g *Graph) string {
	return strings.Join(formatEach(g.Nodes, func(n *Node) string { return n.Op }), " ")
}

func TestSweepDropsUnreadNodesButNotUpdates(t *testing.T) {
	g := sample()
	x := g.Inputs[0]
	g.Add("Abs", nil, g.Add("Neg", nil, x))
	g.Add("Update", nil, g.Add("Sqrt", nil, x)).Producer.Role = Optimize
	g.Sweep()
	if got, want := operators(g), "Exp Mul Add Sqrt Update"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSweepDropsANodeWhoseOutputHasANewProducer(t *testing.T) {
	g := sample()
	g.Add("Neg", nil, g.Inputs[0]).Producer.Produce(g.Outputs[0])
	g.Sweep()
	if got := operators(g); got != "Neg" {
		t.Errorf("got %s, want Neg", got)
	}
}

func TestSweepNumbersValuesAndCountsReaders(t *testing.T) {
	g := sample()
	g.Outputs = append(g.Outputs, g.Nodes[0].Outputs[0])
	for range 2 { // a second sweep must not add to the counts
		count, got := g.Sweep(), [][2]int{{g.Inputs[0].ID, g.Inputs[0].Readers}}
		for _, n := range g.Nodes {
			got = append(got, [2]int{n.Outputs[0].ID, n.Outputs[0].Readers})
		}
		if want := [][2]int{{0, 1}, {1, 3}, {2, 1}, {3, 1}}; count != 4 || !slices.Equal(got, want) {
			t.Errorf("got %d values with IDs and readers %v, want %v", count, got, want)
		}
	}
	if constant := g.Nodes[2].Inputs[1]; constant.Readers != 0 {
		t.Error("Sweep wrote to a constant, which other graphs may share")
	}
}

func TestACloneSharesOnlyConstants(t *testing.T) {
	g := sample()
	g.Nodes[1].Role, g.Nodes[1].Origin = Backward, &Origin{Op: "Pow"}
	clone := g.Clone()
	if err := clone.Verify(); err != nil || clone.String() != g.String() {
		t.Fatalf("%v in the clone\n%v", err, clone)
	}
	for i, n := range clone.Nodes {
		original := g.Nodes[i]
		if n.Role != original.Role || n.Origin != original.Origin {
			t.Errorf("%s lost its role or origin", n.Op)
		}
		for j, v := range n.Inputs {
			if shared := v == original.Inputs[j]; shared != v.Constant() {
				t.Errorf("input %d of %s: shared is %v", j, n.Op, shared)
			}
		}
	}
}

func TestACopierReadsTheLatestCopy(t *testing.T) {
	g, c, to := sample(), Copier{}, &Graph{}
	c.Node(to, g.Nodes[0])
	again := c.Node(to, g.Nodes[0])
	if product := c.Node(to, g.Nodes[1]); product.Inputs[0] != again.Outputs[0] {
		t.Errorf("Mul does not read the second Exp:\n%v", to)
	}
}

func TestWalkGoesFromTheInsideOutAndStopsAtAnError(t *testing.T) {
	inner, middle, outer := &Graph{}, &Graph{}, &Graph{}
	middle.Add("Loop", Of("body", inner))
	outer.Add("Loop", Of("body", middle))
	stop := errors.New("stop")
	for last, want := range map[*Graph][]*Graph{outer: {inner, middle, outer}, middle: {inner, middle}} {
		var visited []*Graph
		err := outer.Walk(func(g *Graph) error {
			visited = append(visited, g)
			if g == last {
				return stop
			}
			return nil
		})
		if !errors.Is(err, stop) || !slices.Equal(visited, want) {
			t.Errorf("got %v after %d graphs, want an error after %d", err, len(visited), len(want))
		}
	}
}

func TestVerifyFindsEachKindOfDamage(t *testing.T) {
	if err := sample().Verify(); err != nil {
		t.Fatal(err)
	}
	for want, damage := range map[string]func(g *Graph){
		"input 0 of Mul is read before it is assigned": func(g *Graph) { g.Nodes[0], g.Nodes[1] = g.Nodes[1], g.Nodes[0] },
		"Exp is not the only source":                   func(g *Graph) { g.Nodes = append(g.Nodes, g.Nodes[0]) },
		"Mul is not the only source":                   func(g *Graph) { g.Nodes[1].Outputs[0].Producer = nil },
		"Add is not the only source":                   func(g *Graph) { g.Outputs[0].Const = tensor.Ints(1) },
		"output 0 of the graph is read before":         func(g *Graph) { g.Nodes = g.Nodes[:2] },
		"output 0 of the graph is missing":             func(g *Graph) { g.Outputs[0] = nil },
		"input 1 of the graph is missing, repeated":    func(g *Graph) { g.Inputs = append(g.Inputs, g.Inputs[0]) },
		"has 2 captures":                               func(g *Graph) { g.Captures = 2 },
		"its elements are float32[]":                   func(g *Graph) { g.Nodes[2].Inputs[1].Shape = tensor.Shape{2} },
		"its weight is int64[1]":                       func(g *Graph) { g.Nodes[2].Inputs[1].Weight = weight.FromDense("", tensor.Ints(1)) },
		"its body captures 1":                          func(g *Graph) { g.Add("Loop", Of("body", &Graph{Inputs: []*Value{{}}, Captures: 1})) },
		"input 0 of Neg is read before": func(g *Graph) {
			body := &Graph{}
			body.Add("Neg", nil, g.Inputs[0])
			g.Add("Loop", Of("body", body))
		},
	} {
		g := sample()
		damage(g)
		if err := g.Verify(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestStringGivesEachValueAUniqueName(t *testing.T) {
	g := sample()
	g.Inputs[0].Type, g.Inputs[0].Shape = tensor.Float32, tensor.Shape{2, 3}
	g.Nodes[0].Outputs[0].Name, g.Nodes[1].Outputs[0].Name, g.Outputs[0].Name = "x", "/layer/Mul", "v2"
	if got, want := g.String(), "input x float32[2,3]\nv1 = Exp(x)\nv2 = Mul(v1, v1)\nv3 = Add(v2, 1.0)\nreturn v3\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestAttrsAreNeverChangedInPlace(t *testing.T) {
	attrs := append(make(Attrs, 0, 8), Of("axis", 1, "mode", "edge")...)
	changed, added, removed := attrs.With("axis", 2), attrs.With("alpha", float32(3)), attrs.Without("axis")
	if attrs.Int("axis", 0) != 1 || attrs.Has("alpha") || changed.Int("axis", 0) != 2 || len(changed) != 2 ||
		added.Float("alpha", 0) != 3 || removed.Has("axis") || removed.Text("mode", "") != "edge" {
		t.Errorf("got %v, and from it %v, %v and %v", attrs, changed, added, removed)
	}
}

func TestAnAttributeOfAnotherTypeGivesTheFallback(t *testing.T) {
	if attrs := Of("axis", "last"); attrs.Int("axis", 7) != 7 || attrs.Flag("axis") || attrs.Ints("axis") != nil || attrs.Graph("axis") != nil {
		t.Error("a string was read as another type")
	}
}

func TestSetInputLeavesOutTheInputsBetween(t *testing.T) {
	n, v := &Node{}, &Value{}
	n.SetInput(2, v)
	if !slices.Equal(n.Inputs, []*Value{nil, nil, v}) || n.Input(2) != v || n.Input(3) != nil {
		t.Errorf("got %v", n.Inputs)
	}
}

func TestScalarWantsAConstantOfOneElement(t *testing.T) {
	for v, want := range map[*Value]float64{Const("", tensor.Scalar[float32](2.5)): 2.5, Const("", tensor.Ints(-3)): -3} {
		if got, ok := v.Scalar(); !ok || got != want {
			t.Errorf("got %v, %v, want %v", got, ok, want)
		}
	}
	for i, v := range []*Value{nil, {Type: tensor.Float32}, Const("", tensor.Ints(1, 2)), Const("", tensor.Ints())} {
		if _, ok := v.Scalar(); ok {
			t.Errorf("value %d is taken for a scalar", i)
		}
	}
}

func TestFromWeightReadsOnlySmallWeights(t *testing.T) {
	for size, wantRead := range map[int]bool{SmallBytes: true, SmallBytes + 1: false} {
		v, err := FromWeight(weight.FromDense("w", tensor.NewDense(tensor.Uint8, tensor.Shape{size})))
		if err != nil || v.Weight == nil || v.Bytes() != size || (v.Const != nil) != wantRead {
			t.Errorf("%d bytes: got %+v, %v", size, v, err)
		}
	}
}

func TestErrorsNameANodeAsItsModelDoes(t *testing.T) {
	cause := errors.New("it failed")
	for want, n := range map[string]*Node{
		`Gemm "dense": it failed`:       {Op: "MatMul", Origin: &Origin{Op: "Gemm", Name: "dense"}},
		`Gemm producing "y": it failed`: {Op: "MatMul", Origin: &Origin{Op: "Gemm"}, Outputs: []*Value{{Name: "y"}}},
		`Gemm: it failed`:               {Op: "MatMul", Origin: &Origin{Op: "Gemm"}},
		`it failed`:                     {Op: "MatMul"},
	} {
		if err := n.Explain(n.Explain(cause)); err.Error() != want || !errors.Is(err, cause) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAPortAcceptsTheShapesThatItDescribes(t *testing.T) {
	p := Port{Name: "x", Type: tensor.Float32, Shape: []int{-1, 3, -1}, Axes: []string{"batch"}}
	if got, want := p.String(), `"x" float32[batch,3,?]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if !p.Accepts(tensor.Shape{5, 3, 0}) || p.Accepts(tensor.Shape{5, 4, 1}) || p.Accepts(tensor.Shape{5, 3}) {
		t.Errorf("%v accepts the wrong shapes", p)
	}
	if anyRank, scalar := (Port{}), (Port{Shape: []int{}}); !anyRank.Accepts(tensor.Shape{2}) || scalar.Accepts(tensor.Shape{2}) {
		t.Error("a nil shape must accept any rank, and an empty one only scalars")
	}
}
