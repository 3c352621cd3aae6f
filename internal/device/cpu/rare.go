package cpu

import (
	"cmp"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindRunning, "CumSum", "CumProd")
	register(bindDistinct, "Distinct")
	register(bindDet, "Det")
	register(bindFourier, "Fourier")
	register(bindRandom, "Random")
}

func (typed[T]) running(dst, src []byte, first, step, n int, product, exclusive bool) {
	out, in, total := tensor.As[T](dst), tensor.As[T](src), T(0)
	if product {
		total = 1
	}
	for at := first; n > 0; n, at = n-1, at+step {
		before := total
		if total += in[at]; product {
			total = before * in[at]
		}
		if out[at] = total; exclusive {
			out[at] = before
		}
	}
}

func bindRunning(b *binder) {
	n, out, axis := b.Node, b.Out[0], op.RunningAxis(b.Node)
	b.rowMajor(0)
	b.unread(1)
	b.In[0].Overwrite = true
	k, lines, length, first, step := numerics[n.Inputs[0].Type], without(out, axis), out.Shape[axis], 0, out.Strides[axis]
	if n.Attrs.Flag("reverse") {
		first, step = (length-1)*step, -step
	}
	product, exclusive := n.Op == "CumProd", n.Attrs.Flag("exclusive")
	b.ranges(lines.Shape.Len(), b.width(2*out.Shape.Len()), func(c *target.Call, from, to, _ int) {
		for line := from; line < to; line++ {
			k.running(c.Out[0], c.In[0], lines.Offset(line)+first, step, length, product, exclusive)
		}
	})
}

func (typed[T]) compare(a, b []byte) int { return slices.Compare(tensor.As[T](a), tensor.As[T](b)) }

func bindDistinct(b *binder) {
	x, sorted := b.Node.Inputs[0], b.Node.Attrs.Int("sorted", 1) != 0
	rows, size, k := x.Shape[0], tensor.Bytes(x.Type, x.Shape[1]), numerics[x.Type]
	room := b.reserve(2*rows, 1)
	b.plainly(func(c *target.Call, _, _ []*tensor.Dense) error {
		compare := func(i, j int) int { return k.compare(c.In[0][i*size:][:size], c.In[0][j*size:][:size]) }
		order, firsts, which, counts := room.ints(c, 0)[:rows], tensor.As[int](c.Out[1])[:0], tensor.As[int](c.Out[2]), tensor.As[int](c.Out[3])
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(i, j int) int { return cmp.Or(compare(i, j), i-j) })
		for at, i := range order {
			if at == 0 || compare(order[at-1], i) != 0 {
				firsts = append(firsts, i)
			}
			which[i] = firsts[len(firsts)-1]
		}
		if tensor.As[int](c.Out[0])[0] = len(firsts); !sorted {
			slices.Sort(firsts)
		}
		for number, i := range firsts {
			order[i], counts[number] = number, 0
		}
		for i, first := range which {
			which[i] = order[first]
			counts[which[i]]++
		}
		return nil
	})
}

// bindDet eliminates with partial pivoting, in float64.
func bindDet(b *binder) {
	shape := b.In[0].Layout.Shape
	n := shape[len(shape)-1]
	room := b.reserve(2*n*n, 1)
	b.plainly(func(c *target.Call, in, out []*tensor.Dense) error {
		m, t := tensor.As[float64](room.bytes(c, 0))[:n*n], in[0].Type
		for i := range out[0].Shape.Len() {
			tensor.Convert(tensor.Float64, tensor.Raw(m), t, in[0].Data[i*n*n*t.Size():][:n*n*t.Size()])
			tensor.Convert(t, out[0].Data[i*t.Size():], tensor.Float64, tensor.Raw([]float64{determinant(m, n)}))
		}
		return nil
	})
}

func determinant(m []float64, n int) float64 {
	product := 1.0
	for col := 0; col < n && product != 0; col++ {
		pivot := m[col*n:][:n]
		for row := range slices.Chunk(m[(col+1)*n:], n) {
			if math.Abs(row[col]) > math.Abs(pivot[col]) {
				for k := range row {
					row[k], pivot[k] = -pivot[k], row[k]
				}
			}
			for k, factor := col+1, row[col]/pivot[col]; k < n && row[col] != 0; k++ {
				row[k] -= factor * pivot[k]
			}
		}
		product *= pivot[col]
	}
	return product
}

// fourier transforms every step-th element of src into dst, splitting by the smallest factor of its length.
// Turns has the roots of unity of the whole transform, and spare is as long.
func fourier(dst, src, turns, spare []complex128, step int) {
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
		fourier(dst[r*part:][:part], src[r*step:], turns, spare, step*factor)
	}
	for k := range spare[:n] {
		spare[k] = 0
		for r := range factor {
			spare[k] += dst[r*part+k%part] * turns[r*k%n*step]
		}
	}
	copy(dst, spare[:n])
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
	roots, room := b.reserve(4*n, 1), b.reserve(3*4*n, width)
	b.serial(func(c *target.Call) {
		for k, turns := 0, tensor.As[complex128](roots.bytes(c, 0)); k < n; k++ {
			turns[k] = cmplx.Rect(1, sign*float64(k)/float64(n))
		}
	})
	b.ranges(lines, width, func(c *target.Call, first, end, slot int) {
		all := tensor.As[complex128](room.bytes(c, slot))
		src, dst, spare := all[:n], all[n:2*n], all[2*n:3*n]
		parts := tensor.As[float64](tensor.Raw(spare))
		for line := first; line < end; line++ {
			given := min(from[0], n)
			tensor.Convert(tensor.Float64, tensor.Raw(parts), t, c.In[0][line*from.Len()*t.Size():][:given*from[1]*t.Size()])
			clear(src)
			for k := range given {
				if src[k] = complex(parts[k*from[1]], 0); from[1] == 2 {
					src[k] += complex(0, parts[2*k+1])
				}
			}
			for k := n/2 + 1; k < n && to[1] == 1; k++ { // the half that a real signal implies
				src[k] = cmplx.Conj(src[n-k])
			}
			fourier(dst, src, tensor.As[complex128](roots.bytes(c, 0)), spare, 1)
			for i := range to.Len() {
				parts[i] = scale * [2]float64{real(dst[i/to[1]]), imag(dst[i/to[1]])}[i%to[1]]
			}
			tensor.Convert(t, c.Out[0][line*to.Len()*t.Size():], tensor.Float64, tensor.Raw(parts[:to.Len()]))
		}
	})
}

func bindRandom(b *binder) {
	b.unread(0)
	attrs := b.Node.Attrs
	b.serial(func(c *target.Call) {
		seed := rand.Uint64()
		if attrs.Has("seed") {
			seed = uint64(math.Float32bits(attrs.Float("seed", 0)))
		}
		random, out, normal := rand.New(rand.NewPCG(mix(seed), 0)), floats(c.Out[0]), attrs.Flag("normal")
		for i := range out {
			if out[i] = random.Float32(); normal {
				out[i] = float32(random.NormFloat64())
			}
		}
	})
}
