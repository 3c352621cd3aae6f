package training

import (
	"encoding/csv"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/optim"
)

func TestAccumulatedBatchesEqualOneLargeBatch(t *testing.T) {
	enter(t, perceptron)
	losses := func(batch, accumulate int) []float32 {
		return succeed(t, func(r *trial) {
			p := newPoints(37, 1)
			for _, i := range []int{0, 1, 2, 3, 9, 20, 36} { // so that batches differ in weight, and some have none
				p.labels[i] = data.IgnoredLabel
			}
			r.data.Training, r.Shuffle, r.Batch, r.Accumulate = p, false, batch, accumulate
			r.Optimizer, r.Schedule, r.Warmup = optim.Config{Method: optim.SGD{Momentum: 0.5}, Rate: 0.5, ClipNorm: 0.5, WeightDecay: 0.1}, optim.Cosine, 2
		}).losses
	}
	ebbtest.Near(t, "the losses", losses(4, 4), losses(16, 1), 1e-4)
}

func TestAStepOfIgnoredLabelsChangesNothing(t *testing.T) {
	enter(t, perceptron)
	p := newPoints(16, 1)
	alone := succeed(t, func(r *trial) { r.data.Training, r.Shuffle = &points{x: p.x[8:], labels: p.labels[8:]}, false })
	copy(p.labels, slices.Repeat([]int64{data.IgnoredLabel}, 8))
	if r := succeed(t, func(r *trial) { r.data.Training, r.Shuffle = p, false }); !slices.Equal(r.losses, alone.losses) || len(r.warnings) != 1 {
		t.Errorf("the losses are %v, want %v, and the warnings are %q", r.losses, alone.losses, r.warnings)
	}
}

// scoreOf runs a saved model on some points.
func scoreOf(t *testing.T, file string, p *points) (loss, accuracy float64) {
	t.Helper()
	rt, _ := ebbtest.Open(t, 8*ebb.MiB)
	scores := ebbtest.Must(ebbtest.Run(t, rt, ebbtest.Load(t, rt, []byte(contents(file))), tensor.Of(tensor.Shape{len(p.x), 4}, slices.Concat(p.x...)...)))
	return crossEntropy(3, 1)(tensor.Values[float64](scores[0]), tensor.Values[float64](tensor.Vector(p.labels...)))
}

// misleading returns validation examples whose loss rises as the model learns.
func misleading() *points {
	p := newPoints(21, 2)
	for i := range p.labels {
		p.labels[i] = (p.labels[i] + 1) % 3
	}
	return p
}

func TestValidationScoresEachEpochAndKeepsTheBestModel(t *testing.T) {
	enter(t, noisy)
	plain := succeed(t, func(r *trial) { r.Steps = 13 })
	for best, p := range map[int]*points{1: misleading(), 3: newPoints(21, 2)} {
		r := succeed(t, func(r *trial) { r.data.Validation, r.Output, r.Steps = p, "out.onnx", 13 })
		if len(r.scores) != 3 || r.scores[1].Step != 10 || r.scores[2].Step != 13 || r.result.Best.Epoch != best || !slices.Equal(r.losses, plain.losses) {
			t.Fatalf("the scores are %v, the best is that of epoch %d, and the losses are %v, want %v", r.scores, r.result.Best.Epoch, r.losses, plain.losses)
		}
		if loss, accuracy := scoreOf(t, "out.onnx", p); math.Abs(loss-*r.result.Best.Loss)+math.Abs(accuracy-*r.result.Best.Accuracy) > 1e-4 {
			t.Errorf("the saved model has a loss of %v and an accuracy of %v, but its score was %v", loss, accuracy, r.result.Best)
		}
	}
}

func TestAResumedRunKeepsItsBestModelAndItsLog(t *testing.T) {
	enter(t, noisy)
	named := func(name string, stop int) func(*trial) {
		return func(r *trial) {
			r.data.Validation, r.Accumulate, r.afterStep = misleading(), 2, stopAfter(stop)
			r.Output, r.Log, r.Checkpoint = name+".onnx", name+".csv", name+".safetensors"
		}
	}
	succeed(t, named("unbroken", 0))
	for _, stop := range []int{2, 3, 4} { // the second comes before a validation
		fail(t, fmt.Sprint("stopped after step ", stop), named("resumed", stop))
	}
	ebbtest.Write(t, "resumed.csv", contents("resumed.csv")+"5,2,9,0.02,,\n6,2") // as a killed run leaves it
	for range 2 {
		succeed(t, named("resumed", 0))
		for _, ending := range []string{".onnx", ".csv", ".svg"} {
			expectSameFiles(t, "resumed"+ending, "unbroken"+ending)
		}
	}
	ebbtest.Check(t, os.Remove("resumed.onnx"))
	r := succeed(t, named("resumed", 0))
	if loss, _ := scoreOf(t, "resumed.onnx", misleading()); len(r.warnings) != 1 || math.Abs(loss-*r.result.Best.Loss) > 1e-4 {
		t.Errorf("without the best model, the saved one has a loss of %v for a score of %v, and the warnings are %q", loss, r.result.Best, r.warnings)
	}
}

