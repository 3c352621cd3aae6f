package ebb_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"testing"
	"testing/fstest"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestEvaluateIsTheSavedModelAndChangesNothing(t *testing.T) {
	r := newTrainer(t, saved(t, classifier()), 64*ebb.MiB)
	s := newScope(t, r.rt)
	traced := r.rt.Trace(r.model.Evaluate)
	for range 2 { // so that the second round sees other weights
		must(r.step(t.Context()))
		file, random := r.file(), r.rt.RandomState()
		loaded := must(r.rt.LoadFS(t.Context(), fstest.MapFS{"m": {Data: file}}, "m"))
		want := must(ebb.ToSlice[float32](must(loaded.Call(s, r.batch[0]))[0]))
		for _, call := range []func(*ebb.Scope, ...*ebb.Tensor) ([]*ebb.Tensor, error){r.model.Evaluate, traced.Call} {
			before := r.rt.Stats().Used
			scores := must(call(s, r.batch[0]))[0]
			if held := r.rt.Stats().Used - before; held > 32*ebb.KiB {
				t.Errorf("it holds %d bytes", held)
			}
			ebbtest.Near(t, "the scores", must(ebb.ToSlice[float32](scores)), want, 1e-4)
		}
		if !bytes.Equal(r.file(), file) || r.rt.RandomState() != random {
			t.Error("evaluating has changed the statistics or the random state")
		}
	}
	must(0, r.model.Close())
	_, err := r.model.Evaluate(s, r.batch[0])
	expectIs(t, err, ebb.ErrClosed)
}

func TestWhatACallSavedGoesWithItsLastResult(t *testing.T) {
	for _, traced := range []bool{false, true} {
		rt := newRuntime(t, 64*ebb.MiB)
		s, run := newScope(t, rt), softmaxChain
		if traced {
			run = rt.Trace(softmaxChain).Call
		}
		x := ebb.Full[float32](s, 1, 256, 1024).RequireGrad()
		expectHeld := func(when string, mebibytes int64) {
			t.Helper()
			must(0, s.Wait())
			must(0, rt.Wait(t.Context()))
			if held := rt.Stats().Used / ebb.MiB; held != mebibytes {
				t.Errorf("traced %v: %s, %d MiB are held, want %d", traced, when, held, mebibytes)
			}
		}
		for range 30 { // which would not fit the budget if each kept its tape
			must(ebb.ToSlice[float32](must(run(s, x))[0].Move()))
		}
		expectHeld("after the results were read", 1)

		loss := must(run(s, x))[0]
		kept := s.Clone(s.Neg(loss.Move()).Move()).Move().Keep()
		expectHeld("with a copy of a later result", 6)
		must(s.GradAndKeep(kept, x))[0].Release()
		detached := s.Detach(kept)
		kept.Release()
		expectHeld("with only a detached result", 1)
		must(0, detached.Err())

		other := rt.Scope(t.Context())
		other.Neg(must(run(s, x))[0].Move())
		expectHeld("with a result in another scope", 6)
		must(0, other.Close())
		expectHeld("after that scope has closed", 1)
	}
}

func TestAMovedTensorThatComesBackKeepsItsGradient(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	x := floats(s, []int{2}, 1, 2).RequireGrad()
	square := s.Mul(x, x)
	if s.Add(square.Move(), floats(s, []int{3}, 1, 2, 3)).Err() == nil {
		t.Fatal("the shapes should not fit")
	}
	ebbtest.Near(t, "the gradient", must(ebb.ToSlice[float32](must(s.Grad(s.Sum(square.Move()), x))[0])), []float32{2, 4}, 0)
}

func TestANewHeadIsTrainedAndSavedWithItsProperties(t *testing.T) {
	rt := newRuntime(t, 16*ebb.MiB)
	s, file := newScope(t, rt), saved(t, classifier())
	x := graphtest.Normal(rand.New(rand.NewPCG(1, 1)), 1, 2, 8, 4, 4)
	for classes, properties := range []map[string]string{2: {"kept": "yes", "gone": "soon"}, 200: {"gone": "", "new": "too"}} {
		if properties == nil {
			continue
		}
		model := must(rt.LoadTrainableWith(t.Context(), file, ebb.TrainableOptions{Classes: classes, Properties: properties, Frozen: func(string) bool { return true }}))
		if parameters, _ := model.Parameters(); len(parameters) != 1 || !reflect.DeepEqual(parameters[0].Shape(), []int{8, classes}) {
			t.Fatalf("the parameters are %v", parameters)
		}
		var out bytes.Buffer
		must(0, model.Save(&out))
		file = ebbtest.Write(t, t.TempDir()+"/m.onnx", out.Bytes())
		want := must(ebb.ToSlice[float32](must(model.Evaluate(s, ebbtest.Upload(s, x)))[0]))
		ebbtest.Near(t, "the scores", tensor.As[float32](must(ebbtest.Run(t, rt, must(rt.Load(t.Context(), file)), x))[0].Data), want, 1e-4)
	}
	if got := must(must(rt.Load(t.Context(), file)).Metadata()).Properties; !reflect.DeepEqual(got, map[string]string{"kept": "yes", "new": "too"}) {
		t.Errorf("the properties are %v", got)
	}
}
