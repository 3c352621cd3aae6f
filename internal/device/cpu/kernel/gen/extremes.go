package main

// extremes writes the maximum and minimum kernels that pass NaN on.
func (g *generator) extremes() {
	for _, name := range []string{"Max", "Min"} {
		for _, form := range []string{"NoBroadcast", "BroadcastA", "BroadcastB"} {
			g.kernel("zip"+name+form, "binary", "const_"+name+"*const_forms+const_"+form, func() {
				g.zip(form, func(r [6]group, a, b group) { g.extreme(name == "Max", r, a, b) })
			})
		}
	}
	g.kernel("extremeOfRows", "extreme", "0", func() { g.eachRow(g.extremeOfRow) })
}

// extreme sets r[0] to the larger or smaller of a and b. Where their order decides what x86 returns, one of the
// two orders has the NaN or the -0 that a minimum needs, and their bits together still are that.
func (g *generator) extreme(larger bool, r [6]group, a, b group) {
	sign := r[5][:1]
	if larger {
		g.splatBits(sign[0], signBit)
		g.do(bitXor, r[2], a, sign)
		g.do(bitXor, r[3], b, sign)
		a, b = r[2], r[3]
	}
	g.do(atMost, r[4], a, b)
	g.do(atMost, r[0], b, a)
	g.do(bitOr, r[0], r[0], r[4])
	if larger {
		g.do(bitXor, r[0], r[0], sign)
	}
}

// extremeOfRow takes 1 in Alpha for the maximum, and -1 for the minimum. One pass skips NaN, and another finds it.
func (g *generator) extremeOfRow() {
	top := g.groups(1)[4]
	g.do(multiply, top, g.fold(largest, func(r [6]group, partial bool) {
		g.read(r[0], ptrA, partial)
		g.do(multiply, r[0], r[0], g.argument("Alpha"))
	}), g.argument("Alpha"))
	zeroOrNaN := g.fold(add, func(r [6]group, partial bool) {
		zero := g.number(0)
		g.read(r[0], ptrA, partial)
		g.do(atLeast, r[0], zero, r[0])
		g.do(atMost, r[0], zero, r[0])
	})
	g.do(subtract, top, top, zeroOrNaN)
	g.storeFirst(top[0])
}
