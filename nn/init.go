package nn

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
)

// Initializer returns a generator of initial values for a weight of shape [outputs, inputs, kernel…].
type Initializer func(random *rand.Rand, shape []int) func() float64

func fill(data []byte, next func() float64) {
	for ; len(data) > 0; data = data[4:] {
		binary.NativeEndian.PutUint32(data, math.Float32bits(float32(next())))
	}
}

// Constant gives every element one value.
func Constant(value float64) Initializer {
	return func(*rand.Rand, []int) func() float64 { return func() float64 { return value } }
}

// Normal draws from a normal distribution with mean 0 and the given standard deviation.
func Normal(deviation float64) Initializer {
	return func(random *rand.Rand, _ []int) func() float64 {
		return func() float64 { return deviation * random.NormFloat64() }
	}
}

// Uniform draws from -limit to limit.
func Uniform(limit float64) Initializer {
	return func(random *rand.Rand, _ []int) func() float64 {
		return func() float64 { return limit * (2*random.Float64() - 1) }
	}
}

func fans(shape []int) (in, out float64) {
	in, out = 1, 1
	for axis, size := range shape {
		if axis != 0 {
			in *= float64(size)
		}
		if axis != 1 {
			out *= float64(size)
		}
	}
	return in, out
}

// He is the initializer that preserves the variance through a layer and a ReLU. Conv uses it.
func He(random *rand.Rand, shape []int) func() float64 {
	in, _ := fans(shape)
	return Uniform(math.Sqrt(6/in))(random, shape)
}

// Glorot balances the variance of results and of gradients. Linear uses it.
func Glorot(random *rand.Rand, shape []int) func() float64 {
	in, out := fans(shape)
	return Uniform(math.Sqrt(6/(in+out)))(random, shape)
}
