// Package timing times runs and operators, and finds what the machine can do at best.
package timing

import (
	"math/rand/v2"
	"slices"
	"time"
)

const sampleSize = 1 << 14

// Sample keeps a fair, bounded sample of durations.
type Sample struct {
	kept  []time.Duration
	count int
}

// Add records a duration.
func (s *Sample) Add(d time.Duration) {
	if s.count++; len(s.kept) < sampleSize {
		s.kept = append(s.kept, d)
	} else if at := rand.N(s.count); at < sampleSize {
		s.kept[at] = d
	}
}

// Count returns how many durations were added.
func (s *Sample) Count() int { return s.count }

// Median returns the middle duration of at least one.
func (s *Sample) Median() time.Duration {
	slices.Sort(s.kept)
	return (s.kept[(len(s.kept)-1)/2] + s.kept[len(s.kept)/2]) / 2
}
