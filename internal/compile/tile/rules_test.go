package tile

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func checkSameBits(t *testing.T, tiled *graph.Graph, inputs, want []*tensor.Dense, about any) {
	t.Helper()
	if tiled == nil {
		t.Fatalf("%+v was not tiled", about)
	}
	for i, got := range evaluateTiled(t, tiled, inputs) {
		if !got.Shape.Equal(want[i].Shape) || !reflect.DeepEqual(got.Data, want[i].Data) {
			t.Fatalf("%+v: output %d has other bits\n%v", about, i, tiled)
		}
	}
}

// Each case is tiled as one chain from Neg(x) to its end, along each of the axes that it lists. No other axis may
// give such a chain. The integers in i, j and k are from 0 to 7.
func TestEachRegionRuleKeepsTheBits(t *testing.T) {
	const inputs = `input x float32[8,9,11]
		input i int64[8,9,11]
		input j int64[8,5,1]
		input k int64[6]
		y = Neg(x)
		`
	cases := map[string][]int{
		"return ArgMax(y, axis=1)":                                                          {0, 2},
		"return ArgMin(y, axis=0, keepdims=0, select_last_index=1)":                         {0, 1},
		"a, b = TopK(y, [3], axis=1)\nreturn a, b":                                          {0, 2},
		"a, b = TopK(y, [3])\nreturn Add(Cast(b, to=1), a)":                                 {0, 1},
		"return Gather(y, k, axis=1)":                                                       {0, 2},
		"return Gather(y, 2, axis=1)":                                                       {0, 1},
		"return Gather(y, Squeeze(j), axis=1)":                                              {0, 3},
		"return GatherElements(y, i, axis=1)":                                               {0, 2},
		"return GatherElements(y, j, axis=2)":                                               {0, 1},
		"return GatherElements(x, Cast(Sign(y), to=7), axis=1)":                             {0, 1, 2},
		"return GatherND(y, j, batch_dims=1)":                                               {0, 2},
		"return GatherND(y, j)":                                                             {2, 3},
		"return ScatterElements(y, i, x, axis=1)":                                           {0, 2},
		"return ScatterND(y, int64[2,1]{5,1}, weight[2,9,11])":                              {1, 2},
		"return CumSum(y, 1, reverse=1)":                                                    {0, 2},
		"return OneHot(Cast(y, to=7), 5, [0.0,1.0])":                                        {0, 1, 2},
		"a, b = Split(y, axis=0, num_outputs=2)\nreturn Mul(a, b)":                          {0, 1, 2},
		"return Slice(y, [1,-1,2], [7,0,11], [0,1,2], [1,-2,3])":                            {0, 1, 2},
		"return Tile(y, [1,3,2])":                                                           {0, 1, 2},
		"return DFT(Unsqueeze(y, [3]), _, 2)":                                               {0, 1},
		"return STFT(Reshape(y, [1,792,1]), 7, HannWindow(16))":                             {1},
		"return STFT(Reshape(y, [8,99,1]), 9, _, 16)":                                       {0, 1},
		"return Det(Slice(Reshape(y, [8,3,3,11]), [0], [3], [3]))":                          {0, 1},
		"return Mul(y, Range(0.5, 11.0, 1.0))":                                              {0, 1, 2},
		"return Add(Neg(Reshape(y, [792])), Range(0.1, 79.25, 0.1))":                        {0},
		"return Add(y, ConstantOfShape([8,9,11], value=float32{2}))":                        {0, 1, 2},
		"return LogSoftmax(y, axis=1)":                                                      {0, 2},
		"return InstanceNormalization(y, weight[9], weight[9])":                             {0, 1},
		"return QuantizeLinear(y, 0.1, uint8{3})":                                           {0, 1, 2},
		"return GridSample(Unsqueeze(y, [1]), weight[8,4,5,2])":                             {0},
		"return GridSample(Unsqueeze(x, [0]), Unsqueeze(Slice(y, [0], [2], [2]), [0]))":     {2, 3},
		"return RoiAlign(Unsqueeze(y, [0]), float32[1,4]{0,1,5,7}, [0])":                    {1},
		"return MaxRoiPool(Unsqueeze(y, [0]), float32[1,5]{0,0,1,5,7}, pooled_shape=[2,2])": {1},
	}
	for _, mode := range []string{"constant", "reflect", "edge", "wrap"} {
		for _, pads := range []string{"[1,2,3,3,0,1]", "[-2,20,4,3,30,-3]"} {
			cases[fmt.Sprintf("return Pad(y, %s, mode=%q)", pads, mode)] = []int{0, 1, 2}
		}
		cases[fmt.Sprintf("return Pad(Sin(Pad(y, [1,1,1,1,1,1], mode=%q)), [2,2,2,2,2,2], mode=%[1]q)", mode)] = []int{0, 1, 2}
	}
	for body, axes := range cases {
		t.Run(body, func(t *testing.T) {
			tiler, data := parse(t, inputs+body)
			nodes := tiler.graph.Nodes
			want, last := reference(t, tiler, data), len(nodes)-1
			for _, n := range nodes { // as the planner does, fix the order of summation before tiling
				b := target.NewBinding(n)
				if err := graphtest.Portable.Bind(b); err == nil && b.Method != nil {
					n.Attrs = n.Attrs.With("method", b.Method)
				}
			}
			first := slices.IndexFunc(nodes, func(n *graph.Node) bool { return n.Op == "Neg" })
			tiler.peak = 1 << 30 // so that anything may be hoisted
			for axis, size := range nodes[last].Outputs[0].Shape {
				for _, tiles := range []int{2, 3, size} {
					if size == 1 || tiles > min(size, 60) {
						continue
					}
					c := Chain{Nodes: last + 1 - first, Axis: axis, Tiles: tiles, last: last}
					tiled := tiler.emit([]Chain{c})
					through := tiled != nil && slices.ContainsFunc(tiled.Nodes, func(n *graph.Node) bool { return n.Op == "Neg" && n.Attrs.Has(Tiled) })
					if through != slices.Contains(axes, axis) {
						t.Errorf("%+v: tiled from end to end is %v", c, through)
					}
					if tiled != nil {
						checkSameBits(t, tiled, data, want, c)
					}
				}
			}
		})
	}
}

// The scores have many ties and some NaNs, and the groups do not divide the axis.
func TestRankingInTwoRoundsKeepsTheResult(t *testing.T) {
	for _, body := range []string{
		"return ArgMax(y, axis=1)", "return ArgMax(y, axis=-2, keepdims=0, select_last_index=1)",
		"return ArgMin(y, axis=1)", "return ArgMin(y, axis=1, select_last_index=1)",
		"return TopK(y, [3], axis=1)", "a, b = TopK(y, [20], axis=1)\nreturn a, b", "a, b = TopK(y, [5], axis=1, largest=0)\nreturn b",
	} {
		for _, scores := range []string{"Round(x)", "Round(Sqrt(Add(x, 5.0)))"} {
			tiler, inputs := parse(t, "input x float32[2,2003,3]\ny = "+scores+"\n"+body)
			want, split := reference(t, tiler, inputs), SplitRankings(tiler.graph)
			tiler = New(split, make([]Usage, len(split.Nodes)))
			last := slices.IndexFunc(split.Nodes, func(n *graph.Node) bool { return n.Op == "GroupTopK" })
			for _, axis := range []int{0, 1, 3} {
				c := Chain{Nodes: last + 1, Axis: axis, Tiles: 2 + axis%2, last: last}
				checkSameBits(t, tiler.emit([]Chain{c}), inputs, want, body)
			}
		}
	}
}
