package main

// conversions writes the kernels between floats and narrower elements. Each goes down one column of vectors at a time.
func (g *generator) conversions() {
	const x, scale, offset, shift = 0, 1, 2, 3
	for _, kind := range []struct {
		name  string
		bytes int
	}{{"Uint8", 1}, {"Int8", 1}, {"LowNibble", 1}, {"HighNibble", 1}, {"Int32", 4}, {"Float16", 2}, {"BFloat16", 2}} {
		g.kernel("widen"+kind.name, "widen", "const_"+kind.name, func() {
			g.field(ptrB, "narrowArgs_scale")
			g.field(ptrC, "narrowArgs_offset")
			g.splatField(shift, "narrowArgs_f+Func_Shift")
			g.eachColumn(kind.bytes, func() {
				g.load(scale, at(ptrB, 0), false)
				g.load(offset, at(ptrC, 0), false)
				g.addConst(ptrB, g.vectorBytes())
				g.addConst(ptrC, g.vectorBytes())
			}, func() {
				g.loadNarrow(x, at(ptrA, 0), kind.name)
				g.apply(add, x, x, shift)
				g.mulAdd(x, x, scale, offset)
				g.store(at(ptrDst, 0), x, false)
			})
		})
	}
	g.kernel("quantize", "narrow", "0", func() {
		const divisor, zero, low, high, rounder = 1, 2, 3, 4, 5
		for i, name := range []string{"Alpha", "Beta", "Low", "High", "Shift"} {
			g.splatField(vec(divisor+i), "narrowArgs_f+Func_"+name)
		}
		g.eachColumn(1, func() {}, func() {
			g.load(x, at(ptrDst, 0), false)
			g.apply(divide, x, x, divisor)
			g.apply(largest, x, x, low)
			g.apply(atMost, x, x, high)
			g.apply(add, x, x, rounder)
			g.apply(add, x, x, zero)
			g.storeBytes(at(ptrA, 0), x)
		})
	})
	g.kernel("halve", "narrow", "1", func() {
		g.eachColumn(2, func() {}, func() {
			g.load(x, at(ptrDst, 0), false)
			g.storeHalves(at(ptrA, 0), x)
		})
	})
}

// eachColumn runs body with ptrDst at each vector of floats, and ptrA at its narrow elements of some bytes.
func (g *generator) eachColumn(bytes int, begin, body func()) {
	const wideStride, narrowStride = rowB, rowSpare
	g.field(rowDst, "narrowArgs_wide")
	g.field(rowA, "narrowArgs_narrow")
	g.stride(wideStride, "narrowArgs_wide+Matrix_Stride")
	g.field(narrowStride, "narrowArgs_narrow+Bytes_Stride")
	g.repeat(rowLeft, "narrowArgs_vectors", func() {
		begin()
		g.move(ptrDst, rowDst)
		g.move(ptrA, rowA)
		g.repeat(rowCount, "narrowArgs_rows", func() {
			body()
			g.addReg(ptrDst, wideStride)
			g.addReg(ptrA, narrowStride)
		})
		g.addConst(rowDst, g.vectorBytes())
		g.addConst(rowA, bytes*g.lanes)
	})
}
