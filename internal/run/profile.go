package run

import (
	"cmp"
	"io"
	"runtime"
	"slices"

	"github.com/ebb/ebb/internal/compile/report"
)

// WriteMemoryProfile writes what holds the budget now, in pprof's format.
func (rt *Runtime) WriteMemoryProfile(w io.Writer) error {
	scopes, graphs := rt.open()
	var holders []report.Holder
	rest := rt.Pool.Stats().Used
	add := func(bytes int64, what string, frames ...runtime.Frame) {
		rest -= bytes
		if bytes > 0 {
			holders = append(holders, report.Holder{Bytes: bytes, What: what, Stack: frames})
		}
	}
	for _, g := range graphs {
		add(g.WeightBytes(), "weights", runtime.Frame{Function: "weights of " + g.Name})
	}
	counted := map[*storage]bool{}
	for _, s := range scopes {
		s.mu.Lock()
		for h := s.handles; h != nil; h = h.next {
			if !counted[h.storage] && h.storage.charged.Load() != 0 {
				counted[h.storage] = true
				frames := slices.Collect(cmp.Or(h.madeAt, new(stack)).userFrames)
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
