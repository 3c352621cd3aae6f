package bench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// A layer is one case of BenchmarkSweep.
type layer struct {
	name    string
	graph   string  // in the form that graphtest.Parse reads
	flops   float64 // of its plain definition, not counting products with padding
	weights int     // elements
}

func sweptLayers() []layer {
	return slices.Concat(denseConvLayers(), groupedConvLayers(), transposedConvLayers(), poolLayers(), matMulLayers(), resizeLayers(), rowLayers())
}

func list(values ...int) string { return strings.ReplaceAll(fmt.Sprint(values), " ", ",") }

func cube(rank, side int) []int { return slices.Repeat([]int{side}, rank) }

// onImage returns a graph that applies a call to an image x. Its input and result have their channels last,
// as they do between the layers of a network, so that the time is not that of changing the layout.
func onImage(channels int, size []int, call string) string {
	space := tensor.Axes(len(size) + 2)
	first, last := slices.Concat([]int{0, len(size) + 1}, space[1:len(size)+1]), slices.Concat([]int{0}, space[2:], []int{1})
	return fmt.Sprintf("input image float32%s\nx = Transpose(image, perm=%s)\nreturn Transpose(%s, perm=%s)",
		list(slices.Concat([]int{1}, size, []int{channels})...), list(first...), call, list(last...))
}

// A conv is a convolution that is padded to keep the image's size, apart from its stride.
type conv struct {
	in, out, groups  int
	size, kernel     []int
	stride, dilation int
	unpadded         bool
}

func (c conv) layer() layer {
	c.groups, c.stride, c.dilation = max(c.groups, 1), max(c.stride, 1), max(c.dilation, 1)
	pads, products := make([]int, len(c.size)), float64(c.out*c.in/c.groups)
	for axis, size := range c.size {
		reach, inside := (c.kernel[axis]-1)*c.dilation+1, 0
		if !c.unpadded {
			pads[axis] = reach / 2
		}
		for start := -pads[axis]; start+reach <= size+pads[axis]; start += c.stride {
			for at := start; at < start+reach; at += c.dilation {
				if at >= 0 && at < size {
					inside++
				}
			}
		}
		products *= float64(inside)
	}
	filters := tensor.Shape(slices.Concat([]int{c.out, c.in / c.groups}, c.kernel))
	call := fmt.Sprintf("Conv(x, weight%s, weight[%d], group=%d, strides=%s, dilations=%s, pads=%s)", list(filters...), c.out, c.groups,
		list(cube(len(pads), c.stride)...), list(cube(len(pads), c.dilation)...), list(slices.Concat(pads, pads)...))
	name := fmt.Sprintf("Conv %d>%d size%s kernel%s", c.in, c.out, list(c.size...), list(c.kernel...))
	for i, value := range []int{c.groups, c.stride, c.dilation} {
		if value > 1 {
			name += fmt.Sprintf(" %s=%d", []string{"groups", "stride", "dilation"}[i], value)
		}
	}
	if c.unpadded {
		name += " unpadded"
	}
	return layer{name, onImage(c.in, c.size, call), 2 * products, filters.Len()}
}

func layersOf(convs []conv) (all []layer) {
	for _, c := range convs {
		all = append(all, c.layer())
	}
	return all
}

func denseConvLayers() []layer {
	var all []conv
	for _, stage := range [][2]int{{8, 160}, {16, 160}, {24, 96}, {32, 128}, {64, 56}, {96, 40}, {128, 28}, {256, 14}, {512, 7}} {
		channels, size := stage[0], cube(2, stage[1])
		for _, kernel := range [][]int{{1, 1}, {3, 3}, {5, 5}, {1, 7}, {3, 1}} {
			all = append(all, conv{in: channels, out: channels, size: size, kernel: kernel})
		}
		all = append(all, conv{in: channels, out: 2 * channels, size: size, kernel: cube(2, 3), stride: 2})
	}
	for _, dilation := range []int{2, 4, 6, 12, 24, 36} {
		all = append(all,
			conv{in: 256, out: 128, size: cube(2, 33), kernel: cube(2, 3), dilation: dilation},
			conv{in: 32, out: 32, size: cube(2, 96), kernel: cube(2, 3), dilation: dilation},
			conv{in: 64, out: 64, size: []int{4000}, kernel: []int{3}, dilation: dilation * dilation})
	}
	for _, ends := range [][2]int{{1, 32}, {3, 16}, {3, 64}, {64, 1}, {64, 3}, {32, 21}} {
		for _, side := range []int{1, 3, 7} {
			all = append(all, conv{in: ends[0], out: ends[1], size: cube(2, 128), kernel: cube(2, side)})
		}
	}
	return layersOf(append(all,
		conv{in: 64, out: 64, size: cube(2, 58), kernel: cube(2, 3), unpadded: true},
		conv{in: 256, out: 256, size: cube(2, 40), kernel: cube(2, 3)},
		conv{in: 512, out: 512, size: cube(2, 20), kernel: cube(2, 3)},
		conv{in: 128, out: 128, size: cube(2, 8), kernel: cube(2, 7)},
		conv{in: 256, out: 256, size: cube(2, 2), kernel: cube(2, 3)},
		conv{in: 256, out: 512, size: cube(2, 28), kernel: cube(2, 1), stride: 2},
		conv{in: 3, out: 64, size: cube(2, 224), kernel: cube(2, 7), stride: 2},
		conv{in: 3, out: 384, size: cube(2, 224), kernel: cube(2, 16), stride: 16, unpadded: true},
		conv{in: 1, out: 256, size: []int{16000}, kernel: []int{10}, stride: 5, unpadded: true},
		conv{in: 80, out: 256, size: []int{1000}, kernel: []int{3}},
		conv{in: 128, out: 128, size: []int{1000}, kernel: []int{11}, dilation: 5},
		conv{in: 3, out: 32, size: []int{8, 56, 56}, kernel: []int{3, 7, 7}, stride: 2},
		conv{in: 16, out: 32, size: cube(3, 24), kernel: cube(3, 3)},
		conv{in: 64, out: 64, size: []int{8, 14, 14}, kernel: cube(3, 3)},
		conv{in: 64, out: 64, size: []int{8, 28, 28}, kernel: []int{3, 1, 1}},
		conv{in: 128, out: 128, size: cube(3, 4), kernel: cube(3, 3)}))
}

