// Package figures draws noisy pictures of simple figures, as data to learn from.
package figures

import (
	"math"
	"math/rand/v2"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Names are the classes.
var Names = []string{"disc", "ring", "square", "triangle", "cross", "stripes"}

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

// Set is that many square colour pictures of a side. Each follows from its number and the seed.
type Set struct {
	Examples, Side int
	Seed           uint64
}

// Info implements data.Dataset.
func (s Set) Info() data.Info {
	return data.Info{Examples: s.Examples, Classes: Names, Columns: []data.Column{
		{Name: "x", Type: ebb.Uint8, Shape: []int{3, s.Side, s.Side}, Pixels: true}, {Name: "label", Type: ebb.Int64},
	}}
}

// Read implements data.Dataset.
func (s Set) Read(example int, columns [][]byte) error {
	tensor.As[int64](columns[1])[0] = int64(s.Draw(example, columns[0]))
	return nil
}

// Draw fills a plane for each of red, green and blue, and returns the class.
func (s Set) Draw(example int, planes []byte) (class int) {
	random := rand.New(rand.NewPCG(s.Seed, uint64(example)))
	between := func(low, high float64) float64 { return low + (high-low)*random.Float64() }
	class = random.IntN(len(Names))
	side, area := float64(s.Side), s.Side*s.Side
	radius, centreX, centreY := side*between(0.25, 0.38), side*between(0.4, 0.6), side*between(0.4, 0.6)
	sin, cos := math.Sincos(between(-0.4, 0.4))
	dark, bright := [3]float64{between(0, 70), between(0, 70), between(0, 70)}, [3]float64{between(110, 220), between(110, 220), between(110, 220)}
	for i := range area {
		x, y, colour, noise := (float64(i%s.Side)-centreX)/radius, (float64(i/s.Side)-centreY)/radius, &dark, random.Uint32()
		if inside[class](x*cos-y*sin, x*sin+y*cos) {
			colour = &bright
		}
		for channel, level := range colour {
			planes[channel*area+i] = byte(level) + byte(noise>>(8*channel)&31)
		}
	}
	return class
}

// Close implements data.Dataset.
func (Set) Close() error { return nil }
