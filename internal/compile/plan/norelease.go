package plan

import "github.com/ebb/ebb/internal/compile/target"

// MakeWithoutRelease is like Make, but its plan frees and reuses nothing before its end, and
// ignores the limit. It exists for benchmarks, to show how much memory early release saves.
func MakeWithoutRelease(d target.Target, r Request) (*Plan, error) {
	p := newPlanner(d, r)
	p.extraReaders, p.separateConcats, p.planNested = 1, true, MakeWithoutRelease
	p, err := p.start()
	if cause := r.cancelled(); cause != nil {
		return nil, cause
	}
	if err != nil {
		return nil, err
	}
	for _, s := range p.storages {
		if s.kind != constant {
			s.last = len(p.plan.Steps) - 1
		}
	}
	p.finish()
	return p.plan, nil
}
