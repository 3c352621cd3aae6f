package plan

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestDonatedInputsOutliveTheLastUnboundedCall(t *testing.T) {
	g := &graph.Graph{}
	early, late := g.Input("early"), g.Input("late")
	g.Input("unread")
	found := g.Add("NonZero", nil, g.Add("Sin", nil, early))
	g.Outputs = []*graph.Value{g.Add("Neg", nil, found), g.Add("Cos", nil, late)}
	shape := tensor.Shape{64}
	p, err := Make(graphtest.Portable, requestFor(g, true, shape, shape, shape))
	if err != nil {
		t.Fatal(err)
	}
	if p.RestartableSteps == 0 || p.Steps[p.RestartableSteps-1].Name != "Neg" {
		t.Fatalf("%d steps are restartable in\n%v", p.RestartableSteps, p)
	}
	isInput := func(slot int) bool { return slot < len(g.Inputs) }
	for _, s := range p.Steps[:p.RestartableSteps] {
		if s.Release != nil && slices.ContainsFunc(s.Release.Slots, isInput) || len(s.Out) > 0 && isInput(s.Out[0].Slot) {
			t.Errorf("%s loses an input in\n%v", s.Name, p)
		}
	}
	if r := p.Steps[p.RestartableSteps].Release; r == nil || !slices.Contains(r.Slots, 0) || p.Outputs[1].Slot != 1 {
		t.Errorf("the inputs are not reused after the last call in\n%v", p)
	}
}

// A cancellingTarget cancels a context at its first Bind, and counts them all.
type cancellingTarget struct {
	target.Target
	cancel func()
	binds  int
}

func (c *cancellingTarget) Bind(b *target.Binding) error {
	c.binds++
	c.cancel()
	return c.Target.Bind(b)
}

func TestCancellingStopsPlanningAtTheNextNode(t *testing.T) {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Softmax", nil, g.Add("Softmax", nil, g.Input("x")))}
	r, cause := requestFor(g, false, tensor.Shape{4}), errors.New("no longer wanted")
	ctx, cancel := context.WithCancelCause(t.Context())
	d := &cancellingTarget{Target: graphtest.Portable, cancel: func() { cancel(cause) }}
	r.Context = ctx
	for range 2 { // the second time, it is cancelled from the start
		if _, err := Make(d, r); !errors.Is(err, cause) || d.binds != 1 {
			t.Errorf("got %v after binding %d nodes", err, d.binds)
		}
	}
}
