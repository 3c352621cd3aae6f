package run

import (
	"cmp"
	"fmt"
	"strings"
)

const (
	maxDescribedLeaks = 16
	leakDepth         = 32
)

// Leaks are the tensors that were never released.
type Leaks struct {
	Count int
	Bytes int64
	// Tensors describes the first few.
	Tensors []string
}

func (rt *Runtime) leaked(h *handle) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.leaks.Count++
	rt.leaks.Bytes += int64(h.size)
	if len(rt.leaks.Tensors) == maxDescribedLeaks {
		return
	}
	var text strings.Builder
	text.WriteString(h.String())
	for frame := range cmp.Or(h.madeAt, new(stack)).userFrames {
		fmt.Fprintf(&text, "\n\t%s\n\t\t%s:%d", frame.Function, frame.File, frame.Line)
	}
	rt.leaks.Tensors = append(rt.leaks.Tensors, text.String())
}
