package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
)

// This package's tests verify the graph after every pass, with or without the ebbcheck tag.
func init() { verifying = true }

// LoadPassNames returns the names of Prepare's passes, in order.
func LoadPassNames() (names []string) {
	for _, p := range slices.Concat(checkPasses, foldPasses) {
		names = append(names, p.name)
	}
	return names
}

// FusionPassNames returns the names of Fuse's passes, in order.
func FusionPassNames() (names []string) {
	for _, p := range slices.Concat(fuseStages...) {
		names = append(names, p.name)
	}
	return names
}

// PrepareWithFirst is Prepare with only its first count passes.
func PrepareWithFirst(count int, d target.Target, g *graph.Graph) error {
	return runLoadPasses(d, g, slices.Concat(checkPasses, foldPasses)[:count])
}

// FuseWithFirst is Fuse with only its first count passes.
func FuseWithFirst(count int, d target.Target, g *graph.Graph) error {
	var stages []stage
	for _, passes := range fuseStages {
		passes = passes[:min(count, len(passes))]
		stages, count = append(stages, passes), count-len(passes)
	}
	return newFuser(d).run(g, stages)
}
