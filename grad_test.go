package ebb_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/ebb/ebb"
)

func TestEagerGradients(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	x, w, unused := floats(s, []int{2}, 1, 2).RequireGrad(), floats(s, []int{2, 2}, 1, 2, 3, 4).RequireGrad(), floats(s, []int{1}, 5).RequireGrad()
	y := s.MatMul(w, x)
	loss := s.Add(s.Sum(s.Mul(y, s.Clone(y))), s.Mul(s.Index(x, 0, 1), s.Detach(s.Index(x, 0, 1))))
	gradients := must(s.Grad(loss, x, w, y, unused))
	expect[float32](t, gradients[0], []int{2}, 76, 110)
	expect[float32](t, gradients[1], []int{2, 2}, 10, 20, 22, 44)
	expect[float32](t, gradients[2], []int{2}, 10, 22)
	expect[float32](t, gradients[3], []int{1}, 0)

	scores := floats(s, []int{1, 2, 2}, 0, 0, 0, 0).RequireGrad()
	entropy := s.CrossEntropy(scores, ebb.FromSlice(s, []int64{1, 0}, 1, 2))
	expect[float32](t, entropy, []int{}, 0.69315)
	expect[float32](t, must(s.Grad(entropy, scores))[0], []int{1, 2, 2}, 0.25, -0.25, -0.25, 0.25)
	expect[float32](t, must(s.Grad(s.MeanSquaredError(x, floats(s, []int{2}, 0, 5)), x))[0], []int{2}, 1, -3)
	expectError(t, s.CrossEntropy(scores, ebb.FromSlice(s, []int64{1, -1}, 1, 2)).Err(), "CrossEntropy", "index -1")
}

func TestGradNamesWhatIsWrong(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	x, plain := floats(s, []int{2}, 1, 2).RequireGrad(), floats(s, []int{2}, 1, 2)
	overwritten := s.Sum(s.Mul(x, plain))
	must(0, s.CopyTo(s.Index(plain, 0, 0), ebb.Full[float32](s, 7)))
	s.RecordGradients(false)
	unrecorded := s.Sum(x)
	s.RecordGradients(true)
	for cause, operands := range map[string][2]*ebb.Tensor{
		"should be one float32": {x, x}, "RequireGrad": {s.Sum(x), plain}, "not computed from": {unrecorded, x},
		"the gradient of Mul: the float32[2] that it saved has been overwritten": {overwritten, x},
	} {
		_, err := s.Grad(operands[0], operands[1])
		expectError(t, err, cause)
	}
}

func softmaxChain(s *ebb.Scope, inputs ...*ebb.Tensor) ([]*ebb.Tensor, error) {
	x := s.Softmax(inputs[0], -1)
	for range 4 {
		x = s.Softmax(s.Neg(x.Move()).Move(), -1)
	}
	return []*ebb.Tensor{s.Max(x.Move())}, nil
}

func TestSavedValuesAreReleasedAsBackwardUsesThem(t *testing.T) {
	for _, traced := range []bool{false, true} {
		rt := newRuntime(t, 64*ebb.MiB)
		s, run := newScope(t, rt), softmaxChain
		if traced {
			run = rt.Trace(softmaxChain).Call
		}
		x := ebb.Full[float32](s, 1, 256, 1024).RequireGrad()
		loss, mebibytes := must(run(s, x))[0], func() int64 { return rt.Stats().Used / ebb.MiB }
		if mebibytes() != 6 {
			t.Errorf("traced %v: %d MiB are held, want the input and five results of Softmax", traced, mebibytes())
		}
		for range 2 {
			must(s.GradAndKeep(loss, x))[0].Release()
		}
		misses := rt.Stats().PlanMisses
		must(s.GradAndKeep(must(run(s, x))[0], x))[0].Release()
		if rt.Stats().PlanMisses != misses || mebibytes() != 11 {
			t.Errorf("traced %v: a second call made %d plans, and %d MiB are held", traced, rt.Stats().PlanMisses-misses, mebibytes())
		}
		must(s.Grad(loss, x))[0].Release()
		_, err := s.Grad(loss, x)
		expectIs(t, err, ebb.ErrReleased)
		if mebibytes() != 6 {
			t.Errorf("traced %v: after Grad %d MiB are held", traced, mebibytes())
		}
	}
}

func TestAFunctionIsTracedOncePerShapeAndSeesItsTensorsChange(t *testing.T) {
	rt, traces := newRuntime(t, ebb.MiB), 0
	s := newScope(t, rt)
	w, calls := floats(s, nil, 2).RequireGrad(), ebb.Full[float32](s, 0)
	inner := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		return []*ebb.Tensor{s.Mul(in[0], w)}, s.CopyTo(calls, s.Add(calls, ebb.Full[float32](s, 1)))
	})
	outer := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		traces++
		return inner.Call(s, s.Sum(must(inner.Call(s, in...))[0]))
	})
	for i, x := range [][]float32{{1, 2}, {3, 4}, {5}} {
		must(0, s.CopyTo(w, floats(s, nil, float32(2+i))))
		y := must(outer.Call(s, floats(s, []int{len(x)}, x...)))[0]
		expect(t, y, []int{}, []float32{12, 63, 80}[i])
		expect(t, must(s.Grad(y, w))[0], []int{}, []float32{12, 42, 40}[i])
	}
	expect[float32](t, calls, []int{}, 6)
	if traces != 2 {
		t.Errorf("it was traced %d times", traces)
	}
	y := must(outer.Call(s, floats(s, []int{1}, 1)))[0]
	must(0, errors.Join(outer.Close(), outer.Close()))
	_, callErr := outer.Call(s, w)
	_, gradErr := s.Grad(y, w)
	expectIs(t, callErr, ebb.ErrClosed)
	expectIs(t, gradErr, ebb.ErrClosed)
}

func TestFaultsInATracedFunction(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s := newScope(t, rt)
	for cause, f := range map[string]func(s *ebb.Scope, x *ebb.Tensor) error{
		"has no elements": func(_ *ebb.Scope, x *ebb.Tensor) error { return x.Err() },
		"grad_test.go":    func(s *ebb.Scope, x *ebb.Tensor) error { s.Reshape(x, 5); return nil },
		"whole input":     func(s *ebb.Scope, x *ebb.Tensor) error { return s.CopyTo(s.Neg(x), x) },
	} {
		_, err := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) { return in, f(s, in[0]) }).Call(s, floats(s, nil, 1))
		expectError(t, err, cause)
	}
}

func TestDropoutFollowsFromTheSeedAndTheCall(t *testing.T) {
	draw := func(seed uint64) (masks [2][]float32) {
		s := newScope(t, newRuntime(t, ebb.MiB, ebb.WithSeed(seed)))
		for i := range masks {
			y := s.Dropout(ebb.Full[float32](s, 1, 10_000), 0.75)
			if mean := must(ebb.ToSlice[float32](s.Mean(y)))[0]; mean < 0.93 || mean > 1.07 {
				t.Errorf("the mean is %v", mean)
			}
			expect[float32](t, s.Max(y), []int{}, 4)
			masks[i] = must(ebb.ToSlice[float32](y))
		}
		return masks
	}
	if first := draw(1); !reflect.DeepEqual(first, draw(1)) || reflect.DeepEqual(first[0], first[1]) || reflect.DeepEqual(first, draw(2)) {
		t.Error("the masks should repeat for one seed, and differ between calls and seeds")
	}
}
