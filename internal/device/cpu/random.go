package cpu

import (
	"math"
	"math/rand/v2"

	"github.com/ebb/ebb/internal/compile/target"
)

func init() { register(bindRandom, "Random") }

func bindRandom(b *binder) {
	b.markUnread(0)
	attrs := b.Node.Attrs
	b.serial(func(c *target.Call) {
		seed := rand.Uint64()
		if attrs.Has("seed") {
			seed = uint64(math.Float32bits(attrs.Float("seed", 0)))
		}
		random, out, normal := rand.New(rand.NewPCG(mix(seed), 0)), floats(c.Out[0]), attrs.Flag("normal")
		for i := range out {
			out[i] = random.Float32()
			if normal {
				out[i] = float32(random.NormFloat64())
			}
		}
	})
}
