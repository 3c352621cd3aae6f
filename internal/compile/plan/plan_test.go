package plan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func requestFor(g *graph.Graph, donated bool, shapes ...tensor.Shape) Request {
	g.Sweep()
	r := Request{Program: NewProgram(g)}
	for _, shape := range shapes {
		r.Inputs = append(r.Inputs, Input{Type: tensor.Float32, Layout: tensor.RowMajor(shape), Donated: donated})
	}
	return r
}

func overlap(a, b Ref) bool {
	return a.Slot == b.Slot && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
}

// A write is where a step left a part of a storage.
type write struct {
	Ref
	storage int
}

// TestRandomPlansKeepTheirInvariants replays each plan. What a step reads must still be
// there: neither released, nor written since through another storage.
func TestRandomPlansKeepTheirInvariants(t *testing.T) {
	releases := 0
	for seed := range uint64(400) {
		g, inputs := graphtest.Random(seed, []int{8, 8, 8, 120}[seed%4])
		p, err := newPlanner(graphtest.Portable, requestFor(g, seed%3 == 0, slices.Repeat([]tensor.Shape{inputs[0].Shape}, len(inputs))...)).start()
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var storages [][]Ref // by kernel, while slots still number storages
		for _, step := range p.plan.Steps {
			storages = append(storages, slices.Concat(step.In, step.Out))
		}
		p.finish()

		var writes []write
		arena, released := p.plan.Arena, map[int]bool{}
		for _, step := range p.plan.Steps {
			if r := step.Release; r != nil {
				arena, releases = min(arena, r.Arena), releases+1
				for _, slot := range r.Slots {
					released[slot] = true
				}
				continue
			}
			for i, ref := range slices.Concat(step.In, step.Out) {
				if released[ref.Slot] || ref.Slot == p.plan.ArenaSlot && int64(ref.Offset+ref.Size) > arena {
					t.Fatalf("seed %d: %s uses %+v after its release", seed, step.Name, ref)
				}
				if i >= len(step.In) {
					writes = append(writes, write{ref, storages[0][i].Slot})
				}
			}
			for i, ref := range step.In {
				storage := storages[0][i].Slot
				first := slices.IndexFunc(writes, func(w write) bool { return w.storage == storage })
				if first >= 0 && slices.ContainsFunc(writes[first:], func(w write) bool { return w.storage != storage && overlap(w.Ref, ref) }) {
					t.Fatalf("seed %d: %s reads %+v, where another live value was written", seed, step.Name, ref)
				}
			}
			storages = storages[1:]
		}
		for _, out := range p.plan.Outputs {
			if released[out.Slot] || out.Slot == p.plan.ArenaSlot && out.Size > 0 {
				t.Fatalf("seed %d: an output is not kept", seed)
			}
		}
	}
	if releases < 50 {
		t.Errorf("the plans had only %d releases to check", releases)
	}
}

func TestMemoryIsReused(t *testing.T) {
	const value = 4 * 16 * 8 * 8
	random := rand.New(rand.NewPCG(0, 0))
	conv := func(g *graph.Graph, x *graph.Value) *graph.Value {
		return g.Add("Conv", graph.Of("pads", []int{1, 1, 1, 1}), x, graph.Const("", graphtest.Normal(random, 1, 16, 16, 3, 3)))
	}
	for name, c := range map[string]struct {
		build func(g *graph.Graph, x *graph.Value) *graph.Value
		arena int64
	}{
		"in place": {func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("Sin", nil, g.Add("Softmax", nil, g.Add("Cos", nil, x)))
		}, value},
		"views": {func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("Transpose", nil, g.Add("Flatten", nil, x))
		}, 0},
		"a chain": {func(g *graph.Graph, x *graph.Value) *graph.Value { return conv(g, conv(g, conv(g, conv(g, x)))) }, 2 * value},
		"a residual is overwritten": {func(g *graph.Graph, x *graph.Value) *graph.Value {
			x = conv(g, x)
			return g.Add("Add", nil, x, conv(g, conv(g, x)))
		}, 2 * value},
		"Concat": {func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("Concat", graph.Of("axis", 1), conv(g, x), conv(g, x))
		}, 2 * value},
	} {
		g := &graph.Graph{}
		g.Outputs = []*graph.Value{g.Add("ReduceMax", nil, c.build(g, g.Input("x")))}
		if p, err := Make(graphtest.Portable, requestFor(g, false, tensor.Shape{1, 16, 8, 8})); err != nil || p.Arena != c.arena {
			t.Errorf("%s: want an arena of %d, got %+v, %v", name, c.arena, p, err)
		}
	}
}
