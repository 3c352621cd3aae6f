package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Kernels give every image three spatial axes: depth, height and width. An image with fewer has
// leading axes of size 1.
const (
	axisD = iota
	axisH
	axisW
)

type window [op.MaxImageAxes]op.Span

func windowOf(b *binder) (w window) {
	for i := range w {
		w[i] = op.Span{In: 1, Out: 1, Kernel: 1, Stride: 1, Dilation: 1}
	}
	spans := op.Spans(b.Node)
	copy(w[len(w)-len(spans):], spans)
	return w
}

func (w *window) taps() int { return w[axisD].Kernel * w[axisH].Kernel * w[axisW].Kernel }

// padded reports whether any window reaches outside the input.
func (w *window) padded() bool {
	return slices.ContainsFunc(w[:], func(s op.Span) bool { return s.Before > 0 || (s.Out-1)*s.Stride+s.Reach() > s.In })
}

// An image is the strides of a tensor whose axes are batch, channel and space.
type image struct {
	batch, channel int
	space          [op.MaxImageAxes]int
}

func imageOf(l tensor.Layout) (m image) {
	m.batch, m.channel = l.Strides[0], l.Strides[1]
	if l.Shape[1] == 1 {
		m.channel = 1
	}
	copy(m.space[len(m.space)+2-len(l.Strides):], l.Strides[2:])
	// An axis of size 1 may have any stride. Give it that of evenly spaced pixels.
	if step, even := l.Sub(2, len(l.Shape)).Step(); even && l.Shape[len(l.Shape)-1] == 1 {
		m.space[axisW] = step
	}
	return m
}

// isChannelsLast reports whether channels are consecutive, and pixels, lines and planes follow each other.
func (m *image) isChannelsLast(w *window) bool {
	extent := 1
	for axis := axisW; axis >= axisD; axis-- {
		if w[axis].In > 1 && m.space[axis] < extent {
			return false
		}
		extent += (w[axis].In - 1) * m.space[axis]
	}
	return m.channel == 1
}

func (m *image) offset(n, d, h, w int) int {
	return n*m.batch + d*m.space[axisD] + h*m.space[axisH] + w*m.space[axisW]
}

// pixels returns a matrix with one row per pixel, starting at the given position.
func (m *image) pixels(data []float32, n, d, h, w int) kernel.Matrix {
	if data == nil {
		return kernel.Matrix{}
	}
	return kernel.Matrix{Data: data[m.offset(n, d, h, w):], Stride: m.space[axisW]}
}

func channelsLast(l tensor.Layout) []int { return tensor.LastOrder(len(l.Shape), 1) }

// pixelsOf requests an input with consecutive channels and evenly spaced pixels.
func (b *binder) pixelsOf(input int) tensor.Layout {
	l := b.In[input].Layout
	_, even := l.Sub(2, len(l.Shape)).Step()
	return b.requireLayout(input, even && l.Contiguous(1), channelsLast(l))
}

// imageResult gives the output and the residual input channels-last layouts. If there is no residual,
// it returns the output's layout twice.
func (b *binder) imageResult() (out, residual tensor.Layout) {
	out = b.outputWithGaps(channelsLast(b.Out[0]))
	b.rowMajor(op.BiasInput)
	if !b.has(op.ResidualInput) {
		return out, out
	}
	return out, b.pixelsOf(op.ResidualInput)
}
