package training

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/optim"
)

const (
	perceptron = `input x float32[1,4]
		return Gemm(Tanh(Gemm(x, weight[4,64], weight[64])), weight[64,3], weight[3])`
	// noisy has every kind of state: running statistics and random numbers.
	noisy = `input x float32[1,4]
		y = BatchNormalization(MatMul(x, weight[4,64]), weight[64], weight[64], weight[64], Abs(weight[64]), training_mode=1)
		return MatMul(Dropout(Tanh(y), 0.25, bool{1}), weight[64,3])`
)

var errUnreadable = errors.New("this example is unreadable")

// points are examples of four numbers, whose class is the largest of the first three.
type points struct {
	x      [][]float32
	labels []int64
	reads  atomic.Int64
	// unreadable is one more than the index of an example that cannot be read, or 0.
	unreadable atomic.Int64
}

func newPoints(count int, seed uint64) *points {
	p, random := new(points), rand.New(rand.NewPCG(seed, 0))
	for range count {
		x := tensor.As[float32](graphtest.Normal(random, 1, 4).Data)
		p.x, p.labels = append(p.x, x), append(p.labels, int64(slices.Index(x, slices.Max(x[:3]))))
	}
	return p
}

func (p *points) Info() data.Info {
	return data.Info{Examples: len(p.x), Columns: []data.Column{{Type: ebb.Float32, Shape: []int{4}}, {Type: ebb.Int64}}}
}

func (p *points) Read(example int, columns [][]byte) error {
	p.reads.Add(1)
	if p.unreadable.Load() == int64(example+1) {
		return errUnreadable
	}
	copy(tensor.As[float32](columns[0]), p.x[example])
	tensor.As[int64](columns[1])[0] = p.labels[example]
	return nil
}

func (*points) Close() error { return nil }

// A trial is a job on the file m.onnx, with all that the job has said.
type trial struct {
	Job
	task   ONNX
	data   Data
	budget int64
	// afterStep, if set, is called with a function that cancels the job.
	afterStep func(step int, cancel func())

	losses   []float32
	scores   []Score
	warnings []string
	result   *Result
}

// enter moves to an empty folder, and writes a model there.
func enter(t *testing.T, model string) {
	t.Helper()
	t.Chdir(t.TempDir())
	ebbtest.Write(t, "m.onnx", graphtest.Encode(ebbtest.Must(graphtest.Parse(model))))
}

// try runs three epochs of five steps with Adam, unless change says otherwise.
func try(t *testing.T, change func(*trial)) (*trial, error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := &trial{data: Data{Training: newPoints(37, 1), Close: func() error { return nil }}, budget: 64 * ebb.MiB}
	r.task = ONNX{File: "m.onnx", Open: func(Need) (*Data, error) { return &r.data, nil }}
	r.Job = Job{
		Task: &r.task, Optimizer: optim.Config{Method: optim.Adam{}, Rate: 0.02}, Batch: 8, Accumulate: 1, Epochs: 3, Shuffle: true, Interval: time.Hour,
		NewRuntime: func(more ...ebb.Option) (*ebb.Runtime, error) { // with no wait, a lack of memory shows at once
			return ebb.New(append(more, ebb.WithBudget(r.budget), ebb.WithWait(0))...)
		},
		Summarized: func([]Line) {},
		Planned:    func(*ebb.Plan, int64) error { return nil },
		Validated:  func(s Score) { r.scores = append(r.scores, s) },
		Warn:       func(message string) { r.warnings = append(r.warnings, message) },
		Stepped: func(step, _ int, loss float32, _ time.Duration) {
			r.losses = append(r.losses, loss)
			if r.afterStep != nil {
				r.afterStep(step, cancel)
			}
		},
	}
	change(r)
	var err error
	r.result, err = r.Run(ctx)
	return r, err
}

func succeed(t *testing.T, change func(*trial)) *trial {
	t.Helper()
	r, err := try(t, change)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func fail(t *testing.T, words string, change func(*trial)) *trial {
	t.Helper()
	r, err := try(t, change)
	ebbtest.Says(t, err, words)
	return r
}

func stopAfter(last int) func(int, func()) {
	return func(step int, cancel func()) {
		if step == last {
			cancel()
		}
	}
}

func contents(file string) string { return string(ebbtest.Must(os.ReadFile(file))) }

func expectSameFiles(t *testing.T, a, b string) {
	t.Helper()
	if contents(a) != contents(b) {
		t.Errorf("%s and %s differ", a, b)
	}
}

func expectFolder(t *testing.T, want ...string) {
	t.Helper()
	var names []string
	for _, entry := range ebbtest.Must(os.ReadDir(".")) {
		names = append(names, entry.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("the folder has %q, want %q", names, want)
	}
}
