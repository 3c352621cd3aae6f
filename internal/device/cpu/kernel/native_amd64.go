//go:build !race

package kernel

import (
	"sync"

	"golang.org/x/sys/cpu"
)

func enterAVX2(t *table)
func enterAVX512(t *table)

var native = sync.OnceValue(func() []*ISA {
	x := &cpu.X86
	if !x.HasAVX2 || !x.HasFMA {
		return nil
	}
	narrow := assembled(ISA{Name: "avx2", Lanes: 8, Panel: 16, square: 8}, enterAVX2)
	narrow.Dots, narrow.Blocks = narrow.dots(1, 0), narrow.blocks(4, 0)
	narrow.Pairs = narrow.pairs(false)
	if !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512DQ || !x.HasAVX512VL || !x.HasBMI2 {
		return []*ISA{narrow}
	}
	wide := assembled(ISA{Name: "avx512", Lanes: 16, Panel: 64, square: 8, Dots: narrow.Dots, Blocks: narrow.Blocks}, enterAVX512)
	if x.HasAVX512VNNI {
		wide.Dots, wide.Blocks = wide.dots(maxTileVectors, 0), wide.blocks(TileRows, 128)
	}
	wide.Pairs = wide.pairs(x.HasAVX512BF16)
	return []*ISA{narrow, wide}
})
