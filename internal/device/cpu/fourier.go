package cpu

import (
	"math"
	"math/cmplx"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindFourier, "Fourier")
	register(bindFrames, "Frames")
}

// bindFrames copies from a view of the signal in which the frames overlap.
func bindFrames(b *binder) {
	strides := b.In[0].Layout.Strides
	frames := tensor.Layout{Shape: b.Out[0].Shape, Strides: []int{strides[0], strides[1] * b.Node.Attrs.Int("step", 0), strides[1], strides[2]}}
	b.move(b.Node.Inputs[0].Type, 0, frames, 0, b.Out[0])
}

// fourier writes to dst the discrete Fourier transform of every step-th element of src, by mixed-radix
// Cooley-Tukey. twiddles holds the roots of unity of the whole transform, and scratch has the same
// length.
func fourier(dst, src, twiddles, scratch []complex128, step int) {
	n, factor := len(dst), 2
	if n == 1 {
		dst[0] = src[0]
		return
	}
	for n%factor != 0 {
		factor++
	}
	part := n / factor
	for r := range factor {
		fourier(dst[r*part:][:part], src[r*step:], twiddles, scratch, step*factor)
	}
	for k := range scratch[:n] {
		scratch[k] = 0
		for r := range factor {
			scratch[k] += dst[r*part+k%part] * twiddles[r*k%n*step]
		}
	}
	copy(dst, scratch[:n])
}

func bindFourier(b *binder) {
	b.rowMajor(0)
	t, from, to := b.Node.Inputs[0].Type, b.In[0].Layout.Shape, b.Out[0].Shape
	from, to, lines := from[len(from)-2:], to[len(to)-2:], to[:len(to)-2].Len()
	n, inverse := b.Node.Attrs.Int("length", 0), b.Node.Attrs.Flag("inverse")
	width, sign, scale := b.width(lines*n*100), -2*math.Pi, 1.0
	if inverse {
		sign, scale = -sign, 1/float64(n)
	}
	roots, buffer := b.reserve(4*n, 1), b.reserve(3*4*n, width)
	b.serial(func(c *target.Call) {
		for k, twiddles := 0, tensor.As[complex128](roots.bytes(c, 0)); k < n; k++ {
			twiddles[k] = cmplx.Rect(1, sign*float64(k)/float64(n))
		}
	})
	b.ranges(lines, width, func(c *target.Call, first, end, slot int) {
		all := tensor.As[complex128](buffer.bytes(c, slot))
		src, dst, scratch := all[:n], all[n:2*n], all[2*n:3*n]
		parts := tensor.As[float64](tensor.Raw(scratch))
		for line := first; line < end; line++ {
			given := min(from[0], n)
			tensor.Convert(tensor.Float64, tensor.Raw(parts), t, c.In[0][line*from.Len()*t.Size():][:given*from[1]*t.Size()])
			clear(src)
			for k := range given {
				src[k] = complex(parts[k*from[1]], 0)
				if from[1] == 2 {
					src[k] += complex(0, parts[2*k+1])
				}
			}
			for k := n/2 + 1; k < n && to[1] == 1; k++ { // the half that a real signal implies
				src[k] = cmplx.Conj(src[n-k])
			}
			fourier(dst, src, tensor.As[complex128](roots.bytes(c, 0)), scratch, 1)
			for i := range to.Len() {
				parts[i] = scale * [2]float64{real(dst[i/to[1]]), imag(dst[i/to[1]])}[i%to[1]]
			}
			tensor.Convert(t, c.Out[0][line*to.Len()*t.Size():], tensor.Float64, tensor.Raw(parts[:to.Len()]))
		}
	})
}
