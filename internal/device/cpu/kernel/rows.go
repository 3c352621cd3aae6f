package kernel

import (
	"math"
	"slices"
)

// Softmax sets each row of dst to the softmax of src's. They may be the same memory.
func (isa *ISA) Softmax(dst, src Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	dst.check(rows, cols)
	src.check(rows, cols)
	if isa.table != nil {
		callFlushing(isa.table.softmax, &rowArgs{dst: dst, a: src, rows: rows, cols: cols})
		return
	}
	for r := range rows {
		in, out := src.row(r, cols), dst.row(r, cols)
		top, sum := in[0], 0.0
		for _, x := range in {
			top = max(top, x)
		}
		for i, x := range in {
			out[i] = float32(math.Exp(float64(x - top)))
			sum += float64(out[i])
		}
		for i := range out {
			out[i] *= float32(1 / sum)
		}
	}
}

// Sum sets the first element of each row of dst to scale times the sum of src's row.
func (isa *ISA) Sum(dst, src Matrix, rows, cols int, scale float32) {
	if rows == 0 {
		return
	}
	dst.check(rows, 1)
	src.check(rows, cols)
	if isa.table != nil {
		call(isa.table.sum, &rowArgs{dst: dst, a: src, rows: rows, cols: cols, one: 1, f: Func{Alpha: scale}})
		return
	}
	for r := range rows {
		dst.Data[r*dst.Stride] = float32(total(src.row(r, cols))) * scale
	}
}

// Extreme sets the first element of each row of dst to the Max or Min of src's row, which must not be empty.
// If that is zero and the row has both zeros, it may be either.
func (isa *ISA) Extreme(op BinaryOp, dst, src Matrix, rows, cols int) {
	if rows == 0 {
		return
	}
	dst.check(rows, 1)
	src.check(rows, cols)
	sign, extreme := float32(1), slices.Max[[]float32]
	if op == Min {
		sign, extreme = -1, slices.Min[[]float32]
	}
	if isa.table != nil {
		call(isa.table.extreme, &rowArgs{dst: dst, a: src, rows: rows, cols: cols, one: 1, f: Func{Alpha: sign}})
		return
	}
	for r := range rows {
		dst.Data[r*dst.Stride] = extreme(src.row(r, cols))
	}
}

func total(values []float32) (sum float64) {
	for _, x := range values {
		sum += float64(x)
	}
	return sum
}

// Norm describes a layer normalisation, or without Centre a root-mean-square one.
type Norm struct {
	Centre  bool
	Epsilon float32
	Gain    []float32
	Offset  []float32 // optional
}

// Normalize sets each row of dst to the norm of src's. They may be the same memory.
func (isa *ISA) Normalize(n *Norm, dst, src Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	dst.check(rows, cols)
	src.check(rows, cols)
	_ = n.Gain[cols-1]
	if n.Offset != nil {
		_ = n.Offset[cols-1]
	}
	if isa.table == nil {
		for r := range rows {
			n.row(dst.row(r, cols), src.row(r, cols))
		}
		return
	}
	kernel := isa.table.normalize[0]
	if n.Centre {
		kernel = isa.table.normalize[1]
	}
	f := Func{Alpha: 1 / float32(cols), Beta: n.Epsilon}
	call(kernel, &rowArgs{dst: dst, a: src, b: Matrix{Data: n.Gain}, c: n.Offset, rows: rows, cols: cols, f: f})
}

func (n *Norm) row(out, in []float32) {
	var mean, squares float64
	if n.Centre {
		mean = total(in) / float64(len(in))
	}
	for _, x := range in {
		squares += (float64(x) - mean) * (float64(x) - mean)
	}
	scale := 1 / math.Sqrt(squares/float64(len(in))+float64(n.Epsilon))
	for i, x := range in {
		out[i] = float32((float64(x)-mean)*scale) * n.Gain[i]
		if n.Offset != nil {
			out[i] += n.Offset[i]
		}
	}
}

// Transpose writes the rows of src as the columns of dst. It moves bits, so any
// 32-bit elements will do.
func (isa *ISA) Transpose(dst, src Matrix, rows, cols int) {
	if rows == 0 || cols == 0 {
		return
	}
	dst.check(cols, rows)
	src.check(rows, cols)
	n := isa.square
	if isa.table == nil || rows < n || cols < n {
		for r := range rows {
			for c, x := range src.row(r, cols) {
				dst.Data[c*dst.Stride+r] = x
			}
		}
		return
	}
	// Rows that are a multiple of a kilobyte apart share a few sets of the cache, which would drop a line of dst
	// before its next square is written. So those rows are finished a strip at a time.
	if dst.Stride%256 == 0 && dst.Stride > src.Stride && rows > n && cols >= 2*n {
		for col := 0; col < cols; col += n {
			first := min(col, cols-n)
			isa.Transpose(dst.From(first, 0), src.From(0, first), rows, n)
		}
		return
	}
	// Squares that overlap the others finish the ragged edges.
	for _, down := range [2][2]int{{0, rows / n}, {rows - n, min(rows%n, 1)}} {
		for _, across := range [2][2]int{{0, cols / n}, {cols - n, min(cols%n, 1)}} {
			if down[1] > 0 && across[1] > 0 {
				call(isa.table.transpose, &rowArgs{
					dst: dst.From(across[0], down[0]), a: src.From(down[0], across[0]), rows: down[1], cols: across[1],
				})
			}
		}
	}
}
