package tile

import (
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// A tile must keep the method of the whole convolution, and place its blocks of outputs where the whole has them.
func TestTilesOfEachConvolutionMethodKeepTheBits(t *testing.T) {
	for _, c := range []struct {
		body     string
		inBlocks bool
	}{
		{"Conv(Conv(x, weight[16,16,3,3], pads=[1,1,1,1]), weight[16,16,3,3])", true},
		{"Conv(x, weight[16,16,3,3], pads=[2,1,2,2], dilations=[2,2])", true},
		{"ConvTranspose(x, weight[16,16,3,3], pads=[1,1,0,1])", true},
		{"ConvTranspose(x, weight[16,16,3,3], pads=[0,0,3,4])", true},
		{"Conv(x, weight[4,16,3,3], pads=[9,9,9,9], dilations=[9,9])", false},
		{"Conv(x, weight[16,1,5,5], pads=[2,2,2,2], group=16)", false},
		{"Conv(x, weight[16,2,4,7], pads=[2,3,2,3], group=8)", false},
		{"Conv(x, weight[1,16,3,5], pads=[1,2,1,2])", false},
		{"ConvTranspose(x, weight[16,2,4,5], strides=[2,2], pads=[1,1,1,1])", false},
		{"AveragePool(x, kernel_shape=[5,5], pads=[2,2,2,2])", false},
	} {
		t.Run(c.body, func(t *testing.T) {
			tiler, data := parse(t, "input x float32[1,16,23,29]\nreturn "+c.body)
			nodes := tiler.graph.Nodes
			want, last := reference(t, tiler, data), len(nodes)-1
			for _, n := range nodes {
				b := target.NewBinding(n)
				if err := graphtest.Portable.Bind(b); err == nil && b.Method != nil {
					n.Attrs = n.Attrs.With("method", b.Method)
				}
			}
			if inBlocks := graph.Get(nodes[last].Attrs, "method", op.ColumnBlocks(0)) > 0; inBlocks != c.inBlocks {
				t.Fatalf("computed in blocks is %v", inBlocks)
			}
			for _, split := range [][2]int{{2, 7}, {3, 3}, {3, 5}} {
				chain := Chain{Nodes: len(nodes), Axis: split[0], Tiles: split[1], last: last}
				checkSameBits(t, tiler.emit([]Chain{chain}), data, want, chain)
			}
		})
	}
}
