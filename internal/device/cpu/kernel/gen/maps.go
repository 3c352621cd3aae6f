package main

import "fmt"

// Registers of the kernels that take rowArgs.
const (
	rowDst gpr = 1 + iota
	rowA
	rowB
	rowCount
	ptrDst
	ptrA
	ptrB
	ptrC
	rowLeft
	rowSpare
)

// eachRow runs body with rowDst, rowA and rowB at each row.
func (g *generator) eachRow(body func()) {
	matrices := []struct {
		row   gpr
		field string
	}{{rowDst, "rowArgs_dst"}, {rowA, "rowArgs_a"}, {rowB, "rowArgs_b"}}
	g.field(rowLeft, "rowArgs_cols")
	g.setTail(rowLeft, rowSpare)
	for _, m := range matrices {
		g.field(m.row, m.field)
	}
	g.repeat(rowCount, "rowArgs_rows", func() {
		body()
		for _, m := range matrices {
			g.stride(rowSpare, m.field+"+Matrix_Stride")
			g.addReg(m.row, rowSpare)
		}
	})
}

// along runs body over the current row, with ptrDst, ptrA and ptrB at each part.
func (g *generator) along(body func(r [6]group, partial bool), also ...gpr) {
	g.move(ptrDst, rowDst)
	g.move(ptrA, rowA)
	g.move(ptrB, rowB)
	g.eachVector(rowLeft, "rowArgs_cols", g.width(), append(also, ptrDst, ptrA, ptrB), func(n int, partial bool) {
		body(g.groups(n), partial)
	})
}

func (g *generator) argument(name string) group { return g.parameter("rowArgs_f+Func_" + name) }

type unary struct {
	name string
	body func(r [6]group) // replaces r[0]
}

func (g *generator) unaries() []unary {
	bound := func(x group) {
		g.do(atLeast, x, g.argument("Low"), x)
		g.do(atMost, x, g.argument("High"), x)
	}
	affine := func(dst, x group) { g.fma(dst, x, g.argument("Alpha"), g.argument("Beta")) }
	return []unary{
		{"Identity", func([6]group) {}},
		{"Clamp", func(r [6]group) { bound(r[0]) }},
		{"Gate", func(r [6]group) {
			affine(r[1], r[0])
			bound(r[1])
			g.fma(r[0], r[0], r[1], g.argument("Shift"))
		}},
		{"Affine", func(r [6]group) { affine(r[0], r[0]) }},
		{"Ramp", func(r [6]group) {
			affine(r[0], r[0])
			bound(r[0])
		}},
		{"Leaky", func(r [6]group) {
			zero := g.number(0)
			g.do(atMost, r[1], zero, r[0])
			g.do(atLeast, r[0], zero, r[0])
			g.fma(r[0], r[1], g.argument("Alpha"), r[0])
		}},
		{"Abs", func(r [6]group) { g.do(bitAnd, r[0], r[0], g.bits(signBit-1)) }},
		{"Square", func(r [6]group) { g.do(multiply, r[0], r[0], r[0]) }},
		{"Sqrt", func(r [6]group) { g.each(g.sqrt, r[0], r[0]) }},
		{"Exp", func(r [6]group) { g.wholeExp(r[0], r[1], r[2], r[3]) }},
		{"Expm1", g.wholeExpm1},
		{"Sigmoid", func(r [6]group) {
			g.do(bitXor, r[0], r[0], g.bits(signBit))
			g.overOnePlusExp(r[0], func() group { return g.number(1) }, r[0], r[1], r[2])
		}},
		{"Swish", func(r [6]group) {
			g.do(multiply, r[1], r[0], g.argument("Alpha"))
			g.do(bitXor, r[1], r[1], g.bits(signBit))
			g.overOnePlusExp(r[0], func() group { return r[0] }, r[1], r[2], r[3])
		}},
		{"Tanh", g.tanh}, {"Erf", g.erf}, {"Gelu", g.gelu}, {"GeluTanh", g.geluTanh},
	}
}

func (g *generator) maps() {
	for _, u := range g.unaries() {
		g.kernel("map"+u.name, "unary", "const_"+u.name, func() {
			g.eachRow(func() {
				g.along(func(r [6]group, partial bool) {
					g.read(r[0], ptrA, partial)
					u.body(r)
					g.write(ptrDst, r[0], partial)
				})
			})
		})
	}
	for op, name := range []string{add: "Add", subtract: "Sub", multiply: "Mul", divide: "Div"} {
		for _, form := range []string{"NoBroadcast", "BroadcastA", "BroadcastB"} {
			index := fmt.Sprintf("const_%s*const_forms+const_%s", name, form)
			g.kernel("zip"+name+form, "binary", index, func() {
				g.zip(form, func(r [6]group, a, b group) { g.do(operation(op), r[0], a, b) })
			})
		}
	}
}

// zip writes a binary kernel, for which combine leaves the result in r[0].
func (g *generator) zip(form string, combine func(r [6]group, a, b group)) {
	g.eachRow(func() {
		repeated := g.nextConstant()
		switch form {
		case "BroadcastA":
			g.splat(repeated[0], at(rowA, 0))
		case "BroadcastB":
			g.splat(repeated[0], at(rowB, 0))
		}
		g.along(func(r [6]group, partial bool) {
			a, b := repeated, repeated
			if form != "BroadcastA" {
				a = r[0]
				g.read(a, ptrA, partial)
			}
			if form != "BroadcastB" {
				b = r[1]
				g.read(b, ptrB, partial)
			}
			combine(r, a, b)
			g.write(ptrDst, r[0], partial)
		})
	})
}

// transposes writes the kernel that transposes rows x cols square blocks.
func (g *generator) transposes() {
	g.kernel("transpose", "transpose", "0", func() {
		const dstStride, srcStride = ptrB, ptrC
		g.stride(dstStride, "rowArgs_dst+Matrix_Stride")
		g.stride(srcStride, "rowArgs_a+Matrix_Stride")
		g.field(rowDst, "rowArgs_dst")
		g.field(rowA, "rowArgs_a")
		g.repeat(rowCount, "rowArgs_rows", func() {
			g.move(ptrDst, rowDst)
			g.move(rowB, rowA)
			g.repeat(rowLeft, "rowArgs_cols", func() {
				g.move(ptrA, rowB)
				g.transposeBlock(ptrDst, dstStride, ptrA, srcStride)
				g.addConst(rowB, 4*g.square)
			})
			g.addConst(rowDst, 4*g.square)
			for range g.square {
				g.addReg(rowA, srcStride)
			}
		})
	})
}
