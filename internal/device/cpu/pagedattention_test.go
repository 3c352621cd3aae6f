package cpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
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

// A pagedCase is one sequence's inputs to PagedAttention, with a row for each position.
type pagedCase struct {
	op.Paged
	length int
	inputs [op.PagedKeyGain + 1]*tensor.Dense
}

const pagedScale = 0.2

func newPagedCase(p op.Paged, length int) *pagedCase {
	c, random := &pagedCase{Paged: p, length: length}, rand.New(rand.NewPCG(uint64(length), 0))
	c.Cache, c.Epsilon = &op.KVCache{Sequences: [][]op.PageTable{{{}}}}, 1e-6
	normal := func(shape ...int) *tensor.Dense { return graphtest.Normal(random, 1, shape...) }
	positions, angles := make([]int32, length), make([]float32, length*p.Size)
	for i := range positions {
		positions[i] = int32(i)
		for pair := range p.Size / 2 {
			sin, cos := math.Sincos(float64(i) / float64(1+pair))
			angles[i*p.Size+pair], angles[i*p.Size+p.Size/2+pair] = float32(cos), float32(sin)
		}
	}
	c.inputs = [...]*tensor.Dense{
		normal(length, p.Heads*p.Size), normal(length, p.KeyHeads*p.Size), normal(length, p.KeyHeads*p.Size),
		tensor.Vector(positions...), tensor.Vector(make([]int32, length)...),
		tensor.Of(tensor.Shape{length, p.Size}, angles...), normal(p.Size), normal(p.Size),
	}
	c.newPages()
	return c
}

// newPages fills the cache with NaN.
func (c *pagedCase) newPages() {
	pages := make([][]byte, (c.length+op.PageTokens-1)/op.PageTokens)
	for i := range pages {
		pages[i] = tensor.Raw(slices.Repeat([]uint64{math.MaxUint64}, c.PageBytes()/8))
	}
	c.Cache.Sequences[0][0].Pages = pages
}

// bind returns a function that computes rows [from, to) in a layer, and returns their results.
func (c *pagedCase) bind(t testing.TB, d *cpu.CPU, layer, from, to int) func() []float32 {
	n := &graph.Node{Op: "PagedAttention", Attrs: graph.Of("paged", c.Paged, "layer", layer, "scale", float32(pagedScale))}
	call := new(target.Call)
	for i, x := range c.inputs {
		shape, data := slices.Clone(x.Shape), x.Data
		if rowBytes := len(data) / c.length; i < op.PagedQueryGain {
			shape[0], data = to-from, data[from*rowBytes:to*rowBytes]
		}
		n.Inputs, call.In = append(n.Inputs, &graph.Value{Type: x.Type, Shape: shape}), append(call.In, data)
	}
	n.Produce(new(graph.Value))
	op.Lookup(n.Op).Infer(n)
	b := target.NewBinding(n)
	if err := d.Bind(b); err != nil {
		t.Fatal(err)
	}
	call.Out, call.Scratch = [][]byte{tensor.Aligned(n.Outputs[0].Bytes())}, tensor.Aligned(b.Scratch)
	return func() []float32 {
		d.Begin(call)
		defer d.End(call)
		if err := b.Run(call); err != nil {
			t.Fatal(err)
		}
		return tensor.As[float32](call.Out[0])
	}
}

// head returns one head of a row of an input. Queries and keys are normalized and rotated.
func (c *pagedCase) head(input, row, head int) []float64 {
	all, x, squares := c.inputs[input], make([]float64, c.Size), 0.0
	for i := range x {
		x[i] = float64(tensor.As[float32](all.Data)[row*all.Shape[1]+head*c.Size+i])
		squares += x[i] * x[i]
	}
	if input == op.PagedValues {
		return x
	}
	for i, gain := range tensor.As[float32](c.inputs[op.PagedQueryGain+input].Data) {
		x[i] *= float64(gain) / math.Sqrt(squares/float64(c.Size)+float64(c.Epsilon))
	}
	angles, half := tensor.As[float32](c.inputs[op.PagedAngles].Data)[row*c.Size:], c.Size/2
	for i := range half {
		cos, sin := float64(angles[i]), float64(angles[half+i])
		x[i], x[half+i] = x[i]*cos-x[half+i]*sin, x[half+i]*cos+x[i]*sin
	}
	return x
}

// definition returns one head of a row of the result.
func (c *pagedCase) definition(row, head int) []float64 {
	query, out, total := c.head(op.PagedQueries, row, head), make([]float64, c.Size), 0.0
	for seen := row; seen >= 0 && (c.Window == 0 || row-seen < c.Window); seen-- {
		shared, score := head/(c.Heads/c.KeyHeads), 0.0
		for i, key := range c.head(op.PagedKeys, seen, shared) {
			score += pagedScale * query[i] * key
		}
		total += math.Exp(score)
		for i, value := range c.head(op.PagedValues, seen, shared) {
			out[i] += math.Exp(score) * value
		}
	}
	for i := range out {
		out[i] /= total
	}
	return out
}

