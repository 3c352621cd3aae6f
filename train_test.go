package ebb_test

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/optim"
)

func saved(t *testing.T, g *graph.Graph) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "model.onnx")
	must(0, os.WriteFile(file, graphtest.Encode(g), 0o600))
	return file
}

// classifier has residual blocks with BatchNormalization and Dropout, in training mode.
func classifier() *graph.Graph {
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(5, 6))}
	x := floatInput(&s.Graph, "x")
	for range 8 {
		y := s.Do("Conv", graph.Of("pads", []int{1, 1, 1, 1}), x, s.Weights(8, 8, 3, 3))
		y = s.Do("BatchNormalization", graph.Of("training_mode", 1), y, s.Weights(8), s.Weights(8), s.Weights(8), tensor.Vector(slices.Repeat([]float32{1}, 8)...))
		x = s.Do("Add", x, s.Do("Dropout", s.Do("Relu", y), 0.2, tensor.Scalar(true)))
	}
	s.Outputs = []*graph.Value{s.Do("MatMul", s.Do("Flatten", s.Do("GlobalAveragePool", x)), s.Weights(8, 3))}
	return &s.Graph
}

// A trainer is a model with all that a step needs.
type trainer struct {
	rt        *ebb.Runtime
	model     *ebb.Trainable
	loss      *ebb.Program
	optimizer *optim.Optimizer
	batch     []*ebb.Tensor
}

func newTrainer(t *testing.T, file string, budget int64, options ...ebb.Option) trainer {
	t.Helper()
	rt := newRuntime(t, budget, options...)
	model := must(rt.LoadTrainable(t.Context(), file, nil))
	parameters, _ := model.Parameters()
	optimizer, s := must(optim.New(rt, parameters, optim.Config{Method: optim.AdamW{}, Rate: 0.02, WeightDecay: 0.01})), newScope(t, rt)
	t.Cleanup(func() { must(0, optimizer.Close()) })
	return trainer{rt, model, rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		out, err := model.Call(s, in[0])
		return []*ebb.Tensor{s.CrossEntropy(must(out, err)[0], in[1])}, nil
	}), optimizer, []*ebb.Tensor{ebbtest.Upload(s, graphtest.Normal(rand.New(rand.NewPCG(7, 8)), 1, 4, 8, 24, 24)), ebb.FromSlice(s, []int64{0, 1, 2, 1}, 4)}}
}

func (r trainer) step(ctx context.Context) (float32, error) {
	s := r.rt.Scope(ctx)
	defer s.Close()
	results, err := r.optimizer.Step(s, r.loss, r.batch...)
	if err != nil {
		return 0, err
	}
	if loss, err := ebb.ToSlice[float32](results[0]); err == nil {
		return loss[0], nil
	}
	return 0, nil // it was cancelled too late to stop the step
}

// file has the weights and the running statistics.
func (r trainer) file() []byte {
	var out bytes.Buffer
	must(0, r.model.Save(&out))
	return out.Bytes()
}

func TestRecomputationChangesNoBitOfTenSteps(t *testing.T) {
	file := saved(t, classifier())
	train := func(budget int64) (p *ebb.Plan, convolutions int, losses []float32, weights []byte) {
		r := newTrainer(t, file, budget, func(s *settings.Settings) {
			s.Observe = func(step *plan.Step, _ time.Duration) { convolutions += map[string]int{"Conv": 1}[step.Name] }
		})
		p = must(r.optimizer.Plan(newScope(t, r.rt), r.loss, r.batch...))
		for range 10 {
			losses = append(losses, must(r.step(t.Context())))
		}
		return p, convolutions, losses, r.file()
	}
	plenty, once, losses, weights := train(ebb.GiB)
	if plenty.Recomputed != 0 || once != 80 || losses[9] > losses[0]/2 {
		t.Errorf("with plenty, %d convolutions ran, the losses were %v, and the plan is\n%v", once, losses, plenty)
	}
	for _, part := range []float64{0.9, 0.75} {
		tight, again, tightLosses, tightWeights := train(int64(part * float64(plenty.Peak)))
		if tight.Recomputed == 0 || again <= once || !slices.Equal(losses, tightLosses) || !bytes.Equal(weights, tightWeights) {
			t.Errorf("%d convolutions ran, the losses were %v against %v, and the plan is\n%v", again, tightLosses, losses, tight)
		}
	}
}

