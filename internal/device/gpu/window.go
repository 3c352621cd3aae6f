package gpu

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(float32Only(bindConv), "Conv")
	register(float32Only(bindConvTranspose), "ConvTranspose")
	register(float32Only(bindConvGrad), "ConvGrad")
	register(float32Only(bindPool), "AveragePool", "MaxPool")
	register(float32Only(bindPoolGrad), "PoolGrad")
}

// A convolution with at most this many input channels per group runs as a direct kernel, because its
// matrix products would be too small.
const fewChannels = 2

// windowOf returns the fields of Window in window.cu. For a transposed convolution they describe the
// matching forward convolution.
func windowOf(b *binder) (words []int) {
	spans := op.Spans(b.Node)
	for _, s := range slices.Concat(slices.Repeat([]op.Span{{In: 1, Out: 1, Kernel: 1, Stride: 1, Dilation: 1}}, op.MaxImageAxes-len(spans)), spans) {
		if b.Node.Op == "ConvTranspose" {
			s.In, s.Out = s.Out, s.In
		}
		b.declined = b.declined || s.Out*s.Stride+s.Reach() > maxElements
		words = append(words, s.In, s.Out, s.Kernel, s.Stride, s.Dilation, s.Before, s.After)
	}
	return words
}

// imageOf returns the fields of Image in window.cu.
func imageOf(l tensor.Layout) []int {
	return slices.Concat(l.Strides[:2], make([]int, 2+op.MaxImageAxes-len(l.Strides)), l.Strides[2:])
}

func channelsLast(shape tensor.Shape) []int { return tensor.LastOrder(len(shape), 1) }

// pixels requests a channels-last layout for an input, which is a matrix with one row per pixel.
func (b *binder) pixels(input int) view {
	if !b.has(input) {
		return view{}
	}
	return b.dense(input, channelsLast(b.In[input].Layout.Shape)...)
}

// grouped returns some rows of a table as a matrix for each group of its columns.
func grouped(at ref, first, rows, cols, groups int) matrixStack {
	return matrix(at.plus(first*cols), rows, cols/groups, cols).batched(groups, cols/groups)
}

// byGroup returns filters as a matrix for each group, with a row for each index of their first axis.
func byGroup(filters view, groups int) matrixStack {
	rows, cols := filters.Shape[0]/groups, filters.Shape[1:].Len()
	return matrix(filters.ref, rows, cols, cols).batched(groups, rows*cols)
}

// im2col calls use with matrices whose rows are the windows of input 0, for a range of output pixels
// at a time.
func (b *binder) im2col(filters tensor.Shape, pixels, groups int, use func(windows matrixStack, first int)) {
	channels := filters[1] * groups
	depth := channels * filters[2:].Len()
	if !slices.ContainsFunc(op.Spans(b.Node), func(s op.Span) bool { return s.Kernel*s.Stride > 1 || s.Before+s.After > 0 }) {
		use(grouped(b.pixels(0).ref, 0, pixels, depth, groups), 0)
		return
	}
	each := evenPartSize(pixels, b.gpu.pieceFloats/depth)
	table, window, in := b.scratch(each*depth), windowOf(b), b.input(0)
	for first := 0; first < pixels; first += each {
		rows := min(each, pixels-first)
		b.launch(kernelOf("window im2col"), rows*depth, []ref{table, in.ref}, rows*depth, first, channels, window, imageOf(in.Layout))
		use(grouped(table, 0, rows, depth, groups), first)
	}
}

// directConv adds a convolution kernel with one thread for each of count output elements, starting at
// element first.
func (b *binder) directConv(out, in view, first, count, groupInputs int, col2im bool) {
	var m mapping
	then, channels := m.then(op.Then(b.Node), "x"), out.Shape[1]
	residual := b.pixels(op.ResidualInput)
	if residual.operand != 0 {
		b.In[op.ResidualInput].Overwrite = true
	}
	f := kernelOf("window directconv", "TRANSPOSED", flag(b.Node.Op == "ConvTranspose"), "COL2IM", flag(col2im), "FUNCS", len(m.funcs), "THEN", then)
	b.launch(f, count, []ref{out.plus(first), in.ref, b.dense(1).ref, b.dense(op.BiasInput).ref, residual.plus(first)},
		count, channels, groupInputs, channels/b.Node.Attrs.Int("group", 1), windowOf(b), imageOf(in.Layout), m.funcs)
}