func groupedConvLayers() []layer {
	var all []conv
	for _, stage := range [][2]int{{32, 112}, {128, 56}, {240, 28}, {672, 14}, {1024, 7}} {
		c := conv{in: stage[0], out: stage[0], groups: stage[0], size: cube(2, stage[1])}
		for _, form := range [][3]int{{3, 1, 1}, {3, 2, 1}, {3, 1, 2}, {5, 1, 1}, {5, 2, 1}, {7, 1, 1}, {13, 1, 1}} {
			c.kernel, c.stride, c.dilation = cube(2, form[0]), form[1], form[2]
			all = append(all, c)
		}
	}
	for _, width := range []int{2, 4, 8, 16, 24, 32} {
		for stride := 1; stride <= 2; stride++ {
			all = append(all, conv{in: 192, out: 192, groups: 192 / width, size: cube(2, 28), kernel: cube(2, 3), stride: stride})
		}
	}
	return layersOf(append(all,
		conv{in: 240, out: 240, groups: 3, size: cube(2, 28), kernel: cube(2, 1)},
		conv{in: 64, out: 128, groups: 64, size: cube(2, 56), kernel: cube(2, 3)},
		conv{in: 256, out: 256, groups: 256, size: cube(2, 33), kernel: cube(2, 3), dilation: 12},
		conv{in: 256, out: 256, groups: 256, size: []int{1000}, kernel: []int{31}},
		conv{in: 256, out: 256, groups: 16, size: []int{200}, kernel: []int{128}},
		conv{in: 54, out: 54, groups: 54, size: []int{8, 28, 28}, kernel: cube(3, 3)}))
}

func transposedConvLayers() (all []layer) {
	for _, c := range []struct{ in, out, groups, rank, side, kernel, stride int }{
		{64, 32, 1, 2, 64, 2, 2}, {64, 32, 1, 2, 64, 3, 2}, {64, 32, 1, 2, 64, 4, 2}, {64, 64, 1, 2, 48, 3, 1}, {512, 256, 1, 2, 8, 4, 2},
		{512, 256, 1, 2, 4, 4, 2}, {64, 3, 1, 2, 64, 4, 2}, {21, 21, 1, 2, 28, 16, 8}, {64, 64, 64, 2, 48, 4, 2},
		{256, 128, 1, 1, 200, 16, 8}, {32, 16, 1, 1, 8000, 4, 2}, {64, 32, 1, 3, 12, 2, 2},
	} {
		size, filters := cube(c.rank, c.side), tensor.Shape(slices.Concat([]int{c.in, c.out / c.groups}, cube(c.rank, c.kernel)))
		call := fmt.Sprintf("ConvTranspose(x, weight%s, group=%d, strides=%s, pads=%s)",
			list(filters...), c.groups, list(cube(c.rank, c.stride)...), list(cube(2*c.rank, (c.kernel-c.stride)/2)...))
		name := fmt.Sprintf("ConvTranspose %d>%d size%s kernel=%d stride=%d groups=%d", c.in, c.out, list(size...), c.kernel, c.stride, c.groups)
		all = append(all, layer{name, onImage(c.in, size, call), float64(2 * filters.Len() * tensor.Shape(size).Len()), filters.Len()})
	}
	return all
}

