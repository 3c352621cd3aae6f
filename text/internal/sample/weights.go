package sample

import (
	"math"
	"sync"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

var instructions = sync.OnceValue(func() *kernel.ISA {
	isa, err := kernel.Choose()
	if err != nil { // a runtime has reported that already
		return kernel.Portable
	}
	return isa
})

// exponentiate turns logits into weights, which are probabilities but for a common factor.
func exponentiate(logits []float32, highest, scale float32) {
	isa, row := instructions(), kernel.Matrix{Data: logits}
	// Subtracting before scaling keeps the highest at exactly zero.
	isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: 1, Beta: -highest}, row, row, 1, len(logits))
	if scale != 1 {
		isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: scale}, row, row, 1, len(logits))
	}
	isa.Map(&kernel.Func{Op: kernel.Exp}, row, row, 1, len(logits))
}

// cutoff returns the lowest weight that top-k, top-p and min-p all keep.
func (s *Sampler) cutoff(weights []float32, highest float32) float32 {
	cutoff := float32(math.SmallestNonzeroFloat32)
	if s.TopK > 0 && s.TopK < len(weights) {
		cutoff = descend(weights, cutoff, float64(s.TopK), true)
	}
	if s.TopP > 0 && s.TopP < 1 {
		cutoff = descend(weights, cutoff, s.TopP*total(weights, cutoff), false)
	}
	return max(cutoff, float32(s.MinP)*highest)
}

// total sums the weights that reach cutoff.
func total(weights []float32, cutoff float32) (sum float64) {
	for _, weight := range weights {
		if weight >= cutoff {
			sum += float64(weight)
		}
	}
	return sum
}

// descend goes down the weights from the highest, and returns the one at which their count or their sum
// reaches goal, or floor if it gets there first. Positive floats sort as their bits do, so this is
// a radix selection, which needs neither a sort nor a copy.
func descend(weights []float32, floor float32, goal float64, counting bool) float32 {
	const digit = 11
	var prefix uint32
	for shift := 2 * digit; shift >= 0; shift -= digit {
		var buckets [1 << digit]float64
		low, span := max(prefix, math.Float32bits(floor)), uint64(1)<<(shift+digit)
		for _, weight := range weights {
			bits := math.Float32bits(weight)
			if bits < low || uint64(bits-prefix) >= span {
				continue
			}
			if counting {
				weight = 1
			}
			buckets[bits>>shift%(1<<digit)] += float64(weight)
		}
		at := len(buckets) - 1
		for at > 0 && buckets[at] < goal {
			goal -= buckets[at]
			at--
		}
		prefix |= uint32(at) << shift
	}
	return max(floor, math.Float32frombits(prefix))
}
