package optim

import "math"

// Schedule returns what the learning rate is multiplied by in a step, which counts from 0.
type Schedule func(step int) float64

// StepDecay multiplies the rate by a factor at regular intervals of steps.
func StepDecay(every int, factor float64) Schedule {
	return func(step int) float64 { return math.Pow(factor, float64(step/max(every, 1))) }
}

// Linear lowers the rate linearly to 0 over the given number of steps.
func Linear(steps int) Schedule {
	return func(step int) float64 { return max(1-float64(step)/float64(max(steps, 1)), 0) }
}

// Cosine lowers the rate to 0 along half a cosine, over the given number of steps.
func Cosine(steps int) Schedule {
	left := Linear(steps)
	return func(step int) float64 { return (1 - math.Cos(math.Pi*left(step))) / 2 }
}

// Warmup raises the rate linearly over the given number of steps. It then starts another schedule, unless that is nil.
func Warmup(steps int, then Schedule) Schedule {
	return func(step int) float64 {
		switch {
		case step < steps:
			return float64(step+1) / float64(steps)
		case then == nil:
			return 1
		}
		return then(step - steps)
	}
}
