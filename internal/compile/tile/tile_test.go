package tile

import (
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// newTiler specialises a graph for its inputs. Its usage counts each value from its producer to its last reader.
func newTiler(t *testing.T, g *graph.Graph, inputs []*tensor.Dense) *Tiler {
	var shapes []*graph.Value
	for _, d := range inputs {
		shapes = append(shapes, &graph.Value{Type: d.Type, Shape: d.Shape})
	}
	g.Sweep()
	g = must[*graph.Graph](t)(rewrite.Specialise(graphtest.Portable, g, shapes))
	g.Sweep()
	tiler := New(g, make([]Usage, len(g.Nodes)))
	for i, n := range g.Nodes {
		tiler.usage[i].Live = tiler.held[i] + int64(n.Outputs[0].Bytes())
		tiler.peak = max(tiler.peak, tiler.usage[i].Live)
	}
	return tiler
}

// fit returns the cheapest tiled graph that meets the goal, with the index of its tiler.
func fit(tilers []*Tiler, goal int64) (*graph.Graph, int, []Chain) {
	choices := Choose(tilers, goal, goal)
	if len(choices) == 0 {
		return nil, 0, nil
	}
	return choices[0].Graph(), choices[0].Index, choices[0].Chains
}

func parse(t *testing.T, text string) (*Tiler, []*tensor.Dense) {
	g := must[*graph.Graph](t)(graphtest.Parse(text))
	inputs := graphtest.RandomInputs(g)
	return newTiler(t, g, inputs), inputs
}

func reference(t *testing.T, tiler *Tiler, inputs []*tensor.Dense) []*tensor.Dense {
	return must[[]*tensor.Dense](t)(graphtest.Reference(tiler.graph, inputs))
}

// evaluateTiled computes a tiled graph node by node, as graphtest.Reference does. It cannot call
// that, which infers shapes again: the operands of a tile of Expand still give the whole shape.
func evaluateTiled(t *testing.T, g *graph.Graph, inputs []*tensor.Dense) (outputs []*tensor.Dense) {
	t.Helper()
	if err := g.Verify(); err != nil {
		t.Fatal(err)
	}
	g = g.Clone()
	for i, v := range g.Inputs {
		v.Const = inputs[i]
	}
	read := func(v *graph.Value) *graph.Value {
		if v == nil || v.Const != nil {
			return v
		}
		return graph.Const(v.Name, must[*tensor.Dense](t)(v.Weight.Dense()))
	}
	for _, n := range g.Nodes {
		for i, v := range n.Inputs {
			n.Inputs[i] = read(v)
		}
		if n.Op == Put {
			replacePut(t, n)
		}
		if err := target.Evaluate(withMethods{graphtest.Portable}, n); err != nil {
			t.Fatal(n.Explain(err))
		}
	}
	for _, v := range g.Outputs {
		outputs = append(outputs, read(v).Const)
	}
	return outputs
}

// replacePut turns a Put, which only the planner implements, into a Concat of the tiles so far.
func replacePut(t *testing.T, n *graph.Node) {
	tile, earlier, axis := n.Inputs[0], n.Inputs[1], n.Attrs.Int("axis", 0)
	parts, filled := []*graph.Value{tile}, 0
	if earlier != nil {
		parts, filled = []*graph.Value{earlier, tile}, earlier.Shape[axis]
	}
	if from := n.Attrs.Int("from", 0); from != filled {
		t.Fatalf("a tile starts at %d, and the one before it ends at %d", from, filled)
	}
	n.Op, n.Attrs, n.Inputs = "Concat", graph.Of("axis", axis), parts
	n.Outputs[0].Shape = op.Tile{Axis: axis, To: filled + tile.Shape[axis]}.Of(tile.Shape)
}

func checkSame(t *testing.T, tiled *graph.Graph, inputs, want []*tensor.Dense, about any) {
	t.Helper()
	for i, got := range evaluateTiled(t, tiled, inputs) {
		if err := graphtest.Compare(got, want[i], 1e-5); err != nil {
			t.Fatalf("%+v: output %d: %v\n%v", about, i, err, tiled)
		}
	}
}

func TestTiledRandomGraphsEqualThePlainOnes(t *testing.T) {
	checked := 0
	for seed := range uint64(60) {
		g, inputs := graphtest.Random(seed, 12)
		tiler := newTiler(t, g, inputs)
		want := reference(t, tiler, inputs)
		for last := range tiler.graph.Nodes {
			chains := tiler.chainsEndingAt(last)
			if len(chains) == 0 {
				continue
			}
			c := chains[len(chains)-1] // the longest, with the most tiles
			if tiled := tiler.emit([]Chain{c}); tiled != nil {
				checkSame(t, tiled, inputs, want, []any{seed, c})
				checked++
			}
		}
	}
	if checked < 100 {
		t.Errorf("only %d chains could be tiled", checked)
	}
}

// The first and last tiles read padding where the others read a halo, and the sizes do not divide evenly.
func TestEdgeTiles(t *testing.T) {
	for name, body := range map[string]string{
		"padded":        "Conv(Conv(x, weight[4,2,3,3], pads=[1,1,1,1]), weight[2,4,3,3], pads=[1,1,1,1])",
		"unevenly":      "Conv(Relu(x), weight[2,2,4,4], pads=[3,0,1,2])",
		"strided":       "Conv(Relu(x), weight[2,2,3,3], pads=[1,1,1,1], strides=[2,2])",
		"dilated":       "Conv(Relu(x), weight[2,2,3,3], pads=[2,2,2,2], dilations=[2,2])",
		"pooled":        "AveragePool(MaxPool(x, kernel_shape=[3,3], pads=[1,1,1,1]), kernel_shape=[3,3], pads=[1,1,1,1])",
		"with a bypass": "Add(x, Conv(Relu(x), weight[2,2,5,5], pads=[2,2,2,2]))",
	} {
		t.Run(name, func(t *testing.T) {
			tiler, inputs := parse(t, "input x float32[1,2,23,17]\nreturn "+body)
			want, nodes := reference(t, tiler, inputs), len(tiler.graph.Nodes)
			for axis := 2; axis < 4; axis++ {
				for _, tiles := range []int{2, 3, 7, want[0].Shape[axis]} {
					c := Chain{Nodes: nodes, Axis: axis, Tiles: tiles, last: nodes - 1}
					tiled := tiler.emit([]Chain{c})
					if tiled == nil {
						t.Fatalf("%+v was not tiled", c)
					}
					checkSame(t, tiled, inputs, want, c)
				}
			}
		})
	}
}

func TestTilesCoverAnAxisExactly(t *testing.T) {
	for size := 1; size <= 600; size++ {
		for tiles := 1; tiles <= min(size, 256); tiles++ {
			end := 0
			for k := range tiles {
				tile := nthTile(tensor.Shape{size}, 0, k, tiles)
				if tile.From != end || tile.To <= tile.From {
					t.Fatalf("size %d: tile %d of %d is %+v, after one that ends at %d", size, k, tiles, tile, end)
				}
				end = tile.To
			}
			if end != size {
				t.Fatalf("size %d: %d tiles end at %d", size, tiles, end)
			}
		}
	}
}

func TestUnion(t *testing.T) {
	a := op.Tile{Axis: 1, From: 2, To: 4}
	if got, want := union(a, op.Tile{Axis: 1, From: 6, To: 9}), (op.Tile{Axis: 1, From: 2, To: 9}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := union(a, op.Tile{Axis: 0, From: 2, To: 4}); !got.Whole() {
		t.Errorf("tiles along different axes gave %+v, not the whole tensor", got)
	}
}

func TestChoiceOfChains(t *testing.T) {
	// Only the value between the two MatMuls is large: 256 KiB, against 4 KiB for the others.
	tiler, inputs := parse(t, `input x float32[128,8]
		wide = MatMul(Cos(x), weight[8,512])
		return Softmax(MatMul(wide, weight[512,8]), axis=0)`)
	want := reference(t, tiler, inputs)

	if _, _, chains := fit([]*Tiler{tiler}, tiler.Peak()); len(chains) != 0 {
		t.Errorf("a graph that fits was tiled: %+v", chains)
	}
	fewerTiles := 1
	for _, goal := range []int64{160 << 10, 80 << 10, 32 << 10} {
		tiled, _, chains := fit([]*Tiler{tiler}, goal)
		if len(chains) != 1 || chains[0].Nodes != 2 || chains[0].Axis != 0 || chains[0].Tiles <= fewerTiles {
			t.Fatalf("goal %d: want the two MatMuls in over %d tiles of rows, got %+v", goal, fewerTiles, chains)
		}
		fewerTiles = chains[0].Tiles
		if slices.ContainsFunc(tiled.Nodes, func(n *graph.Node) bool { return int64(n.Outputs[0].Bytes()) > goal }) {
			t.Errorf("goal %d: a value is larger than the goal in\n%v", goal, tiled)
		}
		checkSame(t, tiled, inputs, want, goal)
	}
	if tiled, _, chains := fit([]*Tiler{tiler}, 1<<10); tiled != nil {
		t.Errorf("a goal below the size of the output was met by %+v", chains)
	}
}

func TestFitChoosesTheGraphThatCanBeTiled(t *testing.T) {
	// Normalising along both axes in turn needs all of the large value at once.
	untileable, _ := parse(t, "input x float32[128,8]\nreturn MatMul(Softmax(Softmax(MatMul(x, weight[8,512]), axis=0), axis=1), weight[512,8])")
	tileable, _ := parse(t, "input x float32[128,8]\nreturn MatMul(Softmax(MatMul(x, weight[8,512]), axis=1), weight[512,8])")
	if tiled, _, chains := fit([]*Tiler{untileable}, 128<<10); tiled != nil {
		t.Errorf("a reduced axis was tiled: %+v", chains)
	}
	if tiled, index, _ := fit([]*Tiler{untileable, tileable}, 128<<10); tiled == nil || index != 1 {
		t.Errorf("got graph %d, want 1", index)
	}
}

// withMethods binds a node with the order of summation that it has recorded, as the planner does.
type withMethods struct{ target.Target }

func (d withMethods) Host() target.Target { return d }

func (d withMethods) Bind(b *target.Binding) error {
	b.Method = graph.Get[any](b.Node.Attrs, "method", nil)
	return d.Target.Bind(b)
}
