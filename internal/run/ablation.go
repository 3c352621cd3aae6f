package run

import (
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run/engine"
)

// Each method here switches one mechanism off in a new runtime, to measure what that mechanism buys.

// DisableEarlyRelease keeps every value until its run ends, and every tensor until its scope closes.
func (rt *Runtime) DisableEarlyRelease() {
	rt.MakePlan = plan.MakeWithoutRelease
	rt.afterAdopt = func(s *scope, h *handle) {
		if !s.kept && h.storage.ref() {
			s.link(h.view()) // a second handle, which nobody can release
		}
	}
}

// DisableReleasePriority makes releases wait for a worker like any other instruction.
func (rt *Runtime) DisableReleasePriority() {
	rt.releasePriority = engine.Normal
	rt.Collector.Postpone = func(free func()) {
		rt.Admission.Working(+1)
		rt.engine.Release(new(engine.Var), engine.Normal, engine.Func(func() error {
			free()
			rt.Admission.Working(-1)
			return nil
		}))
	}
}

// DisablePlanCache makes each call plan anew.
func (rt *Runtime) DisablePlanCache() { rt.Plans.MaxBytes = 0 }
