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

// A binder collects the layouts, scratch and phases chosen for one node. Tasks outlive the binder, so
// they must not refer to it.
type binder struct {
	*target.Binding
	isa     *kernel.ISA
	threads int
	phases  []phase
	err     error
}

func (b *binder) reject(format string, args ...any) { b.err = fmt.Errorf(format, args...) }

// isFloat32 reports whether the first input is float32, and rejects the node if it is not.
func (b *binder) isFloat32() bool {
	if t := b.Node.Inputs[0].Type; t != tensor.Float32 {
		b.reject("elements of type %v are not supported here", t)
	}
	return b.err == nil
}

func (b *binder) has(input int) bool { return b.Node.Input(input) != nil }

// requireLayout returns an input's layout. Unless the current one is acceptable, it first requests a
// dense layout with the axes in the given order.
func (b *binder) requireLayout(input int, acceptable bool, order []int) tensor.Layout {
	if l := &b.In[input].Layout; !acceptable {
		*l = tensor.Ordered(l.Shape, order)
	}
	return b.In[input].Layout
}

// rowMajor requests row-major layout for the given inputs. It skips absent ones.
func (b *binder) rowMajor(inputs ...int) {
	for _, i := range inputs {
		if b.has(i) && !b.In[i].Layout.IsRowMajor() {
			b.In[i].Layout = tensor.RowMajor(b.In[i].Layout.Shape)
		}
	}
}

// markUnread marks the inputs from index from onwards as needed only for binding, and not at run time.
func (b *binder) markUnread(from int) {
	for i := from; i < len(b.In); i++ {
		b.In[i].Unread = true
	}
}

// output gives output 0 a dense layout with the axes in the given order.
func (b *binder) output(order []int) tensor.Layout {
	b.Out[0] = tensor.Ordered(b.Out[0].Shape, order)
	return b.Out[0]
}

// outputWithGaps is like output, for kernels that can leave a gap after each run of the innermost
// axis. Such a kernel can write straight into its part of a concatenation.
func (b *binder) outputWithGaps(order []int) tensor.Layout {
	if b.Place == nil || len(order) == 0 || b.Out[0].Shape[order[len(order)-1]] == 1 {
		return b.output(order)
	}
	b.Out[0] = b.Place(order)
	return b.Out[0]
}

// width returns how many threads are worth using for that many cycles of work.
func (b *binder) width(cycles int) int { return min(max(cycles/cyclesPerThread, 1), b.threads) }

// productCycles estimates the cycles that a matrix product of the given size takes.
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

// serialRowMajor adds a single task that reads and writes whole row-major tensors. It serves operators
// whose speed matters little.
func (b *binder) serialRowMajor(do func(c *target.Call, in, out []*tensor.Dense) error) {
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
			d.Data = data[i]
			if d.Type != tensor.Invalid {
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

// ranges adds a phase that splits n items into a few contiguous ranges per thread.
func (b *binder) ranges(n, width int, do func(c *target.Call, first, end, slot int)) {
	size := max(n, 1)
	if width > 1 {
		size = ceilDiv(size, width*tasksPerThread)
	}
	b.add(ceilDiv(n, size), width, func(c *target.Call, i, slot int) { do(c, i*size, min(n, (i+1)*size), slot) })
}

// A scratchArea is a part of the kernel's scratch memory, with one slot of size bytes for each thread.
type scratchArea struct{ offset, size int }

// reserve adds an area to the scratch memory. Each of its slots holds that many 4-byte elements.
func (b *binder) reserve(elements, slots int) scratchArea {
	p := scratchArea{b.Scratch, roundUp(4*elements, cacheLine)}
	b.Scratch += p.size * slots
	return p
}

func (p scratchArea) bytes(c *target.Call, slot int) []byte {
	return c.Scratch[p.offset+slot*p.size:][:p.size]
}

func (p scratchArea) floats(c *target.Call, slot int) []float32 { return floats(p.bytes(c, slot)) }

func (p scratchArea) ints(c *target.Call, slot int) []int { return tensor.As[int](p.bytes(c, slot)) }

func floats(data []byte) []float32 { return tensor.As[float32](data) }

// optional returns a float32 input, or nil if the node lacks it.
func optional(c *target.Call, input int) []float32 {
	if input >= len(c.In) {
		return nil
	}
	return floats(c.In[input])
}

// A packed input is in the layout that a kernel reads fastest. A constant is packed once, when it is
// loaded, and any other input is packed into scratch on every run.
type packed struct {
	input int
	into  scratchArea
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

// evenPartSize returns the size that splits n into nearly equal parts of at most limit, rounded up to
// a multiple of unit.
func evenPartSize(n, limit, unit int) int {
	return roundUp(ceilDiv(max(n, 1), ceilDiv(max(n, 1), max(limit, 1))), unit)
}
