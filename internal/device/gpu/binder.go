package gpu

import (
	"embed"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/internal/device/gpu/driver"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

//go:embed kernels/*.cu
var kernels embed.FS

const (
	warp = 32
	// The driver takes 4 KiB of parameters.
	maxParameterWords = 900
)

// A binder collects the work of one node. The work outlives the binder, so it must not refer to it.
type binder struct {
	*target.Binding
	gpu             *GPU
	inputs, outputs int
	tables          [][]byte
	work            []work
	explain         func(value int64) error // if a kernel can fail
	declined        bool
}

// A ref is a byte offset into one operand of a step. Operands are numbered from 1 in this order:
// scratch, error flag, inputs, outputs, tables. The zero ref is a null pointer.
type ref struct{ operand, offset int }

const scratchOperand, errorFlagOperand, firstInput = 1, 2, 3

func (r ref) plus(floats int) ref {
	if r.operand != 0 {
		r.offset += 4 * floats
	}
	return r
}

func (r ref) address(q *card.Queue) driver.Address { return q.At[r.operand] + driver.Address(r.offset) }

// A view is a ref with the layout of the elements there.
type view struct {
	ref
	tensor.Layout
}

func (b *binder) has(input int) bool { return b.Node.Input(input) != nil }

func (b *binder) in(i int) ref {
	if b.Node != nil && (!b.has(i) || b.Node.Inputs[i].Shape.Len() == 0) {
		return ref{}
	}
	return ref{operand: firstInput + i}
}

func (b *binder) out(i int) ref { return ref{operand: firstInput + b.inputs + i} }

func (b *binder) input(i int) view { return view{b.in(i), b.In[i].Layout} }

// dense requests a dense layout for an input, with the axes in the given order, or row-major by
// default. An absent input gives the zero view.
func (b *binder) dense(input int, order ...int) view {
	if !b.has(input) {
		return view{}
	}
	l := &b.In[input].Layout
	if order == nil {
		order = tensor.Axes(len(l.Shape))
	}
	*l = tensor.Ordered(l.Shape, order)
	return b.input(input)
}

// output lays an output out densely in an order.
func (b *binder) output(i int, order []int) view {
	b.Out[i] = tensor.Ordered(b.Out[i].Shape, order)
	return view{b.out(i), b.Out[i]}
}

func (b *binder) markUnread(from int) {
	for i := from; i < len(b.In); i++ {
		b.In[i].Unread = true
	}
}

// scratch reserves that many 4-byte elements of scratch memory.
func (b *binder) scratch(elements int) ref {
	at := ref{scratchOperand, b.Scratch}
	b.Scratch += (4*elements + 255) &^ 255
	b.declined = b.declined || elements > maxElements
	return at
}

// table adds constant bytes.
func (b *binder) table(data []byte) ref {
	b.tables = append(b.tables, data)
	b.declined = b.declined || len(data) > card.MaxConstantBytes/2
	return ref{operand: firstInput + b.inputs + b.outputs + len(b.tables) - 1}
}

// mayFail gives the node's kernels an error flag. explain converts the value that a failed kernel
// reports to an error.
func (b *binder) mayFail(explain func(value int64) error) {
	named := &graph.Node{Op: b.Node.Op, Origin: b.Node.Origin, Outputs: []*graph.Value{{Name: b.Node.Outputs[0].Name}}}
	b.explain = func(value int64) error { return named.Explain(explain(value)) }
}

// A work item is a kernel launch or a driver call. A kernel is compiled when it first runs, because
// most candidate plans never run.
type work struct {
	compile func() (driver.Handle, error)
	queue   func(q *card.Queue, kernel driver.Handle)
}

// A variant identifies a kernel to compile: its source files, and its macros as alternating names and
// values.
type variant struct {
	files  string
	macros []any
}

func kernelOf(files string, macros ...any) variant { return variant{files, macros} }

func (f variant) source(words int) string {
	var text strings.Builder
	fmt.Fprintln(&text, "#define WORDS", words)
	for i := 0; i < len(f.macros); i += 2 {
		fmt.Fprintln(&text, "#define", f.macros[i], f.macros[i+1])
	}
	for _, name := range strings.Fields("common " + f.files) {
		file, _ := kernels.ReadFile("kernels/" + name + ".cu") // or the compiler says what is missing
		fmt.Fprintf(&text, "#line 1 \"%s.cu\"\n%s", name, file)
	}
	return text.String()
}

// launch adds a kernel launch. The parameters must have types that encodeParameters accepts.
func (b *binder) launch(f variant, threads int, operands []ref, parameters ...any) {
	words, gpu := encodeParameters(nil, parameters...), b.gpu
	b.declined = b.declined || len(words) > maxParameterWords || len(operands) >= card.Operands
	b.work = append(b.work, work{
		compile: sync.OnceValues(func() (driver.Handle, error) { return gpu.Kernel(f.source(len(words))) }),
		queue: func(q *card.Queue, kernel driver.Handle) {
			at := [card.Operands]driver.Address{card.Operands - 1: q.At[errorFlagOperand]}
			for i, r := range operands {
				at[i] = r.address(q)
			}
			q.Launch(kernel, threads, &at, words)
		},
	})
}

func (b *binder) call(queue func(q *card.Queue)) {
	b.work = append(b.work, work{queue: func(q *card.Queue, _ driver.Handle) { queue(q) }})
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}

func encodeParameters(words []int32, values ...any) []int32 {
	for _, value := range values {
		switch v := value.(type) {
		case int:
			words = append(words, int32(v))
		case bool:
			words = append(words, int32(flag(v)))
		case float32:
			words = append(words, int32(math.Float32bits(v)))
		case []int:
			for _, x := range v {
				words = append(words, int32(x))
			}
		case []op.Func:
			for _, f := range v {
				words = encodeParameters(words, f.Alpha, f.Beta, f.Low, f.High, f.Shift)
			}
		case indexer:
			words = encodeParameters(words, []int(v.sizes), slices.Concat(v.strides...))
		default:
			panic(fmt.Sprintf("gpu: a kernel cannot take a %T", value))
		}
	}
	return words
}

// An indexer maps a row-major index to an offset in each operand. It mirrors Indexer in common.cu.
type indexer struct {
	sizes   tensor.Shape
	strides [][]int
}

// indexerOf returns an indexer over the given axes, in that order, of layouts that have the same
// shape.
func indexerOf(axes []int, layouts ...tensor.Layout) (w indexer) {
	for _, l := range layouts {
		w.strides = append(w.strides, tensor.Permute(l.Strides, axes))
	}
	w.sizes, w.strides = tensor.Collapse(tensor.Permute(layouts[0].Shape, axes), w.strides...)
	return w
}

func (b *binder) kernel() target.Kernel {
	d, all, tables, explain := b.gpu, b.work, b.tables, b.explain
	return func(c *target.Call) (err error) {
		var small [8]driver.Handle
		compiled := slices.Grow(small[:0], len(all))[:len(all)]
		for i := 0; i < len(all) && err == nil; i++ {
			if all[i].compile != nil {
				compiled[i], err = all[i].compile()
			}
		}
		var errorFlag card.ErrorFlag
		if err == nil && explain != nil {
			errorFlag, err = d.addCheck(c, explain)
		}
		if err != nil {
			return err
		}
		r := c.Local.(*runState)
		r.operands = append(append(append(append(r.operands[:0], nil, c.Scratch, nil), c.In...), c.Out...), tables...)
		return d.Run(r.operands, func(q *card.Queue) {
			q.At[errorFlagOperand] = errorFlag.Address()
			for i := range all {
				all[i].queue(q, compiled[i])
			}
		})
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// evenPartSize returns the size that splits n into nearly equal parts of at most limit. It is at least
// 1.
func evenPartSize(n, limit int) int { return ceilDiv(n, ceilDiv(n, max(limit, 1))) }