func poolLayers() (all []layer) {
	for _, op := range []string{"MaxPool", "AveragePool"} {
		for _, c := range []struct{ channels, rank, side, kernel, stride int }{
			{64, 2, 112, 2, 2}, {64, 2, 112, 3, 2}, {256, 2, 28, 3, 1}, {256, 2, 40, 5, 1}, {256, 2, 40, 13, 1}, {256, 2, 48, 8, 8},
			{3, 2, 400, 2, 2}, {128, 1, 8000, 4, 4}, {32, 3, 32, 2, 2}, {64, 3, 24, 3, 2},
		} {
			size := cube(c.rank, c.side)
			call := fmt.Sprintf("%s(x, kernel_shape=%s, strides=%s, pads=%s)",
				op, list(cube(c.rank, c.kernel)...), list(cube(c.rank, c.stride)...), list(cube(2*c.rank, c.kernel%2*c.kernel/2)...))
			name := fmt.Sprintf("%s %d size%s kernel=%d stride=%d", op, c.channels, list(size...), c.kernel, c.stride)
			all = append(all, layer{name: name, graph: onImage(c.channels, size, call)})
		}
	}
	return all
}

func matMulLayers() (all []layer) {
	for _, rows := range []int{1, 2, 7, 16, 50, 400} {
		for _, size := range [][2]int{{768, 768}, {4096, 256}, {64, 4000}, {1000, 10}} {
			depth, cols := size[0], size[1]
			graph := fmt.Sprintf("input x float32[%d,%d]\nreturn MatMul(x, weight[%[2]d,%d])", rows, depth, cols)
			if rows*depth*cols >= 500_000 { // the time of anything smaller is that of starting a run
				all = append(all, layer{fmt.Sprintf("MatMul %dx%dx%d", rows, depth, cols), graph, float64(2 * rows * depth * cols), depth * cols})
			}
		}
	}
	for _, size := range [][4]int{{1, 512, 512, 512}, {12, 128, 64, 128}, {64, 49, 32, 49}, {4000, 4, 4, 4}, {32, 1, 64, 1000}, {1, 2000, 1000, 1}} {
		graph := fmt.Sprintf("input x float32%s\ninput y float32%s\nreturn MatMul(x, y)", list(size[:3]...), list(size[0], size[2], size[3]))
		name := fmt.Sprintf("MatMul of %d pairs of inputs %dx%dx%d", size[0], size[1], size[2], size[3])
		all = append(all, layer{name: name, graph: graph, flops: float64(2 * tensor.Shape(size[:]).Len())})
	}
	return all
}

func resizeLayers() (all []layer) {
	for _, mode := range []string{"nearest", "linear", "cubic"} {
		for _, c := range []struct {
			channels, side int
			scale          float64
		}{{128, 40, 2}, {21, 32, 8}, {3, 300, 1.5}, {64, 128, 0.5}} {
			call := fmt.Sprintf("Resize(x, _, [1.0,1.0,%.1f,%.1[1]f], mode=%q)", c.scale, mode)
			name := fmt.Sprintf("Resize %s %d size[%d,%[3]d] by %g", mode, c.channels, c.side, c.scale)
			all = append(all, layer{name: name + " channels last", graph: onImage(c.channels, cube(2, c.side), call)},
				layer{name: name, graph: fmt.Sprintf("input x float32[1,%d,%d,%[2]d]\nreturn %s", c.channels, c.side, call)})
		}
	}
	return all
}

// rowLayers returns norms, softmax, reductions and transposes.
func rowLayers() (all []layer) {
	add := func(call string, shape ...int) {
		all = append(all, layer{name: call + " of " + list(shape...), graph: fmt.Sprintf("input x float32%s\nreturn %s", list(shape...), call)})
	}
	for _, cols := range []int{4, 21, 96, 768, 50000} {
		rows := 1_000_000 / cols
		add(fmt.Sprintf("LayerNormalization(x, weight[%d], weight[%[1]d])", cols), rows, cols)
		for _, call := range []string{"Softmax(x, axis=%d)", "ReduceSum(x, [%d])", "ReduceMax(x, [%d])", "ArgMax(x, axis=%d)"} {
			add(fmt.Sprintf(call, 1), rows, cols)
			add(fmt.Sprintf(call, 0), cols, rows)
		}
		add("Transpose(x)", rows, cols)
		add("Transpose(x)", cols, rows)
	}
	add("Transpose(x, perm=[0,2,1,3])", 8, 128, 12, 64)
	add("Transpose(x, perm=[0,3,1,4,2])", 16, 2, 2, 128, 128)
	for _, call := range []string{
		"InstanceNormalization(x, weight[64], weight[64])", "GroupNormalization(x, weight[64], weight[64], num_groups=8)",
		"GlobalAveragePool(x)", "GlobalMaxPool(x)", "Softmax(x, axis=1)", "LRN(x, size=5)",
	} {
		add(call, 1, 64, 128, 128)
		all = append(all, layer{name: call + " of [1,64,128,128] channels last", graph: onImage(64, cube(2, 128), call)})
	}
	return all
}