func TestTheLogHasEachStepsRateAndAPlot(t *testing.T) {
	enter(t, perceptron)
	r := succeed(t, func(r *trial) {
		r.Log, r.data.Validation, r.Steps, r.Warmup, r.Schedule = "run.csv", newPoints(5, 2), 6, 2, optim.Linear
	})
	var got []string
	for _, row := range ebbtest.Must(csv.NewReader(strings.NewReader(contents("run.csv"))).ReadAll())[1:] {
		got = append(got, row[0]+" "+row[1]+" "+row[3])
	}
	if want := []string{"1 1 0.01", "2 1 0.02", "3 1 0.02", "4 1 0.015", "5 1 0.01", "5 1 ", "6 2 0.005", "6 2 "}; !slices.Equal(got, want) {
		t.Errorf("the steps, epochs and rates are %q, want %q", got, want)
	}
	if log := contents("run.csv"); !strings.Contains(log, fmt.Sprint(r.losses[3])) || !strings.Contains(log, fmt.Sprint(float32(*r.scores[1].Loss))) {
		t.Errorf("the log lacks a loss: %s", log)
	}
	var plot struct {
		Curves []struct {
			Points string `xml:"points,attr"`
		} `xml:"g>polyline"`
	}
	ebbtest.Check(t, xml.Unmarshal([]byte(contents("run.svg")), &plot))
	if len(plot.Curves) != 3 || len(strings.Fields(plot.Curves[0].Points)) != 6 || len(strings.Fields(plot.Curves[2].Points)) != 2 {
		t.Errorf("the curves are %v", plot.Curves)
	}
}

func TestTheLeastBudgetIsEnoughAndLessIsRefusedBeforeAnyReading(t *testing.T) {
	enter(t, `input x float32[1,4]
		y = Relu(MatMul(Relu(MatMul(x, weight[4,256])), weight[256,256]))
		return MatMul(Dropout(Add(y, Tanh(MatMul(y, weight[256,256]))), 0.1, bool{1}), weight[256,3])`)
	for name, change := range map[string]func(*trial){
		"plain":       func(r *trial) { r.Optimizer.Method = nil },
		"clipped":     func(r *trial) { r.Optimizer.ClipNorm = 1 },
		"accumulated": func(r *trial) { r.Accumulate, r.Optimizer.ClipNorm = 2, 1 },
		"validated": func(r *trial) {
			r.data.Validation, r.Output, r.Checkpoint = newPoints(70, 2), "out.onnx", t.TempDir()+"/c"
		},
		"frozen": func(r *trial) { r.task.Train, r.data.Validation = []string{"layer:-1"}, newPoints(70, 2) },
	} {
		in := func(budget int64, dryRun bool) (*trial, error) {
			return try(t, func(r *trial) {
				r.data.Training, r.Batch, r.Epochs, r.budget, r.DryRun = newPoints(150, 1), 64, 2, budget, dryRun
				change(r)
			})
		}
		least := ebbtest.Must(in(ebb.GiB, true)).result.LeastBudget
		ample, tight := ebbtest.Must(in(ebb.GiB, false)), ebbtest.Must(in(least, false))
		if !slices.Equal(tight.losses, ample.losses) || tight.result.Peak != least || tight.result.LeastBudget != least {
			t.Errorf("%s: in %d bytes the peak is %d, and the losses are %v, want %v", name, least, tight.result.Peak, tight.losses, ample.losses)
		}
		refused, err := in(least-1, false)
		if reads := refused.data.Training.(*points).reads.Load(); !errors.Is(err, ebb.ErrTooLarge) || !strings.Contains(err.Error(), fmt.Sprint(least)) || reads > 0 {
			t.Errorf("%s: one byte less gives %v, after %d reads", name, err, reads)
		}
	}
}

func TestADryRunWritesNothing(t *testing.T) {
	enter(t, perceptron)
	r := succeed(t, func(r *trial) {
		r.DryRun, r.Output, r.Checkpoint, r.Log, r.task.Freeze = true, "out.onnx", "c.safetensors", "log.csv", []string{"layer:1"}
	})
	expectFolder(t, "m.onnx")
	if r.losses != nil || r.result.Trained != 64*3+3 || r.result.Frozen != 4*64+64 {
		t.Errorf("it took steps with losses %v, and found %+v", r.losses, r.result)
	}
}