func TestAStepChangesAllOrNothing(t *testing.T) {
	file := saved(t, classifier())
	reference := newTrainer(t, file, ebb.GiB)
	before := reference.file()
	must(reference.step(t.Context()))
	outcomes := map[bool]int{}
	for at := 0; outcomes[true] < 3; at += 23 {
		ctx, cancel := context.WithCancel(t.Context())
		steps := 0
		r := newTrainer(t, file, ebb.GiB, func(s *settings.Settings) {
			s.Observe = func(*plan.Step, time.Duration) {
				steps++
				if steps > at {
					cancel()
				}
			}
		})
		_, err := r.step(ctx)
		cancel()
		outcomes[err == nil]++
		if !bytes.Equal(r.file(), map[bool][]byte{false: before, true: reference.file()}[err == nil]) {
			t.Fatalf("cancelled at %d with error %v, the weights are neither old nor new", at, err)
		}
	}
	refused, broken := newTrainer(t, file, 300*ebb.KiB), newTrainer(t, file, ebb.GiB)
	s := newScope(t, broken.rt)
	must(0, s.CopyTo(broken.batch[0], ebb.Full(s, float32(math.NaN()))))
	for want, r := range map[error]trainer{ebb.ErrTooLarge: refused, ebb.ErrNotFinite: broken} {
		_, err := r.step(t.Context())
		expectIs(t, err, want)
		if !bytes.Equal(r.file(), before) || r.optimizer.Steps() != 0 || outcomes[false] == 0 {
			t.Errorf("after %v the weights have changed", want)
		}
	}
}

func TestEachGradientIsFreedAsSoonAsItIsUsedAndEmbeddingsAreSparse(t *testing.T) {
	rt := newRuntime(t, ebb.GiB)
	s := newScope(t, rt)
	parameters := []*ebb.Tensor{ebb.Full[float32](s, 1, 4096, 512)}
	for range 8 {
		parameters = append(parameters, ebb.Full[float32](s, 1.0/512, 512, 512))
	}
	loss := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		x := s.Gather(parameters[0], 0, in[0])
		for _, w := range parameters[1:] {
			x = s.Tanh(s.MatMul(x, w))
		}
		return []*ebb.Tensor{s.Mean(x)}, nil
	})
	p := must((&ebb.Descent{Parameters: parameters, Rate: 1}).Plan(s, loss, ebb.FromSlice(s, []int32{7, 7, 9}, 3)))
	if p.Arena > 3*ebb.MiB/2 {
		t.Errorf("more than one gradient is held at once:\n%v", p)
	}
}

func TestASavedModelIsInInferenceModeWithItsStatistics(t *testing.T) {
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	mean, variance := graph.Const("mean", tensor.Vector[float32](0, 0)), graph.Const("variance", tensor.Vector[float32](1, 1))
	gain, shift := graph.Const("gain", tensor.Vector[float32](1, 1)), graph.Const("frozen", tensor.Vector[float32](0, 10))
	attrs := graph.Of("training_mode", 1, "momentum", float32(0.5), "epsilon", float32(0))
	y := graphtest.AddNode(&s.Graph, "BatchNormalization", attrs, 3, floatInput(&s.Graph, "x"), gain, shift, mean, variance)[0]
	s.Outputs = []*graph.Value{s.Do("Dropout", y, 0.5, tensor.Scalar(true))}
	rt := newRuntime(t, ebb.MiB)
	model, scope := must(rt.LoadTrainable(t.Context(), saved(t, &s.Graph), func(name string) bool { return name == "frozen" })), newScope(t, rt)
	parameters, names := model.Parameters()
	must(model.Call(scope, floats(scope, []int{3, 2}, 1, -4, 2, 0, 3, 4))) // means 2 and 0, variances 1 and 16
	must(0, scope.CopyTo(parameters[0], floats(scope, []int{2}, 3, 17)))
	var file bytes.Buffer
	must(0, model.Save(&file))
	if !reflect.DeepEqual(names, []string{"gain"}) {
		t.Errorf("the parameters are %q", names)
	}
	loaded := must(rt.LoadFS(t.Context(), fstest.MapFS{"m": {Data: file.Bytes()}}, "m"))
	expectDense(t, must(ebbtest.Run(t, rt, loaded, tensor.Of[float32](tensor.Shape{1, 2}, 5, float32(math.Sqrt(8.5))))), tensor.Of[float32](tensor.Shape{1, 2}, 12, 27))
}

