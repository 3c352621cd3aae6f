package main

import (
	"os"
	"runtime/debug"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/codepages"
)

// setGCPercent makes Go's collector run more often, unless the user has set GOGC. The heap is
// outside the budget, and small enough for that to be cheap.
func setGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// freePlanningMemory returns the planner's garbage and code pages to the system, if the run will
// fill the budget. Planning for a tight budget uses the most of both, and they could push the
// process past its allowed overhead.
func freePlanningMemory(p *ebb.Plan, budget int64) {
	const planningBytes = 8 * ebb.MiB
	if p.Peak+planningBytes >= budget {
		freeGarbage()
	}
}

// freeGarbage returns Go's garbage and the program's code pages to the system.
func freeGarbage() {
	debug.FreeOSMemory()
	codepages.Shed()
}
