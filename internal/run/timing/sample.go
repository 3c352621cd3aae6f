// Package timing times runs and operators, and measures the machine's peak arithmetic and bandwidth.
package timing

import (
	"math/rand/v2"
	"slices"
	"time"
)

const sampleSize = 1 << 14

// Sample keeps a uniform random sample of durations, of bounded size (reservoir sampling).
type Sample struct {
	kept  []time.Duration
	count int
}

// Add records a duration.
func (s *Sample) Add(d time.Duration) {
	s.count++
	if len(s.kept) < sampleSize {
		s.kept = append(s.kept, d)
	} else if at := rand.N(s.count); at < sampleSize {
		s.kept[at] = d
	}
}

// Count returns how many durations were added.
func (s *Sample) Count() int { return s.count }

// Median returns the middle duration, or 0 if there is none.
func (s *Sample) Median() time.Duration {
	if len(s.kept) == 0 {
		return 0
	}
	slices.Sort(s.kept)
	return (s.kept[(len(s.kept)-1)/2] + s.kept[len(s.kept)/2]) / 2
}
