package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindRemap, "Pad", "Tile", "Nearest") }

// A remapping copies elements through a table of offsets for each axis, in the output's memory order.
type remapping struct {
	size   int
	out    tensor.Layout
	tables []scratchArea
	runs   bool // the innermost axis is copied as it is
	filler func(*target.Call) []byte
}

func (b *binder) remap(sources []op.Source, filler func(*target.Call) []byte) {
	in, t := b.In[0].Layout, b.Node.Inputs[0].Type
	if t.Size() == 0 {
		b.reject("elements of type %v are not supported", t)
		return
	}
	order := in.Order()
	m := &remapping{size: t.Size(), out: b.outputWithGaps(order).Permute(order), filler: filler}
	for len(order) < 2 {
		order = append([]int{-1}, order...)
		m.out = tensor.Layout{Shape: append(tensor.Shape{1}, m.out.Shape...), Strides: append([]int{0}, m.out.Strides...)}
	}
	last := len(order) - 1
	m.runs = order[last] >= 0 && sources[order[last]] == nil && in.Contiguous(order[last]) && in.Shape.Len() > 0
	for i, axis := range order {
		if i == last && m.runs {
			break
		}
		size, stride, from := m.out.Shape[i], 0, op.Source(nil)
		if axis >= 0 {
			stride, from = in.Strides[axis], sources[axis]
		}
		table := b.reserve(2*size, 1)
		m.tables = append(m.tables, table)
		b.serial(func(c *target.Call) { op.Tabulate(table.ints(c, 0)[:size], from, stride) })
	}
	cycles := m.out.Shape.Len()
	if m.runs {
		cycles /= 2
	}
	b.ranges(m.out.Shape[:last].Len(), b.width(cycles), m.copyLines)
}

func (m *remapping) copyLines(c *target.Call, line, end, _ int) {
	last := len(m.out.Shape) - 1
	rows, bytes, move := m.out.Shape[last-1], m.out.Shape[last]*m.size, bySize[m.size]
	filler := m.filler(c)
	for line < end {
		base, row := m.planeOffset(c, line/rows), line%rows
		dst := m.out.Sub(0, last).Offset(line) * m.size
		sources := m.tables[last-1].ints(c, 0)[row:min(rows, row+end-line)]
		for i, at := range sources {
			switch out := c.Out[0][dst:][:bytes]; {
			case base < 0 || at < 0:
				move.fill(out, filler)
			case m.runs:
				copy(out, c.In[0][(base+at)*m.size:])
			case i > 0 && at == sources[i-1]: // an enlargement repeats lines, and copying is quicker than picking
				copy(out, c.Out[0][dst-m.out.Strides[last-1]*m.size:])
			default:
				move.pick(out, c.In[0][min((base+at)*m.size, len(c.In[0])):], m.tables[last].ints(c, 0)[:m.out.Shape[last]], filler)
			}
			dst += m.out.Strides[last-1] * m.size
			line++
		}
	}
}

// planeOffset returns where a matrix of the output starts in the input, or -1.
func (m *remapping) planeOffset(c *target.Call, plane int) (offset int) {
	for axis := len(m.out.Shape) - 3; axis >= 0; axis-- {
		at := m.tables[axis].ints(c, 0)[plane%m.out.Shape[axis]]
		if at < 0 {
			return -1
		}
		offset, plane = offset+at, plane/m.out.Shape[axis]
	}
	return offset
}

func bindRemap(b *binder) {
	sources, outside := op.Sources(b.Node)
	b.markUnread(1)
	filler := func(*target.Call) []byte { return outside }
	if b.Node.Op == "Pad" && b.has(2) {
		b.In[2].Unread, filler = false, func(c *target.Call) []byte { return c.In[2] }
	}
	b.remap(sources, filler)
}
