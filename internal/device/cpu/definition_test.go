package cpu_test

import (
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// check holds an operator, on every instruction set, to its definition written out as plain loops.
func check(t *testing.T, name string, attrs graph.Attrs, want *tensor.Dense, inputs ...*tensor.Dense) {
	t.Helper()
	for i, isa := range kernel.Available() {
		var operands []*graph.Value
		for _, d := range inputs {
			operands = append(operands, graph.Const("", d))
		}
		out, d := new(graph.Graph).Add(name, attrs, operands...), cpu.New(isa, 1+(i+want.Shape.Len())%3)
		op.Lookup(name).Infer(out.Producer)
		err := target.Evaluate(d, out.Producer)
		d.Close()
		if err == nil {
			err = graphtest.Compare(out.Const, want, 2e-5)
		}
		if err != nil {
			t.Fatalf("%s on %s, with %v, of %v and %v: %v", name, isa.Name, attrs, inputs[0].Shape, inputs[len(inputs)-1].Shape, err)
		}
	}
}

// positions yields each row-major index of a shape with its coordinates.
func positions(shape tensor.Shape) iter.Seq2[int, []int] {
	return func(yield func(int, []int) bool) {
		at := make([]int, len(shape))
		for i := 0; i < shape.Len() && yield(i, at); i++ {
			for axis := len(at) - 1; axis >= 0; axis-- {
				at[axis] = (at[axis] + 1) % shape[axis]
				if at[axis] > 0 {
					break
				}
			}
		}
	}
}

// A geometry relates a small image to a large one, which is a convolution's input or a transposed one's output.
type geometry struct {
	small, large, kernel     tensor.Shape
	strides, dilations, pads []int
}

func oneOf(random *rand.Rand, options ...int) int { return options[random.IntN(len(options))] }

func randomGeometry(random *rand.Rand) (g geometry) {
	axes, square := oneOf(random, 1, 2, 2, 2, 2, 3), random.IntN(3) == 0
	g.pads = make([]int, 2*axes)
	for axis := range axes {
		size, kernel, stride, dilation := 1+random.IntN(40/axes), oneOf(random, 1, 2, 3, 3, 5), oneOf(random, 1, 1, 2, 3), oneOf(random, 1, 1, 1, 2)
		if square {
			kernel, stride, dilation = 3, 1, 1
		}
		g.pads[axis], g.pads[axes+axis] = random.IntN(kernel/2+1), random.IntN((kernel+1)/2)
		g.small, g.kernel = append(g.small, size), append(g.kernel, kernel)
		g.strides, g.dilations = append(g.strides, stride), append(g.dilations, dilation)
		g.large = append(g.large, (size-1)*stride+(kernel-1)*dilation+1-g.pads[axis]-g.pads[axes+axis])
	}
	return g
}

func (g geometry) attrs() graph.Attrs {
	return graph.Of("kernel_shape", []int(g.kernel), "strides", g.strides, "dilations", g.dilations, "pads", g.pads)
}

// each calls visit with the row-major indices of every pair of pixels that a tap joins.
func (g geometry) each(visit func(small, large, tap int)) {
	for small, at := range positions(g.small) {
		for tap, step := range positions(g.kernel) {
			large, inside := 0, true
			for axis, size := range g.large {
				x := at[axis]*g.strides[axis] + step[axis]*g.dilations[axis] - g.pads[axis]
				large, inside = large*size+x, inside && x >= 0 && x < size
			}
			if inside {
				visit(small, large, tap)
			}
		}
	}
}

func TestConvolutionsMatchTheirDefinition(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		g, batch, groups := randomGeometry(random), oneOf(random, 1, 1, 2), oneOf(random, 1, 1, 1, 3, 21)
		fine, coarse := oneOf(random, 1, 3, 16, 33, 70), oneOf(random, 1, 5, 16, 32, 67) // channels of a group in the large and the small image
		if groups > 3 {
			fine, coarse = 1, oneOf(random, 1, 1, 2)
		}
		checkConvolution(t, random, g, batch, groups, fine, coarse, seed%3 == 0)
	}
}

