package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run/timing"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/mem"
)

// BenchmarkStored measures the kernels of a language model's layers, for each type of matrix, on GOMAXPROCS threads.
// It takes one matrix after another from far more memory than the caches hold, and reports the best pass.
//
//	go test ./bench -run '^$' -bench 'Stored/Q4_K' -benchtime 10x
func BenchmarkStored(b *testing.B) {
	const outputs, inputs, total = 2048, 1024, 256 << 20
	isa, err := kernel.Choose()
	check(b, err)
	threads := runtime.GOMAXPROCS(0)
	bandwidth, err := timing.PeakBandwidth(isa, threads)
	check(b, err)
	flops := timing.PeakFlops(isa, threads)
	fmt.Printf("%s: %.1f GB/s, %.0f GFLOP/s in float32\n", isa.Name, bandwidth/1e9, flops/1e9)
	pool, err := mem.New(mem.Config{Budget: total})
	check(b, err)
	defer pool.Close()
	memory, err := pool.Alloc(b.Context(), total, mem.Scratch)
	check(b, err)
	defer memory.Free()
	s := storedSubject{device: cpu.New(isa, threads), memory: memory.Bytes()}
	defer s.device.Close()
	for _, t := range quant.Types {
		b.Run(t.String(), func(b *testing.B) {
			data := tensor.NewDense(tensor.Uint8, tensor.Shape{outputs, t.Bytes(inputs)})
			t.Encode(data.Data, tensor.As[float32](s.normal(outputs, inputs).Data))
			s.matrix = &quant.Matrix{Type: t, Rows: outputs, Cols: inputs, Data: weight.FromDense("", data)}
			load, scratch := s.device.Load(s.matrix.Data, s.bind(b, 1, false).In[1].Packing)
			loadInto := func(c *target.Call, packed []byte) error {
				c.Out[0] = packed
				return load(c)
			}
			loading := &target.Call{Out: make([][]byte, 1), Scratch: tensor.Aligned(scratch)}
			s.pass(b, loading, total/len(data.Data), loadInto)
			b.Run("pack", func(b *testing.B) {
				b.ReportMetric(float64(len(data.Data))/s.best(b, loading, total/len(data.Data)/8, loadInto)/1e9, "GB/s")
			})
			for _, rows := range []int{1, 2, 4, 8, 16, 256} {
				b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
					seconds := s.multiply(b, rows, false)
					b.ReportMetric(100*float64(len(data.Data))/seconds/bandwidth, "%bandwidth")
					b.ReportMetric(100*2*float64(rows)*outputs*inputs/seconds/flops, "%float32-peak")
				})
			}
			b.Run("gradient", func(b *testing.B) {
				const rows = 256
				b.ReportMetric(100*2*rows*outputs*inputs/s.multiply(b, rows, true)/flops, "%float32-peak")
			})
		})
	}
}

// A storedSubject is copies of one packed matrix, which fill its memory.
type storedSubject struct {
	device *cpu.CPU
	matrix *quant.Matrix
	memory []byte
	next   int // the copy that is used next
}

func (*storedSubject) normal(rows, cols int) *tensor.Dense {
	return graphtest.Normal(rand.New(rand.NewPCG(1, 2)), 1, rows, cols)
}

func (s *storedSubject) bind(b *testing.B, rows int, gradient bool) *target.Binding {
	g, x := new(graph.Graph), &graph.Value{Type: tensor.Float32, Shape: tensor.Shape{rows, s.matrix.Cols}}
	n := op.Linear(g, x, s.matrix).Producer
	if gradient {
		x.Shape[1] = s.matrix.Rows
		n = op.LinearGrad(g, x, s.matrix, nil).Producer
	}
	op.Lookup(n.Op).Infer(n)
	binding := target.NewBinding(n)
	check(b, s.device.Bind(binding))
	return binding
}

// multiply returns the seconds that one product takes.
func (s *storedSubject) multiply(b *testing.B, rows int, gradient bool) float64 {
	k := s.bind(b, rows, gradient)
	x, y := s.normal(rows, k.In[0].Layout.Shape[1]), s.normal(rows, k.Out[0].Shape[1])
	call := &target.Call{In: [][]byte{x.Data, nil}, Out: [][]byte{y.Data}, Scratch: tensor.Aligned(k.Scratch)}
	return s.best(b, call, max(32/rows, 1), func(c *target.Call, packed []byte) error {
		c.In[1] = packed
		return k.Run(c)
	})
}

func (s *storedSubject) best(b *testing.B, c *target.Call, count int, use func(*target.Call, []byte) error) float64 {
	seconds := math.Inf(1)
	for b.Loop() {
		seconds = min(seconds, s.pass(b, c, count, use))
	}
	return seconds
}

// pass uses the next count copies, and returns the mean seconds for one.
func (s *storedSubject) pass(b *testing.B, c *target.Call, count int, use func(*target.Call, []byte) error) float64 {
	s.device.Begin(c)
	defer s.device.End(c)
	size, began := s.matrix.Data.Bytes(), time.Now()
	for range count {
		s.next = (s.next + 1) % (len(s.memory) / size)
		check(b, use(c, s.memory[s.next*size:][:size]))
	}
	return time.Since(began).Seconds() / float64(count)
}
