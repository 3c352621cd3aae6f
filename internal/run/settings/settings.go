// Package settings is what the options of package ebb set. The module's own commands,
// tests and benchmarks reach the ones that have no public option.
package settings

import "github.com/ebb/ebb/internal/run"

// Settings describe a runtime.
type Settings struct {
	run.Config
	// Adjust, if set, is called on the new runtime, for instance to switch a mechanism off.
	Adjust func(*run.Runtime)
}
