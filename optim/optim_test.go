package optim_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/optim"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// reference is one element's state under the textbook formulas, in double precision.
type reference struct{ p, m, v float64 }

func (r *reference) step(c optim.Config, g, rate float64, step int) {
	if c.ClipValue > 0 {
		g = min(max(g, -c.ClipValue), c.ClipValue)
	}
	if _, decoupled := c.Method.(optim.AdamW); decoupled {
		r.p -= rate * c.WeightDecay * r.p
	} else {
		g += c.WeightDecay * r.p
	}
	switch m := c.Method.(type) {
	case optim.SGD:
		r.m = m.Momentum*r.m + g
		if m.Nesterov {
			g += m.Momentum * r.m
		} else {
			g = r.m
		}
	case optim.RMSProp:
		r.v = 0.99*r.v + 0.01*g*g
		r.m = m.Momentum*r.m + g/(math.Sqrt(r.v)+1e-8)
		g = r.m
	case optim.Adam, optim.AdamW:
		r.m, r.v = 0.9*r.m+0.1*g, 0.999*r.v+0.001*g*g
		g = r.m / (1 - math.Pow(0.9, float64(step+1))) / (math.Sqrt(r.v/(1-math.Pow(0.999, float64(step+1)))) + 1e-8)
	}
	r.p -= rate * g
}

// The loss is the sum of the squares of some rows of a table, so its gradient is sparse in a whole step.
func TestOptimizersFollowTheirFormulas(t *testing.T) {
	const rows, cols = 5, 1100
	for name, c := range map[string]optim.Config{
		"plain":    {},
		"momentum": {Method: optim.SGD{Momentum: 0.8}, WeightDecay: 0.1, Schedule: optim.StepDecay(2, 0.5)},
		"Nesterov": {Method: optim.SGD{Momentum: 0.8, Nesterov: true}, ClipValue: 1.5},
		"clipped":  {ClipNorm: 20, WeightDecay: 0.2},
		"Adam":     {Method: optim.Adam{}, WeightDecay: 0.1},
		"AdamW":    {Method: optim.AdamW{}, WeightDecay: 0.5, Schedule: optim.Warmup(2, optim.Cosine(4))},
		"RMSProp":  {Method: optim.RMSProp{}},
		"and more": {Method: optim.RMSProp{Momentum: 0.5}},
	} {
		for _, whole := range []bool{true, false} {
			c.Rate = 0.01
			rt := must(ebb.New(ebb.WithBudget(ebb.MiB)))
			s, start, want := rt.Scope(t.Context()), make([]float32, rows*cols), make([]reference, rows*cols)
			for i := range start {
				start[i] = float32(2 + math.Sin(float64(i)))
				want[i].p = float64(start[i])
			}
			table := ebb.FromSlice(s, start, rows, cols).RequireGrad()
			used := rt.Stats().Used
			o := must(optim.New(rt, []*ebb.Tensor{table}, c))
			loss := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
				picked := s.Gather(table, 0, in[0])
				return []*ebb.Tensor{s.Sum(s.Mul(picked, picked))}, nil
			})
			for step, picks := range [][]int64{{0, 3, 0}, {1, 3, 2}, {0, 1, 1}, {3, 3, 3}} {
				s := rt.Scope(t.Context())
				if batch := ebb.FromSlice(s, picks, 3); whole {
					must(o.Step(s, loss, batch))
				} else {
					must(0, o.Apply(s, must(s.Grad(must(loss.Call(s, batch))[0], table))...))
				}
				must(0, s.Close())
				follow(c, want, picks, cols, step)
			}
			for i, got := range must(ebb.ToSlice[float32](table)) {
				if !(math.Abs(float64(got)-want[i].p) < 2e-6) {
					t.Fatalf("%s, whole %v: element %d is %v, want %v", name, whole, i, got, want[i].p)
				}
			}
			if err := o.Close(); err != nil || rt.Stats().Used != used || !errors.Is(o.Apply(s, table), ebb.ErrClosed) {
				t.Errorf("%s: Close gave %v, and left %d bytes where there were %d", name, err, rt.Stats().Used, used)
			}
			must(must(0, s.Close()), rt.Close())
		}
	}
}

func follow(c optim.Config, elements []reference, picks []int64, cols, step int) {
	gradients, norm, rate := make([]float64, len(elements)), 0.0, c.Rate
	for i := range gradients {
		for _, row := range picks {
			if int(row) == i/cols {
				gradients[i] += 2 * elements[i].p
			}
		}
		norm = math.Hypot(norm, gradients[i])
	}
	if c.Schedule != nil {
		rate *= c.Schedule(step)
	}
	for i, g := range gradients {
		if c.ClipNorm > 0 {
			g *= min(c.ClipNorm/norm, 1)
		}
		elements[i].step(c, g, rate, step)
	}
}

func TestSchedules(t *testing.T) {
	for want, schedule := range map[[5]float64]optim.Schedule{
		{1, 1, 0.5, 0.5, 0.25}: optim.StepDecay(2, 0.5), {1, 0.5, 0, 0, 0}: optim.Linear(2), {1, 0.75, 0.25, 0, 0}: optim.Cosine(3),
		{0.5, 1, 1, 0.5, 0}: optim.Warmup(2, optim.Linear(2)), {0.25, 0.5, 0.75, 1, 1}: optim.Warmup(4, nil),
	} {
		for step := range want {
			if math.Abs(schedule(step)-want[step]) > 1e-12 {
				t.Errorf("%v: step %d gives %v", want, step, schedule(step))
			}
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	rt := must(ebb.New(ebb.WithBudget(ebb.MiB), ebb.WithWait(0)))
	s := rt.Scope(t.Context())
	large := []*ebb.Tensor{ebb.Full[float32](s, 0, 100_000)}
	must(0, s.Wait())
	bad := []optim.Config{{Rate: -1}, {Rate: math.NaN()}, {Method: optim.SGD{Momentum: 1}}, {Method: optim.Adam{Beta2: 2}}}
	if slices.ContainsFunc(bad, func(c optim.Config) bool { _, err := optim.New(rt, large, c); return err == nil }) {
		t.Error("a bad setting was taken")
	}
	if _, err := optim.New(rt, large, optim.Config{Method: optim.Adam{}}); !errors.Is(err, ebb.ErrOutOfMemory) {
		t.Errorf("state that does not fit gave %v", err)
	}
	must(must(0, s.Close()), rt.Close())
}