// TestPagedAttention holds each instruction set to the definition, and to its own bits in other chunks and on other threads.
func TestPagedAttention(t *testing.T) {
	cases := []*pagedCase{
		newPagedCase(op.Paged{Layers: 2, Heads: 6, KeyHeads: 2, Size: 64}, 70),
		newPagedCase(op.Paged{Layers: 2, Heads: 7, KeyHeads: 1, Size: 42, Window: 1}, 40),
		newPagedCase(op.Paged{Layers: 2, Heads: 2, KeyHeads: 2, Size: 6, Window: 37}, 300),
		newPagedCase(op.Paged{Layers: 2, Heads: 50, KeyHeads: 1, Size: 2}, 35),
	}
	if !testing.Short() { // these have more than one span in a partition
		cases = append(cases, newPagedCase(op.Paged{Layers: 2, Heads: 1, KeyHeads: 1, Size: 8}, 2400),
			newPagedCase(op.Paged{Layers: 2, Heads: 2, KeyHeads: 1, Size: 4, Window: 2100}, 2700))
	}
	for _, isa := range kernel.Available() {
		one, three := cpu.New(isa, 1), cpu.New(isa, 3)
		for i, c := range cases {
			t.Run(fmt.Sprint(isa.Name, "/", i), func(t *testing.T) {
				random, width := rand.New(rand.NewPCG(1, 1)), c.Heads*c.Size
				c.newPages()
				whole := c.bind(t, one, 1, 0, c.length)()
				for _, row := range append(random.Perm(c.length)[:12], 0, c.length-1) {
					head := random.IntN(c.Heads)
					for i, want := range c.definition(row, head) {
						if got := float64(whole[row*width+head*c.Size+i]); !(math.Abs(got-want) < 5e-3) {
							t.Fatalf("element %d of head %d at position %d is %v, want %v", i, head, row, got, want)
						}
					}
				}
				c.newPages()
				for from := 0; from < c.length; {
					to := min(from+[]int{1, 1, 2, 3, 5, 31}[random.IntN(6)], c.length)
					if got := c.bind(t, three, 0, from, to)(); !slices.Equal(got, whole[from*width:to*width]) {
						t.Fatalf("positions %d to %d have other bits in a chunk of their own", from, to)
					}
					from = to
				}
			})
		}
		_, _ = one.Close(), three.Close()
	}
}

func TestPagedAttentionAllocatesNothing(t *testing.T) {
	d := cpu.New(kernel.Available()[len(kernel.Available())-1], 1)
	defer d.Close()
	run := newPagedCase(op.Paged{Layers: 1, Heads: 4, KeyHeads: 2, Size: 16}, 40).bind(t, d, 0, 0, 40)
	if count := testing.AllocsPerRun(3, func() { run() }); count > 0 {
		t.Errorf("a call allocates %v times", count)
	}
}

// BenchmarkPagedAttention runs all the layers of a model, so that a deep token's pages come from main memory.
func BenchmarkPagedAttention(b *testing.B) {
	isa, err := kernel.Choose()
	if err != nil {
		b.Fatal(err)
	}
	d := cpu.New(isa, runtime.GOMAXPROCS(0))
	defer d.Close()
	for _, p := range []op.Paged{{Layers: 30, Heads: 9, KeyHeads: 3, Size: 64}, {Layers: 28, Heads: 16, KeyHeads: 8, Size: 128}} {
		c := newPagedCase(p, 2048)
		for _, page := range c.Cache.Sequences[0][0].Pages {
			clear(page)
		}
		for _, rows := range [][2]int{{47, 48}, {2047, 2048}, {0, 512}, {1920, 2048}} {
			b.Run(fmt.Sprintf("%dx%d/%d-%d", p.Heads, p.Size, rows[0], rows[1]), func(b *testing.B) {
				var layers []func() []float32
				for layer := range p.Layers {
					layers = append(layers, c.bind(b, d, layer, rows[0], rows[1]))
				}
				b.SetBytes(int64(rows[1] * p.PageBytes() / op.PageTokens))
				for b.Loop() {
					for _, run := range layers {
						run()
					}
				}
				pairs := (rows[1] - rows[0]) * (rows[0] + rows[1] + 1) / 2
				b.ReportMetric(float64(4*pairs*p.Layers*p.Heads*p.Size*b.N)/b.Elapsed().Seconds()/1e9, "GFLOP/s")
			})
		}
	}
}
