//go:build !race

package kernel

import (
	"sync"

	"golang.org/x/sys/cpu"
)

func enterNEON(t *table)

var native = sync.OnceValue(func() []*ISA {
	isa := assembled(ISA{Name: "neon", Lanes: 4, Panel: 16, square: 4, Dots: portableDots}, enterNEON)
	if cpu.ARM64.HasASIMDDP {
		isa.Dots = isa.dots(maxTileVectors, 128) // its instruction takes signed bytes on both sides
		isa.Blocks = isa.blocks(TileRows, 0)
	}
	isa.Pairs = isa.pairs(hasBFloat16())
	return []*ISA{isa}
})
