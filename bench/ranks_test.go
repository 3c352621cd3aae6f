package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/rankstest"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

// BenchmarkBucketRelease trains a transformer with Adam on two ranks in one process. At ordinary priority, the release
// of a bucket's buffers queues behind the rest of the backward pass. The two runtimes of a rank take steps in turn.
func BenchmarkBucketRelease(b *testing.B) {
	for _, shape := range [][]int{{1, 64}, {2, 256}, {8, 256}} {
		b.Run(fmt.Sprintf("%dx%d tokens on each rank", shape[0], shape[1]), func(b *testing.B) {
			rankstest.Run(b, 2, func(group *ebb.Group) error {
				top := newRank(b, group, shape, func(*settings.Settings) {})
				ordinary := newRank(b, group, shape, func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisableReleasePriority })
				for range b.N + 1 { // the first step also plans
					top.step()
					ordinary.step()
				}
				if group.Rank() == 0 {
					top.report(b, "top")
					ordinary.report(b, "ordinary")
				}
				return nil
			})
		})
	}
}

// A rank is one runtime of a job, with the time that each of its steps took.
type rank struct {
	rt    *ebb.Runtime
	step  func()
	times []time.Duration
}

func newRank(b *testing.B, group *ebb.Group, shape []int, option ebb.Option) *rank {
	const size, words = 256, 4096
	rt, s := ebbtest.Open(b, ebb.GiB, ebb.WithGroup(group), ebb.WithThreads(1), option)
	net := nn.New(rt, 1)
	layers := []nn.Layer{net.Embedding(words, size)}
	for range 12 {
		layers = append(layers, nn.Residual(nn.Sequential(net.LayerNorm(size), net.Attention(size, 4, false)), nil),
			nn.Residual(nn.Sequential(net.LayerNorm(size), net.Linear(size, 4*size), nn.GELU, net.Linear(4*size, size)), nil))
	}
	loss := net.Objective(nn.Sequential(append(layers, net.Linear(size, 10))...), nn.CrossEntropy)
	optimizer := ebbtest.Must(optim.New(rt, net.Parameters(), optim.Config{Method: optim.Adam{}, Rate: 1e-4}))
	b.Cleanup(func() {
		check(b, optimizer.Close())
		check(b, net.Close())
	})
	tokens := make([]int32, shape[0]*shape[1])
	for i := range tokens {
		tokens[i] = int32((7*i + group.Rank()) % words)
	}
	x, labels, r := ebb.FromSlice(s, tokens, shape...), ebb.Full[int32](s, 1, shape...), &rank{rt: rt}
	r.step = func() {
		began := time.Now()
		ebbtest.Must(optimizer.Step(s, loss, x, labels))[0].Release()
		r.times = append(r.times, time.Since(began))
	}
	return r
}

func (r *rank) report(b *testing.B, priority string) {
	times := slices.Sorted(slices.Values(r.times[1:]))
	b.ReportMetric(times[len(times)/2].Seconds()*1e3, priority+"-ms")
	b.ReportMetric(float64(r.rt.Stats().Peak)/ebb.MiB, priority+"-MiB")
}
