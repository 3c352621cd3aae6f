package plan

import (
	"github.com/ebb/ebb/internal/compile/place"
	"github.com/ebb/ebb/internal/sys/pages"
)

// A run gives memory back once its need has fallen by a quarter, and by this much.
const leastShrink = 1 << 20

// finish places the arena's values, inserts the releases, and turns storages into slots.
func (p *planner) finish() {
	plan, steps := p.plan, len(p.plan.Steps)
	var buffers []place.Buffer
	var placed []*storage
	plan.ArenaSlot, plan.Slots = len(p.Inputs), len(p.Inputs)+1
	for _, s := range p.storages {
		if p.hoard && s.kind != constant {
			s.last = steps - 1
		}
		switch {
		case s.id < len(p.Inputs):
			s.slot = s.id
		case s.kind != arena:
			s.slot = plan.Slots
			plan.Slots++
		case s.bytes > 0:
			buffers, placed = append(buffers, place.Buffer{First: s.first, Last: s.last, Size: aligned(s.bytes)}), append(placed, s)
			fallthrough
		default:
			s.slot = plan.ArenaSlot
		}
	}
	plan.Arena, plan.Live = place.Greedy(buffers), place.LowerBound(buffers)
	for i, s := range placed {
		s.offset = int(buffers[i].Offset)
	}
	p.listValues()
	p.resolve()
	p.schedule(p.timeline(placed))
}

func (p *planner) listValues() {
	for _, s := range p.storages {
		if s.bytes > 0 && (s.kind == arena || s.kind == block || s.kind == result) {
			v := Value{place.Buffer{First: s.first, Last: s.last, Size: int64(s.bytes), Offset: int64(s.offset)}, s.name, s.kind != arena, s.weight}
			if s.kept {
				v.Last = len(p.plan.Steps) - 1
			}
			p.plan.Values = append(p.plan.Values, v)
		}
	}
}

func aligned(bytes int) int64 { return int64(bytes+63) &^ 63 }

func (p *planner) resolve() {
	resolve := func(r *Ref) {
		if r.Slot == Absent {
			return
		}
		s := p.storages[r.Slot]
		if r.Slot = s.slot; r.Size > 0 {
			r.Offset += s.offset
		}
	}
	for _, step := range p.plan.Steps {
		for _, refs := range [][]Ref{step.In, step.Out} {
			for i := range refs {
				resolve(&refs[i])
			}
		}
		if c := step.Call; c != nil {
			for i := range c.Args {
				resolve(&c.Args[i].Ref)
			}
			for i, id := range c.Results {
				c.Results[i] = p.storages[id].slot
			}
		}
	}
	for i := range p.plan.Outputs {
		resolve(&p.plan.Outputs[i].Ref)
	}
	for i, c := range p.plan.Constants {
		p.plan.Constants[i].Slot = p.storages[c.Slot].slot
	}
	for i, w := range p.plan.Weights {
		p.plan.Weights[i].Slot = p.storages[w.Slot].slot
	}
}

// A moment is the memory around one step.
type moment struct {
	arena  int64 // the part that this step and the later ones use
	blocks int64 // blocks of their own, and what a call holds
	dead   []int // slots that are not read from this step on
}

// timeline returns a moment for each step, and one for the end.
func (p *planner) timeline(inArena []*storage) []moment {
	steps := p.plan.Steps
	moments := make([]moment, len(steps)+1)
	for _, s := range inArena {
		moments[s.last].arena = max(moments[s.last].arena, pages.Round(int64(s.offset+s.bytes)))
	}
	for i := len(steps) - 1; i >= 0; i-- {
		moments[i].arena = max(moments[i].arena, moments[i+1].arena)
	}
	for _, s := range p.storages {
		size := pages.Round(int64(s.bytes))
		switch {
		case s.kind == block && size > 0:
			steps[s.first].Allocs = append(steps[s.first].Allocs, Ref{Slot: s.slot, Size: s.bytes})
			moments[s.first].blocks += size
			p.plan.Blocks++
		case s.kind == result:
			_, bounded := p.bounds[s.first]
			if from := s.first; bounded { // the bound covers it while the call runs
				moments[from+1].blocks += size
			} else {
				moments[from].blocks += size
			}
			if p.plan.Blocks += 2; !s.kept {
				moments[s.last+1].blocks -= size
			}
		}
		if (s.kind == result || s.kind == donated) && !s.kept {
			moments[s.last+1].dead = append(moments[s.last+1].dead, s.slot)
		}
	}
	for i := range steps {
		moments[i+1].blocks = sum(moments[i+1].blocks, moments[i].blocks)
	}
	for i, bound := range p.bounds {
		moments[i].blocks = sum(moments[i].blocks, bound)
	}
	return moments
}

// schedule decides when the arena shrinks, and so what the run needs, and inserts the releases.
func (p *planner) schedule(moments []moment) {
	plan := p.plan
	held, scratch := moments[0].arena, pages.Round(plan.Scratch)
	for _, size := range []int64{held, scratch} {
		if size > 0 {
			plan.Blocks++
		}
	}
	worthwhile := func(from, to int64) bool { return from-to >= max(from/4, leastShrink) }
	needs := make([]int64, len(moments)+1) // the most from a step on
	for i := range moments {
		m := &moments[i]
		if worthwhile(held, m.arena) {
			held = m.arena
		}
		m.arena, needs[i] = held, sum(sum(held, scratch), m.blocks)
	}
	for i := len(moments) - 1; i >= 0; i-- {
		needs[i] = max(needs[i], needs[i+1])
	}
	plan.Need = needs[0]

	steps, promised := make([]Step, 0, len(plan.Steps)+4), plan.Need
	for i, step := range plan.Steps { // the end of the run releases the rest
		m := moments[i]
		if m.dead != nil || i > 0 && m.arena < moments[i-1].arena || worthwhile(promised, needs[i]) {
			promised = needs[i]
			steps = append(steps, Step{Name: "Release", Release: &Release{Slots: m.dead, Arena: m.arena, Need: promised}})
		}
		steps = append(steps, step)
	}
	plan.Steps = steps
}