// checkConvolution checks a convolution whose groups have fine channels in the large image and coarse ones in the small.
func checkConvolution(t *testing.T, random *rand.Rand, g geometry, batch, groups, fine, coarse int, transposed bool) {
	t.Helper()
	large, small := slices.Concat([]int{batch, groups * fine}, g.large), slices.Concat([]int{batch, groups * coarse}, g.small)
	filters := graphtest.Normal(random, 1, slices.Concat([]int{groups * coarse, fine}, g.kernel)...)
	name, from, to := "Conv", large, small
	if transposed {
		name, from, to = "ConvTranspose", small, large
	}
	x, bias, want := graphtest.Normal(random, 1, from...), graphtest.Normal(random, 1, to[1]), tensor.NewDense(tensor.Float32, to)
	in, w, out := tensor.As[float32](x.Data), tensor.As[float32](filters.Data), tensor.As[float32](want.Data)
	for i := range out {
		out[i] = tensor.As[float32](bias.Data)[i/to[2:].Len()%to[1]]
	}
	smallLen, largeLen, taps := g.small.Len(), g.large.Len(), g.kernel.Len()
	g.each(func(s, l, tap int) {
		for plane := range batch * groups * coarse {
			for c := range fine {
				i, o := (plane/coarse*fine+c)*largeLen+l, plane*smallLen+s
				if transposed {
					i, o = o, i
				}
				out[o] += in[i] * w[(plane%(groups*coarse)*fine+c)*taps+tap]
			}
		}
	})
	check(t, name, g.attrs().With("group", groups), want, x, filters, bias)
}

func TestPoolingMatchesItsDefinition(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		g, channels := randomGeometry(random), oneOf(random, 1, 7, 16, 37)
		if seed%5 == 0 { // large windows
			g = paddedGeometry(random, []int{1 + random.IntN(12), 1 + random.IntN(20)}, []int{oneOf(random, 4, 5, 9), oneOf(random, 5, 13)}, 1+random.IntN(2), 1)
		}
		x, shape := graphtest.Normal(random, 1, slices.Concat([]int{1, channels}, g.large)...), slices.Concat([]int{1, channels}, g.small)
		largest := slices.Repeat([]float32{float32(math.Inf(-1))}, channels*g.small.Len())
		means, counts := make([]float32, len(largest)), make([]float32, len(largest))
		g.each(func(s, l, _ int) {
			for c := range channels {
				v, o := tensor.As[float32](x.Data)[c*g.large.Len()+l], c*g.small.Len()+s
				largest[o], means[o], counts[o] = max(largest[o], v), means[o]+v, counts[o]+1
			}
		})
		for i := range means {
			means[i] /= counts[i]
		}
		check(t, "MaxPool", g.attrs(), tensor.Of(shape, largest...), x)
		check(t, "AveragePool", g.attrs(), tensor.Of(shape, means...), x)
	}
}

func TestMatrixProductsMatchTheirDefinition(t *testing.T) {
	for _, size := range [][4]int{{1, 1, 1, 1}, {1, 1, 700, 333}, {3, 2, 65, 17}, {1, 5, 2500, 70}, {2, 131, 64, 200}, {1, 500, 300, 3}, {1, 70, 600, 900}} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			random, batch, rows, depth, cols := rand.New(rand.NewPCG(0, 2)), size[0], size[1], size[2], size[3]
			a, b := graphtest.Normal(random, 1, rows, depth), graphtest.Normal(random, 1, batch, depth, cols)
			x, y, want := tensor.As[float32](a.Data), tensor.As[float32](b.Data), make([]float32, batch*rows*cols)
			for i := range want {
				for k := range depth {
					want[i] += x[i/cols%rows*depth+k] * y[(i/cols/rows*depth+k)*cols+i%cols]
				}
			}
			check(t, "MatMul", nil, tensor.Of(tensor.Shape{batch, rows, cols}, want...), a, b)
		})
	}
}