func bindConv(b *binder) bool {
	out, filters, groups := b.output(0, channelsLast(b.Out[0].Shape)), b.dense(1), b.Node.Attrs.Int("group", 1)
	channels := out.Shape[1]
	b.Flops = 2 * int64(out.Shape.Len()) * int64(filters.Shape[1:].Len())
	if groups > 1 && filters.Shape[1] <= fewChannels {
		b.directConv(out, b.input(0), 0, out.Shape.Len(), filters.Shape[1], false)
		return true
	}
	p := product{alpha: 1, beta: b.startFromResidual(out), count: groups}
	b.im2col(filters.Shape, out.Shape.Len()/channels, groups, func(windows matrixStack, first int) {
		b.multiply(p, grouped(out.ref, first, windows.rows, channels, groups), windows, byGroup(filters, groups).transposed())
	})
	b.finish(out, 1)
	return true
}

// Each input pixel is multiplied by all taps, and then each output gathers those that reach it.
func bindConvTranspose(b *binder) bool {
	out, filters, groups := b.output(0, channelsLast(b.Out[0].Shape)), b.dense(1), b.Node.Attrs.Int("group", 1)
	shape, groupInputs := b.In[0].Layout.Shape, filters.Shape[0]/groups
	b.Flops = 2 * int64(shape.Len()) * int64(filters.Shape[1:].Len())
	if groupInputs <= fewChannels {
		b.directConv(out, b.input(0), 0, out.Shape.Len(), groupInputs, false)
		return true
	}
	in, pixels, cols, size := b.pixels(0), shape[2:].Len(), groups*filters.Shape[1:].Len(), out.Shape[1:].Len()
	each := evenPartSize(shape[0], b.gpu.pieceFloats/(pixels*cols))
	terms := view{b.scratch(each * pixels * cols), tensor.Ordered(slices.Concat(tensor.Shape{each, cols}, shape[2:]), channelsLast(shape))}
	for first := 0; first < shape[0]; first += each {
		images := min(each, shape[0]-first)
		b.multiply(product{alpha: 1, count: groups}, grouped(terms.ref, 0, images*pixels, cols, groups),
			grouped(in.ref, first*pixels, images*pixels, shape[1], groups), byGroup(filters, groups))
		b.directConv(out, terms, first*size, images*size, groupInputs, true)
	}
	return true
}

func bindConvGrad(b *binder) bool {
	dy, out, groups := b.pixels(1), view{b.out(0), b.Out[0]}, b.Node.Attrs.Int("group", 1)
	b.Flops = 2 * int64(dy.Shape.Len()) * int64(out.Shape[1:].Len())
	b.im2col(out.Shape, dy.Shape.Len()/dy.Shape[1], groups, func(windows matrixStack, first int) {
		p := product{alpha: 1, beta: float32(min(first, 1)), count: groups}
		b.multiply(p, byGroup(out, groups), grouped(dy.ref, first, windows.rows, dy.Shape[1], groups).transposed(), windows)
	})
	return true
}

func (b *binder) pool(gradient, largest bool, image, dy, y view) {
	out := b.output(0, channelsLast(b.Out[0].Shape))
	b.launch(kernelOf("window pool", "GRADIENT", flag(gradient), "LARGEST", flag(largest)), out.Shape.Len(), []ref{out.ref, image.ref, dy.ref, y.ref},
		out.Shape.Len(), out.Shape[1], b.Node.Attrs.Flag("count_include_pad"), windowOf(b), imageOf(image.Layout), imageOf(dy.Layout), imageOf(y.Layout))
}

func bindPool(b *binder) bool {
	in := b.input(0)
	b.pool(false, b.Node.Op == "MaxPool", in, in, in)
	return len(b.Out) == 1
}

func bindPoolGrad(b *binder) bool {
	if dy := b.input(1); b.has(2) {
		b.pool(true, true, b.input(0), dy, b.input(2))
	} else {
		b.In[0].Unread = true
		b.pool(true, false, dy, dy, dy)
	}
	return true
}
