package cpu

import (
	"cmp"
	"fmt"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

const (
	// cyclesPerThread is the least work that is worth handing to another core.
	cyclesPerThread = 16 << 10
	// tasksPerThread lets a thread that finishes early take over from a slow one.
	tasksPerThread = 8
	cacheLine      = 64
)

// A binder collects one node's choices. Tasks outlive it, and must not refer to it.
type binder struct {
	*target.Binding
	isa     *kernel.ISA
	threads int
	phases  []phase
	err     error
}

func (b *binder) refuse(format string, args ...any) { b.err = fmt.Errorf(format, args...) }

// isFloat32 refuses a node whose first input is anything else.
func (b *binder) isFloat32() bool {
	if t := b.Node.Inputs[0].Type; t != tensor.Float32 {
		b.refuse("elements of type %v are not supported here", t)
	}
	return b.err == nil
}

func (b *binder) has(input int) bool { return b.Node.Input(input) != nil }

// need asks for an input in a dense order, unless it is fine as it lies, and returns its layout.
func (b *binder) need(input int, fine bool, order []int) tensor.Layout {
	if l := &b.In[input].Layout; !fine {
		*l = tensor.Ordered(l.Shape, order)
	}
	return b.In[input].Layout
}

// rowMajor asks for those of the inputs that are present in row-major order.
func (b *binder) rowMajor(inputs ...int) {
	for _, i := range inputs {
		if b.has(i) && !b.In[i].Layout.IsRowMajor() {
			b.In[i].Layout = tensor.RowMajor(b.In[i].Layout.Shape)
		}
	}
}

// unread marks the inputs from one on as having done their work while binding.
func (b *binder) unread(from int) {
	for i := from; i < len(b.In); i++ {
		b.In[i].Unread = true
	}
}

// output lays output 0 out densely in an order.
func (b *binder) output(order []int) tensor.Layout {
	b.Out[0] = tensor.Ordered(b.Out[0].Shape, order)
	return b.Out[0]
}

// spaced is like output, for kernels that can leave gaps after each run of the innermost axis.
func (b *binder) spaced(order []int) tensor.Layout {
	if b.Place == nil || len(order) == 0 || b.Out[0].Shape[order[len(order)-1]] == 1 {
		return b.output(order)
	}
	b.Out[0] = b.Place(order)
	return b.Out[0]
}

// width returns how many threads that many cycles of work deserve.
func (b *binder) width(cycles int) int { return min(max(cycles/cyclesPerThread, 1), b.threads) }

// productCycles estimates the time of that many multiply-adds.
func (b *binder) productCycles(rows, cols, depth int) int {
	return int(min(float64(max(rows, 3))*float64(b.isa.Padded(cols))*float64(depth)/float64(2*b.isa.Lanes), 1<<60))
}

func (b *binder) add(tasks, width int, do task) {
	b.phases = append(b.phases, phase{tasks, min(width, tasks), do})
}

// serial adds a phase of one task.
func (b *binder) serial(do func(c *target.Call)) {
	b.add(1, 1, func(c *target.Call, _, _ int) { do(c) })
}

// plainly adds the one task of a rare operator, which reads and writes whole row-major tensors.
func (b *binder) plainly(do func(c *target.Call, in, out []*tensor.Dense) error) {
	b.rowMajor(tensor.Axes(len(b.In))...)
	describe := func(values []*graph.Value) (all []tensor.Dense) {
		for _, v := range values {
			v = cmp.Or(v, new(graph.Value))
			all = append(all, tensor.Dense{Type: v.Type, Shape: v.Shape})
		}
		return all
	}
	fill := func(like []tensor.Dense, data [][]byte) []*tensor.Dense {
		all := make([]*tensor.Dense, len(like))
		for i, d := range like {
			if d.Data = data[i]; d.Type != tensor.Invalid {
				all[i] = &d
			}
		}
		return all
	}
	in, out := describe(b.Node.Inputs), describe(b.Node.Outputs)
	b.serial(func(c *target.Call) {
		if err := do(c, fill(in, c.In), fill(out, c.Out)); err != nil {
			fail(c, err)
		}
	})
}

// ranges adds a phase that covers n items in a few runs for each thread.
func (b *binder) ranges(n, width int, do func(c *target.Call, first, end, slot int)) {
	size := max(n, 1)
	if width > 1 {
		size = ceilDiv(size, width*tasksPerThread)
	}
	b.add(ceilDiv(n, size), width, func(c *target.Call, i, slot int) { do(c, i*size, min(n, (i+1)*size), slot) })
}

// A pad is a part of the scratch, with a slot for each thread.
type pad struct{ offset, size int }

// reserve adds slots of that many 4-byte words to the scratch.
func (b *binder) reserve(words, slots int) pad {
	p := pad{b.Scratch, roundUp(4*words, cacheLine)}
	b.Scratch += p.size * slots
	return p
}

func (p pad) bytes(c *target.Call, slot int) []byte { return c.Scratch[p.offset+slot*p.size:][:p.size] }

func (p pad) floats(c *target.Call, slot int) []float32 { return floats(p.bytes(c, slot)) }

func (p pad) ints(c *target.Call, slot int) []int { return tensor.As[int](p.bytes(c, slot)) }

func floats(data []byte) []float32 { return tensor.As[float32](data) }

// optional returns a float32 input, or nil if the node lacks it.
func optional(c *target.Call, input int) []float32 {
	if input >= len(c.In) {
		return nil
	}
	return floats(c.In[input])
}

// A packed input is either kept in its packing, or packed into scratch in each run.
type packed struct {
	input int
	into  pad
}

func (p packed) bytes(c *target.Call) []byte {
	if p.into.size > 0 {
		return p.into.bytes(c, 0)
	}
	return c.In[p.input]
}

func (p packed) floats(c *target.Call) []float32 { return floats(p.bytes(c)) }

func (b *binder) pack(input int, packing weight.Packing) packed {
	if b.Node.Inputs[input].Constant() {
		b.In[input].Packing = packing
		return packed{input: input}
	}
	b.rowMajor(input)
	into := b.reserve(packing.Len(), 1)
	count, length, together := packing.Rows()
	bytes := tensor.Bytes(b.Node.Inputs[input].Type, length)
	b.ranges(ceilDiv(count, together), b.width(count*length), func(c *target.Call, first, end, _ int) {
		first, end = first*together, min(end*together, count)
		packing.Pack(into.bytes(c, 0), c.In[input][first*bytes:end*bytes], first)
	})
	return packed{input, into}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }

// evenly returns the size, a multiple of unit, that cuts n into equal parts of about most or less.
func evenly(n, most, unit int) int {
	return roundUp(ceilDiv(max(n, 1), ceilDiv(max(n, 1), max(most, 1))), unit)
}
