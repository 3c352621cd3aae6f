package demo

import (
	"math"
	"math/rand/v2"
)

// Classes names the figures, in the order of the model's scores.
var Classes = []string{"disc", "ring", "square", "triangle", "cross", "stripes"}

// inside tells, for each class, whether a point belongs to the figure of radius 1.
var inside = []func(x, y float64) bool{
	func(x, y float64) bool { return math.Hypot(x, y) < 1 },
	func(x, y float64) bool { return math.Abs(math.Hypot(x, y)-0.8) < 0.2 },
	func(x, y float64) bool { return max(math.Abs(x), math.Abs(y)) < 0.8 },
	func(x, y float64) bool { return y < 0.7 && math.Abs(x) < (y+1)*0.55 },
	func(x, y float64) bool {
		return max(math.Abs(x), math.Abs(y)) < 1 && min(math.Abs(x), math.Abs(y)) < 0.25
	},
	func(x, y float64) bool { return max(math.Abs(x), math.Abs(y)) < 1 && math.Cos(y*8) > 0 },
}

// Draw draws a noisy square picture of a random figure as red, green and blue planes, and
// returns its class. The same seed and example number always give the same picture.
func Draw(planes []byte, width int, seed uint64, example int) (class int) {
	random := rand.New(rand.NewPCG(seed, uint64(example)))
	between := func(low, high float64) float64 { return low + (high-low)*random.Float64() }
	class = random.IntN(len(Classes))
	side, area := float64(width), width*width
	radius, centreX, centreY := side*between(0.25, 0.38), side*between(0.4, 0.6), side*between(0.4, 0.6)
	sin, cos := math.Sincos(between(-0.4, 0.4))
	dark, bright := [3]float64{between(0, 70), between(0, 70), between(0, 70)}, [3]float64{between(110, 220), between(110, 220), between(110, 220)}
	for i := range area {
		x, y, colour, noise := (float64(i%width)-centreX)/radius, (float64(i/width)-centreY)/radius, &dark, random.Uint32()
		if inside[class](x*cos-y*sin, x*sin+y*cos) {
			colour = &bright
		}
		for channel, level := range colour {
			planes[channel*area+i] = byte(level) + byte(noise>>(8*channel)&31)
		}
	}
	return class
}
