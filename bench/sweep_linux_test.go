package bench

import (
	"flag"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

var (
	sweepFilter = flag.String("layers", "", "a regular expression that picks the layers of BenchmarkSweep by name")
	sweepBelow  = flag.Float64("below", 0.5, "BenchmarkSweep lists the layers that reach less than this fraction of the limit")
)

// BenchmarkSweep runs single layers of many shapes on one thread, and lists those that are far from the
// machine's limit. A layer's limit is the longer of two times: that of its plain definition's multiply-adds
// at the peak rate, and that of a copy which moves as many bytes as its operands and its result have. A
// layer that needs fewer multiplications than its definition can be over 100%.
//
//	go test ./bench -run '^$' -bench Sweep -benchtime 1x -layers 'Conv.*group' -below 0.5
func BenchmarkSweep(b *testing.B) {
	filter, err := regexp.Compile(*sweepFilter)
	check(b, err)
	isa, err := kernel.Choose()
	check(b, err)
	for b.Loop() {
		flops := 0
		spin := minCPUSeconds(b, func() { flops = isa.Spin(100_000) })
		peak, count, slow, logSum := float64(flops)/spin, 0, 0, 0.0
		fmt.Printf("%s, %.0f GFLOP/s\n", isa.Name, peak/1e9)
		for _, l := range sweptLayers() {
			if !filter.MatchString(l.name) {
				continue
			}
			seconds, bytes := l.measure(b)
			limit, bound := l.flops/peak, "arithmetic"
			if copying := copySeconds(b, isa, bytes); copying > limit {
				limit, bound = copying, "bandwidth"
			}
			count, logSum = count+1, logSum+math.Log(limit/seconds)
			if limit/seconds < *sweepBelow {
				slow++
				fmt.Printf("%4.0f%% of %-10s %8.3f ms  %s\n", 100*limit/seconds, bound, 1e3*seconds, l.name)
			}
		}
		if count == 0 {
			b.Fatalf("no layer's name matches %q", *sweepFilter)
		}
		b.ReportMetric(float64(count), "layers")
		b.ReportMetric(float64(slow), "listed")
		b.ReportMetric(100*math.Exp(logSum/float64(count)), "mean-%")
	}
}

// minCPUSeconds returns the least processor time that the process spends on one of several calls. Unlike
// the time on the clock, that hardly depends on what else the machine is doing.
func minCPUSeconds(b *testing.B, call func()) float64 {
	const minCalls, maxCalls, enoughSeconds = 4, 40, 0.03
	now := func() float64 {
		var t unix.Timespec
		check(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t))
		return float64(t.Nano()) / 1e9
	}
	// The system counts a thread's time only now and then while it runs on another core.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	best := math.Inf(1)
	for i, began := 0, now(); i < minCalls || i < maxCalls && now()-began < enoughSeconds; i++ {
		start := now()
		call()
		best = min(best, now()-start)
	}
	return best
}

// copySeconds returns the time of a copy that reads and writes that many bytes in all.
func copySeconds(b *testing.B, isa *kernel.ISA, bytes int) float64 {
	data := make([]float32, bytes/4)
	half := len(data) / 2
	clear(data) // untouched pages would all be the same page of zeros
	return minCPUSeconds(b, func() { isa.Copy(kernel.Matrix{Data: data[half:]}, kernel.Matrix{Data: data}, 1, half) })
}

// measure returns the time of one run, and the bytes of the layer's inputs, weights and result.
func (l layer) measure(b *testing.B) (seconds float64, bytes int) {
	g, err := graphtest.Parse(l.graph)
	check(b, err)
	rt, err := ebb.New(ebb.WithThreads(1))
	check(b, err)
	defer rt.Close()
	s := rt.Scope(b.Context())
	defer s.Close()
	model, err := rt.LoadFS(b.Context(), graphtest.Files(g), graphtest.ModelFile)
	check(b, err)
	inputs, operandBytes := ebb.Inputs{}, 4*l.weights
	for _, v := range g.Inputs {
		operandBytes += v.Bytes()
		inputs[v.Name] = s.Make(v.Type, v.Shape, func(data []byte) error {
			for i := range tensor.As[float32](data) {
				tensor.As[float32](data)[i] = float32(i*37%101)/50 - 1
			}
			return nil
		})
	}
	seconds = minCPUSeconds(b, func() {
		run := rt.Scope(b.Context())
		outputs, err := model.Run(run, inputs)
		check(b, err)
		check(b, outputs[model.Outputs()[0].Name].ViewBytes(func(data []byte) error {
			bytes = operandBytes + len(data)
			return nil
		}))
		check(b, run.Close())
	})
	return seconds, bytes
}
