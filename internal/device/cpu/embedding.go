package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(bindEmbedding, "Embedding") }

// bindEmbedding reads rows from the file. A model that also uses the table as its last layer holds only that copy.
func bindEmbedding(b *binder) {
	m, x, count := op.MatrixOf(b.Node, 0), b.indices(), b.In[1].Layout.Shape.Len()
	b.In[0].Unread, b.ReadsFile = true, true
	size, width := m.Type.Bytes(m.Cols), b.width(count*(readCycles+4*m.Cols))
	stored := b.reserve(ceilDiv(size, 4), width)
	b.ranges(count, width, func(c *target.Call, first, end, slot int) {
		row := stored.bytes(c, slot)[:size]
		for i := first; i < end; i++ {
			at := x.at(c, i, m.Rows)
			if at < 0 {
				return
			}
			if err := m.Data.Read(row, at*size); err != nil {
				fail(c, err)
				return
			}
			m.Type.Decode(floats(c.Out[0])[i*m.Cols:][:m.Cols], row)
		}
	})
}
