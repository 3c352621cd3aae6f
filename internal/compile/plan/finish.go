package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/place"
	"github.com/ebb/ebb/internal/sys/pages"
)

// A run gives memory back once its need has fallen by a quarter, and by at least this many bytes.
const minShrinkBytes = 1 << 20

// spareSteps is the capacity that a long plan starts with for copies and releases.
const spareSteps = 8

// finish places the arena's values, inserts the releases, and turns storages into slots.
func (p *planner) finish() {
	plan := p.plan
	inArena := p.countStorages(func(s *storage) bool { return s.kind == arena && s.bytes > 0 })
	buffers, placed := make([]place.Buffer, 0, inArena), make([]*storage, 0, inArena)
	plan.ArenaSlot, plan.Slots = len(p.Inputs), len(p.Inputs)+1
	for _, s := range p.storages {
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

func (p *planner) countStorages(matches func(*storage) bool) (count int) {
	for _, s := range p.storages {
		count += bit(matches(s))
	}
	return count
}

func (p *planner) listValues() {
	listed := func(s *storage) bool { return s.bytes > 0 && (s.kind == arena || s.kind == block || s.kind == result) }
	p.plan.Values = slices.Grow(p.plan.Values, p.countStorages(listed))
	for _, s := range p.storages {
		if listed(s) {
			v := Value{place.Buffer{First: s.first, Last: s.last, Size: int64(s.bytes), Offset: int64(s.offset)}, s.name, s.kind != arena, s.weight, s.gradient}
			if s.kept {
				v.Last = len(p.plan.Steps) - 1
			}
			p.plan.Values = append(p.plan.Values, v)
		}
	}
}

func aligned(bytes int) int64 { return int64(bytes+63) &^ 63 }

// resolve rewrites each Ref from a storage index to a slot and an offset within it.
func (p *planner) resolve() {
	resolve := func(r *Ref) {
		if r.Slot == Absent {
			return
		}
		s := p.storages[r.Slot]
		r.Slot = s.slot
		if r.Size > 0 {
			r.Offset += s.offset
		}
	}
	for i := range p.plan.Steps {
		step := &p.plan.Steps[i]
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

// A stepMemory is the memory that a run holds at one step.
type stepMemory struct {
	arena  int64 // the part of the arena that this step and the later ones use
	blocks int64 // blocks outside the arena, and what a call holds
	dead   []int // slots that are not read from this step on
}

// timeline returns a stepMemory for each step, and one for the end.
func (p *planner) timeline(inArena []*storage) []stepMemory {
	steps := p.plan.Steps
	memory := make([]stepMemory, len(steps)+1)
	for _, s := range inArena {
		memory[s.last].arena = max(memory[s.last].arena, pages.Round(int64(s.offset+s.bytes)))
	}
	for i := len(steps) - 1; i >= 0; i-- {
		memory[i].arena = max(memory[i].arena, memory[i+1].arena)
	}
	for _, s := range p.storages {
		size := pages.Round(int64(s.bytes))
		switch {
		case s.kind == block && size > 0:
			steps[s.first].Allocs = append(steps[s.first].Allocs, Ref{Slot: s.slot, Size: s.bytes})
			memory[s.first].blocks += size
			p.plan.Blocks++
		case s.kind == result:
			_, bounded := p.bounds[s.first]
			if from := s.first; bounded { // the bound covers it while the call runs
				memory[from+1].blocks += size
			} else {
				memory[from].blocks += size
			}
			p.plan.Blocks += 2
			if !s.kept {
				memory[s.last+1].blocks -= size
			}
		}
		if (s.kind == result || s.kind == donated) && !s.kept {
			memory[s.last+1].dead = append(memory[s.last+1].dead, s.slot)
		}
	}
	for i := range steps {
		memory[i+1].blocks = sum(memory[i+1].blocks, memory[i].blocks)
	}
	for i, bound := range p.bounds {
		memory[i].blocks = sum(memory[i].blocks, bound)
	}
	return memory
}

// schedule decides when the arena shrinks, computes the plan's Need from that, and inserts the releases.
func (p *planner) schedule(memory []stepMemory) {
	plan := p.plan
	held, scratch := memory[0].arena, pages.Round(plan.Scratch)
	for _, size := range []int64{held, scratch} {
		if size > 0 {
			plan.Blocks++
		}
	}
	worthwhile := func(from, to int64) bool { return from-to >= max(from/4, minShrinkBytes) }
	needs := make([]int64, len(memory)+1) // by step, the largest need of it and all later steps
	for i := range memory {
		m := &memory[i]
		if worthwhile(held, m.arena) {
			held = m.arena
		}
		m.arena, needs[i] = held, sum(sum(held, scratch), m.blocks)
	}
	for i := len(memory) - 1; i >= 0; i-- {
		needs[i] = max(needs[i], needs[i+1])
	}
	plan.Need = needs[0]

	var releases []pendingRelease
	reserved := plan.Need
	for i, m := range memory[:len(plan.Steps)] { // the end of the run releases the rest
		if m.dead != nil || i > 0 && m.arena < memory[i-1].arena || worthwhile(reserved, needs[i]) {
			reserved = needs[i]
			releases = append(releases, pendingRelease{i, &Release{Slots: m.dead, Arena: m.arena, Need: reserved}})
		}
	}
	plan.insertReleases(releases)
}

// A pendingRelease is a release and the index of the step that it will precede.
type pendingRelease struct {
	before  int
	release *Release
}

// insertReleases inserts releases, which are in order. Steps are most of a plan's heap, so it moves them in
// place unless their slice is too small or far too large.
func (p *Plan) insertReleases(releases []pendingRelease) {
	old, total := p.Steps, len(p.Steps)+len(releases)
	if cap(old) < total || cap(old) > total+total/4+spareSteps {
		p.Steps = append(make([]Step, 0, total), old...)
	}
	p.Steps = p.Steps[:total]
	end, restartable := len(old), p.RestartableSteps
	for i, r := range slices.Backward(releases) {
		copy(p.Steps[r.before+i+1:], p.Steps[r.before:end])
		p.Steps[r.before+i], end = Step{Name: "Release", Release: r.release}, r.before
		if r.before < restartable {
			p.RestartableSteps++
		}
	}
}
