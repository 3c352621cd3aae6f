package exec

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/mem"
)

// A lingering device notices if two planners use it at once.
type lingering struct {
	device.Device
	binding, overlaps atomic.Int32
}

func (d *lingering) Bind(b *target.Binding) error {
	if d.binding.Add(1) > 1 {
		d.overlaps.Add(1)
	}
	defer d.binding.Add(-1)
	time.Sleep(5 * time.Millisecond)
	return d.Device.Bind(b)
}

func TestABurstOfNewShapesIsPlannedInTurn(t *testing.T) {
	d, g := &lingering{Device: graphtest.Portable}, &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Relu", nil, g.Input("x"))}
	g.Sweep()
	e, err := New(Config{Device: d, Memory: mem.Config{Budget: 1 << 20}})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Pool.Close()
	program := plan.NewProgram(g)
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			x := Value{Type: tensor.Float32, Layout: tensor.RowMajor(tensor.Shape{100 + i})}
			if _, err := e.Prepare(program, []Value{x}, Terms{Limit: e.Capacity()}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if plans, _, _ := e.PlanCounts(); plans != 8 || d.overlaps.Load() != 0 {
		t.Errorf("%d plans were made, and they overlapped %d times", plans, d.overlaps.Load())
	}
}
