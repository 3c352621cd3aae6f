package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// unaries maps each op.Func to its kernel and to its approximate cost in cycles per vector.
var unaries = map[string]struct {
	op     kernel.UnaryOp
	cycles int
}{
	"Affine": {kernel.Affine, 1}, "Clamp": {kernel.Clamp, 1}, "Ramp": {kernel.Ramp, 2}, "Gate": {kernel.Gate, 2},
	"Leaky": {kernel.Leaky, 2}, "Abs": {kernel.Abs, 1}, "Square": {kernel.Square, 1}, "Sqrt": {kernel.Sqrt, 6},
	"Exp": {kernel.Exp, 8}, "Sigmoid": {kernel.Sigmoid, 10}, "Swish": {kernel.Swish, 10}, "Tanh": {kernel.Tanh, 10},
	"Erf": {kernel.Erf, 14}, "Gelu": {kernel.Gelu, 14}, "GeluTanh": {kernel.GeluTanh, 12}, "Expm1": {kernel.Expm1, 10},
}

var binaries = map[string]kernel.BinaryOp{
	"Add": kernel.Add, "Sub": kernel.Sub, "Mul": kernel.Mul, "Div": kernel.Div, "Max": kernel.Max, "Min": kernel.Min,
}

func kernelFunc(f op.Func) kernel.Func {
	return kernel.Func{Op: unaries[f.Name].op, Alpha: f.Alpha, Beta: f.Beta, Low: f.Low, High: f.High, Shift: f.Shift}
}

// formulaTile keeps a formula's intermediate results in the first-level cache.
const formulaTile = 1 << 10

// A term is one step of a formula. Its operands and result are numbered locations: 0 is the output,
// the inputs come next, and the temporaries last.
type term struct {
	binary    bool
	op        kernel.BinaryOp
	form      kernel.Form
	f         kernel.Func
	dst, a, b int
	perRow    bool // it has one element per row, because all its operands are broadcast along rows
}

type formula struct {
	isa      *kernel.ISA
	terms    []term
	operands int
	temps    scratchArea
}

// innermostAxis returns the last axis in an order that is longer than 1, or -1.
func innermostAxis(shape tensor.Shape, order []int) int {
	for _, axis := range slices.Backward(order) {
		if shape[axis] > 1 {
			return axis
		}
	}
	return -1
}

// elementGrid returns a grid over the output and the first inputs, in which each row is either
// contiguous or one broadcast element. It allows the output to overwrite those inputs.
func (b *binder) elementGrid(order []int, inputs int) *grid {
	out := b.Out[0]
	operands, inner := []tensor.Layout{out}, innermostAxis(out.Shape, order)
	for i := range inputs {
		l := b.In[i].Layout
		lacks := len(out.Shape) - len(l.Shape)
		if inner >= lacks && !l.Contiguous(inner-lacks) {
			inputOrder := make([]int, 0, len(l.Shape))
			for _, axis := range order {
				if axis >= lacks {
					inputOrder = append(inputOrder, axis-lacks)
				}
			}
			l = b.requireLayout(i, false, inputOrder)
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
		b.markUnread(1)
	}
	order := b.ElementOrder(inputs)
	b.outputWithGaps(order)
	g := b.elementGrid(order, inputs).tileBy(tileElements)
	f := &formula{isa: b.isa, operands: 1 + inputs}
	temps, cycles := f.compile(steps, g)
	width := b.width(g.len() / 8 * (cycles + 2*f.operands))
	if temps > 0 {
		g.tileBy(formulaTile)
		f.temps = b.reserve(temps*formulaTile, width)
	}
	b.tiles(g, width, f.run)
}

// compile converts the steps to terms, and stores each intermediate result in a temporary that no
// later term still reads.
func (f *formula) compile(steps op.Formula, g *grid) (temps, cycles int) {
	inputs := f.operands - 1
	location, perRow, lastRead := make([]int, inputs+len(steps)), make([]bool, inputs+len(steps)), make([]int, inputs+len(steps))
	for i := range inputs {
		location[i], perRow[i] = 1+i, g.colStep[1+i] == 0 && g.cols > 1
	}
	for i, s := range steps {
		lastRead[s.A] = i
		if s.Op != "" {
			lastRead[s.B] = i
		}
	}
	var busyUntil []int
	for i, s := range steps {
		t := term{f: kernelFunc(s.Func), a: location[s.A], perRow: perRow[s.A]}
		t.op, t.binary = binaries[s.Op]
		if t.binary {
			t.b, t.perRow = location[s.B], perRow[s.A] && perRow[s.B]
			if !t.perRow && perRow[s.A] {
				t.form = kernel.BroadcastA
			} else if !t.perRow && perRow[s.B] {
				t.form = kernel.BroadcastB
			}
		}
		if i < len(steps)-1 {
			free := slices.IndexFunc(busyUntil, func(until int) bool { return until < i })
			if free < 0 {
				free, busyUntil = len(busyUntil), append(busyUntil, 0)
			}
			t.dst, busyUntil[free] = f.operands+free, lastRead[inputs+i]
		}
		location[inputs+i], perRow[inputs+i] = t.dst, t.perRow
		f.terms, cycles = append(f.terms, t), cycles+max(unaries[s.Func.Name].cycles, 1)
	}
	return len(busyUntil), cycles
}

func (f *formula) matrix(c *target.Call, t *tile, slot, location int) kernel.Matrix {
	switch {
	case location == 0:
		return t.matrix(0, c.Out[0])
	case location < f.operands:
		return t.matrix(location, c.In[location-1])
	}
	return kernel.Matrix{Data: f.temps.floats(c, slot)[(location-f.operands)*formulaTile:], Stride: t.cols}
}

func (f *formula) run(c *target.Call, t tile, slot int) {
	for i := range f.terms {
		s, cols := &f.terms[i], t.cols
		if s.perRow {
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
