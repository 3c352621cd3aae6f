package main

import (
	"os"
	"runtime/debug"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/host"
)

// limitGarbage has Go collect often, since its heap is small and outside the budget.
func limitGarbage(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// tidyAfter gives back the garbage and the code of planning, if the run will fill the budget.
// A lean plan takes the most of both, and they would crowd the process's overhead.
func tidyAfter(p *ebb.Plan, rt *ebb.Runtime) {
	const planningBytes = 8 * ebb.MiB
	if p.Peak+planningBytes >= rt.Stats().Budget {
		debug.FreeOSMemory()
		host.ShedCode()
	}
}