func TestMissingGradientsAreNamedBeforeTheFirstStep(t *testing.T) {
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	y := s.Do("Mul", s.Do("Mod", graph.Of("fmod", 1), floatInput(&s.Graph, "x"), s.Weights(24)), s.Do("ReduceProd", s.Weights(3)))
	s.Outputs = []*graph.Value{s.Do("ReduceMean", graph.Of("keepdims", 0), y, []int{2, 3})}
	r := newTrainer(t, saved(t, &s.Graph), ebb.GiB, func(s *settings.Settings) {
		s.Observe = func(step *plan.Step, _ time.Duration) { t.Errorf("%s ran", step.Name) }
	})
	_, err := r.step(t.Context())
	expectError(t, err, "no gradient for Mod", "; ReduceProd")
}

// A whole step, a traced call and its backward half all share one gradient, which rests on the cases of package autodiff.
func TestRandomGraphsTrainAlikeAsOnePlanOrTwoAndInAnyBudget(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		g, inputs := graphtest.Random(seed, 8+int(seed%3)*10)
		file := saved(t, g)
		train := func(budget int64, whole bool) (weights []*tensor.Dense, p *ebb.Plan) {
			rt := newRuntime(t, budget)
			model, s := must(rt.LoadTrainable(t.Context(), file, nil)), newScope(t, rt)
			d, batch := &ebb.Descent{Rate: 0.5}, []*ebb.Tensor{}
			d.Parameters, _ = model.Parameters()
			if len(d.Parameters) == 0 {
				t.Skip("it has no weights")
			}
			for _, x := range inputs {
				batch = append(batch, ebb.Borrow(s, tensor.As[float32](x.Data), x.Shape...))
			}
			loss := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
				sum := ebb.Full[float32](s, 0)
				for _, y := range must(model.Call(s, in...)) {
					sum = s.Add(sum, s.Div(s.Sum(s.Tanh(y)), ebb.Full(s, float32(1+tensor.Shape(y.Shape()).Len()))))
				}
				return []*ebb.Tensor{sum}, nil
			})
			p, _ = d.Plan(s, loss, batch...)
			if p != nil && p.Peak > budget {
				return nil, p
			}
			if whole {
				must(d.Step(s, loss, batch...))
			} else {
				must(0, d.Apply(s, must(s.Grad(must(loss.Call(s, batch...))[0], d.Parameters...))...))
			}
			for _, x := range d.Parameters {
				weights = append(weights, must(ebbtest.Download(x)))
			}
			return weights, p
		}
		want, p := train(ebb.GiB, true)
		apart, _ := train(ebb.GiB, false)
		for i := range want {
			if err := graphtest.Compare(apart[i], want[i], 1e-4); err != nil {
				t.Errorf("%v\n%v", err, g)
			}
		}
		for _, part := range []float64{0.85, 0.6} {
			if got, smaller := train(p.Inputs+16*ebb.KiB+int64(part*float64(p.Peak-p.Inputs)), true); got != nil && !reflect.DeepEqual(got, want) {
				t.Errorf("other bits from\n%v%v", smaller, g)
			}
		}
	})
}

func TestPlanningAStepDrawsNoRandomKeyEvenForAMoment(t *testing.T) {
	var rt *ebb.Runtime
	var during uint64
	r := newTrainer(t, saved(t, classifier()), ebb.GiB, func(s *settings.Settings) {
		s.Adjust = func(core *run.Runtime) {
			core.MakePlan = func(d target.Target, request plan.Request) (*plan.Plan, error) {
				if request.Step != nil {
					during = rt.RandomState() // a concurrent step would draw its key now
				}
				return plan.Make(d, request)
			}
		}
	})
	rt = r.rt
	rt.SetRandomState(7)
	must(r.optimizer.Plan(newScope(t, rt), r.loss, r.batch...))
	if during != 7 || rt.RandomState() != 7 {
		t.Errorf("the random state went from 7 to %d, and then to %d", during, rt.RandomState())
	}
}
