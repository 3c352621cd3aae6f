package autodiff

import (
	"maps"
	"slices"
)

// Operators returns those that have a gradient.
func Operators() []string { return slices.Sorted(maps.Keys(rules)) }
