package kernel

// BinaryOp names a function of two floats.
type BinaryOp int

// The binary functions.
const (
	Add BinaryOp = iota
	Sub
	Mul
	Div
	Max // like Go's max and min, these two pass NaN on
	Min
	binaryOps
)

// Form says which operand, if any, has one element per row that is broadcast along the row.
type Form int

// The forms of a binary kernel.
const (
	NoBroadcast Form = iota
	BroadcastA
	BroadcastB
	forms
)

// Zip sets dst to a op b, row after row. Either operand may be the same memory as dst.
func (isa *ISA) Zip(op BinaryOp, form Form, dst, a, b Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	stepA, stepB := 1, 1
	switch form {
	case BroadcastA:
		stepA = 0
	case BroadcastB:
		stepB = 0
	}
	dst.check(rows, cols)
	a.check(rows, (cols-1)*stepA+1)
	b.check(rows, (cols-1)*stepB+1)
	if isa.table != nil {
		call(isa.table.binary[int(op)*int(forms)+int(form)], &rowArgs{dst: dst, a: a, b: b, rows: rows, cols: cols})
		return
	}
	for r := range rows {
		out, x, y := dst.row(r, cols), a.Data[r*a.Stride:], b.Data[r*b.Stride:]
		for i := range out {
			out[i] = op.of(x[i*stepA], y[i*stepB])
		}
	}
}

func (op BinaryOp) of(a, b float32) float32 {
	switch op {
	case Add:
		return a + b
	case Sub:
		return a - b
	case Mul:
		return a * b
	case Max:
		return max(a, b)
	case Min:
		return min(a, b)
	}
	return a / b
}
