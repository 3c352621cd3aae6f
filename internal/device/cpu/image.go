package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Kernels see every image as having three spatial axes, the first ones of size 1.
const (
	deep = iota
	high
	wide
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

func (w *window) taps() int { return w[deep].Kernel * w[high].Kernel * w[wide].Kernel }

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
	if m.batch, m.channel = l.Strides[0], l.Strides[1]; l.Shape[1] == 1 {
		m.channel = 1
	}
	copy(m.space[len(m.space)+2-len(l.Strides):], l.Strides[2:])
	// An axis of size 1 may have any stride. Give it that of evenly spaced pixels.
	if step, even := l.Sub(2, len(l.Shape)).Step(); even && l.Shape[len(l.Shape)-1] == 1 {
		m.space[wide] = step
	}
	return m
}

// ascends reports whether channels are consecutive, and pixels, lines and planes follow each other.
func (m *image) ascends(w *window) bool {
	extent := 1
	for axis := wide; axis >= deep; axis-- {
		if w[axis].In > 1 && m.space[axis] < extent {
			return false
		}
		extent += (w[axis].In - 1) * m.space[axis]
	}
	return m.channel == 1
}

func (m *image) offset(n, d, h, w int) int {
	return n*m.batch + d*m.space[deep] + h*m.space[high] + w*m.space[wide]
}

// pixels returns the matrix with a row for each pixel from a position on.
func (m *image) pixels(data []float32, n, d, h, w int) kernel.Matrix {
	if data == nil {
		return kernel.Matrix{}
	}
	return kernel.Matrix{Data: data[m.offset(n, d, h, w):], Stride: m.space[wide]}
}

func channelsLast(l tensor.Layout) []int { return tensor.LastOrder(len(l.Shape), 1) }

// pixelsOf asks for an input with consecutive channels and evenly spaced pixels.
func (b *binder) pixelsOf(input int) tensor.Layout {
	l := b.In[input].Layout
	_, even := l.Sub(2, len(l.Shape)).Step()
	return b.need(input, even && l.Contiguous(1), channelsLast(l))
}

// imageResult lays out the output with channels last, and the residual, or else the output again, likewise.
func (b *binder) imageResult() (out, residual tensor.Layout) {
	out = b.spaced(channelsLast(b.Out[0]))
	b.rowMajor(op.BiasInput)
	if !b.has(op.ResidualInput) {
		return out, out
	}
	return out, b.pixelsOf(op.ResidualInput)
}
