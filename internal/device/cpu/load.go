package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Load implements target.Target. Each thread reads its own rows, and packs them while they are in its cache.
func (d *CPU) Load(w *weight.Weight, packing weight.Packing) (target.Kernel, int) {
	b := &binder{Binding: new(target.Binding), isa: d.isa, threads: d.pool.Threads()}
	rows := weight.RowsOf(w, packing)
	width := b.width(w.Bytes() / 4)
	staging := b.reserve(ceilDiv(rows.Staging(), 4), min(width, ceilDiv(rows.Count, rows.Step)))
	b.add(ceilDiv(rows.Count, rows.Step), width, func(c *target.Call, i, slot int) {
		if err := rows.Load(c.Out[0], staging.bytes(c, slot), i*rows.Step, min((i+1)*rows.Step, rows.Count)); err != nil {
			fail(c, err)
		}
	})
	return b.kernel(), b.Scratch
}
