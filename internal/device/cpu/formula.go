package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The kernel of each Func, and roughly its cycles for a vector.
var unaries = map[string]struct {
	op     kernel.UnaryOp
	cycles int
}{
	"Affine": {kernel.Affine, 1}, "Clamp": {kernel.Clamp, 1}, "Ramp": {kernel.Ramp, 2}, "Gate": {kernel.Gate, 2},
	"Leaky": {kernel.Leaky, 2}, "Abs": {kernel.Abs, 1}, "Square": {kernel.Square, 1}, "Sqrt": {kernel.Sqrt, 6},
	"Exp": {kernel.Exp, 8}, "Sigmoid": {kernel.Sigmoid, 10}, "Swish": {kernel.Swish, 10}, "Tanh": {kernel.Tanh, 10},
	"Erf": {kernel.Erf, 14}, "Gelu": {kernel.Gelu, 14}, "GeluTanh": {kernel.GeluTanh, 12},
}

var binaries = map[string]kernel.BinaryOp{"Add": kernel.Add, "Sub": kernel.Sub, "Mul": kernel.Mul, "Div": kernel.Div}

func kernelFunc(f op.Func) kernel.Func {
	return kernel.Func{Op: unaries[f.Name].op, Alpha: f.Alpha, Beta: f.Beta, Low: f.Low, High: f.High, Shift: f.Shift}
}

// chainTile keeps a formula's intermediate results in the first-level cache.
const chainTile = 1 << 10

// A term is a step of a formula, with its operands and result as places: the output,
// then the inputs, and after those the temporaries.
type term struct {
	binary    bool
	op        kernel.BinaryOp
	form      kernel.Form
	f         kernel.Func
	dst, a, b int
	narrow    bool // one element a row, since all its operands repeat along rows
}

type formula struct {
	isa      *kernel.ISA
	terms    []term
	operands int
	temps    pad
}

// innerAxis returns the last axis in an order that is longer than 1, or -1.
func innerAxis(shape tensor.Shape, order []int) int {
	for _, axis := range slices.Backward(order) {
		if shape[axis] > 1 {
			return axis
		}
	}
	return -1
}

// elementGrid returns a grid of the output and the first inputs, whose rows are either
// contiguous or one repeated element. It lets the output overwrite those inputs.
func (b *binder) elementGrid(order []int, inputs int) *grid {
	out := b.Out[0]
	operands, inner := []tensor.Layout{out}, innerAxis(out.Shape, order)
	for i := range inputs {
		l := b.In[i].Layout
		lacks := len(out.Shape) - len(l.Shape)
		if inner >= lacks && !l.Contiguous(inner-lacks) {
			own := make([]int, 0, len(l.Shape))
			for _, axis := range order {
				if axis >= lacks {
					own = append(own, axis-lacks)
				}
			}
			l = b.need(i, false, own)
		}
		b.In[i].Overwrite = true
		operands = append(operands, l.Broadcast(out.Shape))
	}
	return newGrid(order, operands...)
}

func bindFormula(b *binder, steps op.Formula) {
	inputs := len(b.In)
	if len(steps) == 1 && steps[0].Op == "" { // any further inputs are the Func's parameters
		inputs = 1
		b.unread(1)
	}
	order := b.ElementOrder(inputs)
	b.spaced(order)
	g := b.elementGrid(order, inputs).cut(tileElements)
	f := &formula{isa: b.isa, operands: 1 + inputs}
	temps, cycles := f.compile(steps, g)
	width := b.width(g.len() / 8 * (cycles + 2*f.operands))
	if temps > 0 {
		g.cut(chainTile)
		f.temps = b.reserve(temps*chainTile, width)
	}
	b.tiles(g, width, f.run)
}

// compile gives each result a temporary that no later term still reads.
func (f *formula) compile(steps op.Formula, g *grid) (temps, cycles int) {
	inputs := f.operands - 1
	place, narrow, lastRead := make([]int, inputs+len(steps)), make([]bool, inputs+len(steps)), make([]int, inputs+len(steps))
	for i := range inputs {
		place[i], narrow[i] = 1+i, g.colStep[1+i] == 0 && g.cols > 1
	}
	for i, s := range steps {
		if lastRead[s.A] = i; s.Op != "" {
			lastRead[s.B] = i
		}
	}
	var busyUntil []int
	for i, s := range steps {
		t := term{f: kernelFunc(s.Func), a: place[s.A], narrow: narrow[s.A]}
		if t.op, t.binary = binaries[s.Op]; t.binary {
			t.b, t.narrow = place[s.B], narrow[s.A] && narrow[s.B]
			if !t.narrow && narrow[s.A] {
				t.form = kernel.RepeatA
			} else if !t.narrow && narrow[s.B] {
				t.form = kernel.RepeatB
			}
		}
		if i < len(steps)-1 {
			free := slices.IndexFunc(busyUntil, func(until int) bool { return until < i })
			if free < 0 {
				free, busyUntil = len(busyUntil), append(busyUntil, 0)
			}
			t.dst, busyUntil[free] = f.operands+free, lastRead[inputs+i]
		}
		place[inputs+i], narrow[inputs+i] = t.dst, t.narrow
		f.terms, cycles = append(f.terms, t), cycles+max(unaries[s.Func.Name].cycles, 1)
	}
	return len(busyUntil), cycles
}

func (f *formula) matrix(c *target.Call, t *tile, slot, place int) kernel.Matrix {
	switch {
	case place == 0:
		return t.matrix(0, c.Out[0])
	case place < f.operands:
		return t.matrix(place, c.In[place-1])
	}
	return kernel.Matrix{Data: f.temps.floats(c, slot)[(place-f.operands)*chainTile:], Stride: t.cols}
}

func (f *formula) run(c *target.Call, t tile, slot int) {
	for i := range f.terms {
		s, cols := &f.terms[i], t.cols
		if s.narrow {
			cols = 1
		}
		dst, a := f.matrix(c, &t, slot, s.dst), f.matrix(c, &t, slot, s.a)
		if s.binary {
			f.isa.Zip(s.op, s.form, dst, a, f.matrix(c, &t, slot, s.b), t.rows, cols)
		} else {
			f.isa.Map(&s.f, dst, a, t.rows, cols)
		}
	}
}
