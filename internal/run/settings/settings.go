// Package settings is what the options of package ebb set. The module's own commands,
// tests and benchmarks reach the ones that have no public option.
package settings

import (
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/device"
)

// Settings describe a runtime.
type Settings struct {
	Budget, Batch           int64
	Seed                    uint64
	Threads                 int
	Wait                    time.Duration
	Synchronous, TrackLeaks bool

	// Open, if set, opens the device that takes the CPU's place.
	Open func(cpu device.Device) (device.Device, error)
	// Slack is as in mem.Config, but at most a quarter of the budget.
	Slack int64

	// These switch a mechanism off, to measure what it buys.
	Hoard, SlowRelease, NoPlanCache bool
	// Observe is told of each kernel that has run.
	Observe func(step *plan.Step, took time.Duration)
	// Fault is asked before each allocation, and fails it by returning an error.
	Fault func() error
}
