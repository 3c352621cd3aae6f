package ebb

import (
	"cmp"
	"io"
	"maps"
	"runtime"
	"slices"

	"github.com/ebb/ebb/internal/compile/report"
)

// WriteMemoryProfile writes what holds the budget now, as a profile that `go tool pprof`
// opens: each model's resident weights, each tensor by the stack that made it, and the rest.
// Stacks need [WithTracking].
func (rt *Runtime) WriteMemoryProfile(w io.Writer) error {
	rt.mu.Lock()
	scopes, models := slices.Collect(maps.Keys(rt.scopes)), slices.Collect(maps.Keys(rt.models))
	rt.mu.Unlock()

	var holders []report.Holder
	rest := rt.Stats().Used
	add := func(bytes int64, what string, frames ...runtime.Frame) {
		if rest -= bytes; bytes > 0 {
			holders = append(holders, report.Holder{Bytes: bytes, What: what, Stack: frames})
		}
	}
	for _, m := range models {
		add(rt.executor.ResidentWeights(m.program), "weights", runtime.Frame{Function: "weights of " + m.name})
	}
	counted := map[*storage]bool{}
	for _, s := range scopes {
		s.mu.Lock()
		for h := s.handles; h != nil; h = h.next {
			if !counted[h.storage] && h.storage.charged.Load() != 0 {
				counted[h.storage] = true
				frames := slices.Collect(cmp.Or(h.made, new(stack)).frames)
				if frames == nil {
					frames = []runtime.Frame{{Function: "tensors (WithTracking says whose)"}}
				}
				add(int64(h.storage.size), h.String(), frames...)
			}
		}
		s.mu.Unlock()
	}
	add(rest, "other", runtime.Frame{Function: "runs under way, queued releases and part-used pages"})
	return report.WriteProfile(w, holders)
}
