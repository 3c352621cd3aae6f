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
	mostWords = 900
)

// A binder collects the work of one node, which outlives it and must not refer to it.
type binder struct {
	*target.Binding
	gpu             *GPU
	inputs, outputs int
	tables          [][]byte
	work            []work
	explain         func(value int64) error // if a kernel can fail
	declined        bool
}

// A ref is a place in an operand of a step: its scratch, verdict, inputs, outputs and tables,
// counted from 1. The zero ref is null.
type ref struct{ operand, offset int }

const scratchOperand, verdictOperand, firstInput = 1, 2, 3

func (r ref) plus(floats int) ref {
	if r.operand != 0 {
		r.offset += 4 * floats
	}
	return r
}

func (r ref) address(q *card.Queue) driver.Address { return q.At[r.operand] + driver.Address(r.offset) }

// A view is elements at a place.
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

// dense asks for an input in an order, or with none row-major, if the node has it.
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

func (b *binder) unread(from int) {
	for i := from; i < len(b.In); i++ {
		b.In[i].Unread = true
	}
}

// scratch adds that many 4-byte words to the scratch.
func (b *binder) scratch(words int) ref {
	at := ref{scratchOperand, b.Scratch}
	b.Scratch += (4*words + 255) &^ 255
	b.declined = b.declined || words > mostElements
	return at
}

// table adds constant bytes.
func (b *binder) table(data []byte) ref {
	b.tables = append(b.tables, data)
	b.declined = b.declined || len(data) > card.MostConstantBytes/2
	return ref{operand: firstInput + b.inputs + b.outputs + len(b.tables) - 1}
}

// mayFail gives the node's kernels a verdict.
func (b *binder) mayFail(explain func(value int64) error) {
	named := &graph.Node{Op: b.Node.Op, Origin: b.Node.Origin, Outputs: []*graph.Value{{Name: b.Node.Outputs[0].Name}}}
	b.explain = func(value int64) error { return named.Explain(explain(value)) }
}

// Work is a kernel or a call of the driver. It is compiled when it first runs, since most plans never do.
type work struct {
	compile func() (driver.Handle, error)
	queue   func(q *card.Queue, kernel driver.Handle)
}

// A form is the files of a kernel, and the names and values of its macros in turn.
type form struct {
	files  string
	macros []any
}

func kernelOf(files string, macros ...any) form { return form{files, macros} }

func (f form) source(words int) string {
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

// launch adds a kernel. Its parameters are what wordsOf takes.
func (b *binder) launch(f form, threads int, operands []ref, parameters ...any) {
	words, gpu := wordsOf(nil, parameters...), b.gpu
	b.declined = b.declined || len(words) > mostWords || len(operands) >= card.Operands
	b.work = append(b.work, work{
		compile: sync.OnceValues(func() (driver.Handle, error) { return gpu.Kernel(f.source(len(words))) }),
		queue: func(q *card.Queue, kernel driver.Handle) {
			at := [card.Operands]driver.Address{card.Operands - 1: q.At[verdictOperand]}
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

func wordsOf(words []int32, values ...any) []int32 {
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
				words = wordsOf(words, f.Alpha, f.Beta, f.Low, f.High, f.Shift)
			}
		case walk:
			words = wordsOf(words, []int(v.sizes), slices.Concat(v.strides...))
		default:
			panic(fmt.Sprintf("gpu: a kernel cannot take a %T", value))
		}
	}
	return words
}

// A walk is a kernel's Walk.
type walk struct {
	sizes   tensor.Shape
	strides [][]int
}

// walkOf goes over some axes of layouts of one shape, in their order.
func walkOf(axes []int, layouts ...tensor.Layout) (w walk) {
	for _, l := range layouts {
		w.strides = append(w.strides, tensor.Permute(l.Strides, axes))
	}
	w.sizes, w.strides = tensor.Collapse(tensor.Permute(layouts[0].Shape, axes), w.strides...)
	return w
}

func (b *binder) kernel() target.Kernel {
	d, all, tables, explain := b.gpu, b.work, b.tables, b.explain
	return func(c *target.Call) (err error) {
		var room [8]driver.Handle
		compiled := slices.Grow(room[:0], len(all))[:len(all)]
		for i := 0; i < len(all) && err == nil; i++ {
			if all[i].compile != nil {
				compiled[i], err = all[i].compile()
			}
		}
		var verdict card.Verdict
		if err == nil && explain != nil {
			verdict, err = d.try(c, explain)
		}
		if err != nil {
			return err
		}
		r := c.Local.(*caller)
		r.operands = append(append(append(append(r.operands[:0], nil, c.Scratch, nil), c.In...), c.Out...), tables...)
		return d.Run(r.operands, func(q *card.Queue) {
			q.At[verdictOperand] = verdict.Address()
			for i := range all {
				all[i].queue(q, compiled[i])
			}
		})
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// evenly returns the size that cuts n into equal parts of at most most, but at least 1.
func evenly(n, most int) int { return ceilDiv(n, ceilDiv(n, max(most, 1))) }
