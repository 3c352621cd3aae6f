package main

import (
	"math"
	"slices"
)

// A storedMachine has the instructions for the matrices of package quant.
type storedMachine interface {
	// sumsInHalves reports whether addByteProducts keeps two sums of 16 bits in each lane, rather than one of 32.
	// One adds the products of a lane's first two bytes and the other those of its last two. They wrap around, but
	// the sum of a single pair of products must not overflow.
	sumsInHalves() bool
	// unsignedWeights reports whether addByteProducts reads weights as unsigned bytes. Factors are always signed.
	unsignedWeights() bool
	// addByteProducts sets sums to starts, which may be nil, plus the products of each lane's four bytes with those of
	// a factor from loadFactor. It overwrites spare only if starts is sums.
	addByteProducts(sums, starts, weights group, factor vec, spare group)
	// joinSums leaves one sum in each lane. Each half of ones is 1.
	joinSums(sum, ones vec)
	// scaleSums is like joinSums, and also multiplies by a scale that byteToScale has taken from one of four bytes.
	scaleSums(sum, scale vec)
	byteToScale(dst, four vec, i int, signed bool)
	// subtractSums subtracts what addByteProducts gave.
	subtractSums(dst, a, b vec)
	// raiseToFitHalves raises each lane of top, the magnitudes in a block x of 32 floats. If x is then scaled so that
	// the largest lane of top becomes 127, the sums in halves of 16 elements cannot overflow with any 8-bit weights.
	raiseToFitHalves(top vec, x group, magnitude vec, spare group)

	// shiftLanes shifts each lane right by some bits, or left if that is negative. It brings in zeros.
	shiftLanes(dst, src vec, bits int)
	shiftRightSigned(dst, src vec, bits int)
	// loadMasked sets dst to a vector in memory and mask.
	loadMasked(dst vec, from address, mask vec)
	// addIntegersFrom adds a vector in memory to dst.
	addIntegersFrom(dst vec, from address)
	// mulAddFrom sets dst to dst*b plus a vector in memory, rounded once.
	mulAddFrom(dst, b vec, from address)

	// loadColumns reads 16 bytes from each of a vector's worth of rows, and moves the address's base past those rows.
	// Lane i of vector j of dst gets word j of row i.
	loadColumns(dst group, from address, stride gpr, spare group)
	// storeAsHalves writes lanes that are below 65536 in two bytes each. It overwrites src.
	storeAsHalves(to address, src, spare vec)
}

func (m *x86) sumsInHalves() bool  { return !m.wide }
func (*x86) unsignedWeights() bool { return true }

func (m *x86) addByteProducts(sums, starts, weights group, factor vec, spare group) {
	if m.wide {
		beginSums(m, sums, starts)
		for i, sum := range sums {
			m.emit("VPDPBUSD %s, %s, %s", m.v(factor), m.v(weights[i]), m.v(sum))
		}
		return
	}
	products := sums
	if slices.Equal(starts, sums) {
		products = spare
	}
	for i := range sums {
		m.emit("VPMADDUBSW %s, %s, %s", m.v(factor), m.v(weights[i]), m.v(products[i]))
	}
	for i := 0; i < len(sums) && starts != nil; i++ {
		m.emit("VPADDW %s, %s, %s", m.v(products[i]), m.v(starts.at(i)), m.v(sums[i]))
	}
}

// beginSums prepares sums for an instruction that can only add to them.
func beginSums(m machine, sums, starts group) {
	for i, sum := range sums {
		if starts == nil {
			m.apply(bitXor, sum, sum, sum)
		} else if starts.at(i) != sum {
			m.copyVec(sum, starts.at(i))
		}
	}
}

func (m *x86) joinSums(sum, ones vec) {
	if !m.wide {
		m.emit("VPMADDWD %s, %s, %[2]s", m.v(ones), m.v(sum))
	}
}

func (m *x86) scaleSums(sum, scale vec) {
	if m.wide {
		m.apply(multiplyInteger, sum, sum, scale)
	} else {
		m.joinSums(sum, scale)
	}
}

// byteToScale repeats the byte in both halves of a lane on AVX2.
func (m *x86) byteToScale(dst, four vec, i int, signed bool) {
	if m.wide {
		extendByte(m, dst, four, i)
		return
	}
	const zero = 0x80 // as an index of the shuffle
	order := make([]uint32, 8)
	for lane := range order {
		half := uint32(4*(lane%4)+i) | zero<<8
		if signed {
			half = half<<8&0xff00 | zero
		}
		order[lane] = half<<16 | half
	}
	m.emit("VPSHUFB constants<>+%d(SB), %s, %s", 4*m.constantVector(order), m.v(four), m.v(dst))
	if signed {
		m.shift("VPSRAW", 8, dst, dst)
	}
}

// extendByte sets each lane of dst to byte i of that lane of src, which is signed.
func extendByte(m machine, dst, src vec, i int) {
	if i < 3 {
		m.shiftLanes(dst, src, 8*(i-3))
		src = dst
	}
	m.shiftRightSigned(dst, src, 24)
}

func (m *x86) subtractSums(dst, a, b vec) {
	name := "VPSUBW"
	if m.wide {
		name = "VPSUBD"
	}
	m.emit("%s %s, %s, %s", name, m.v(b), m.v(a), m.v(dst))
}

// raiseToFitHalves keeps two bounds. Weights of up to 255 leave room for a pair of factors that add up to 128, which
// is 127 before rounding. Once the weights' centre is subtracted they are at most 128, which leaves room for eight
// factors whose magnitudes add up to 255, or 251 before rounding.
func (m *x86) raiseToFitHalves(top vec, x group, magnitude vec, spare group) {
	const neighbours, halves = "VPERMILPS $0xb1, %s, %s", "VPERM2F128 $1, %s, %[1]s, %s"
	sum, t := spare[0], spare[1]
	for _, v := range x {
		m.emit(neighbours, m.v(v), m.v(t))
		m.apply(add, t, t, v)
		m.apply(bitAnd, t, t, magnitude)
		m.apply(largest, top, t, top)
	}
	for i := 0; i < len(x); i += 2 {
		m.apply(bitAnd, sum, x[i], magnitude)
		m.apply(bitAnd, t, x[i+1], magnitude)
		m.apply(add, sum, sum, t)
		for _, swap := range []string{neighbours, halves} {
			m.emit(swap, m.v(sum), m.v(t))
			m.apply(add, sum, sum, t)
		}
		m.splatBits(t, math.Float32bits(127.0/251))
		m.apply(multiply, sum, sum, t)
		m.apply(largest, top, sum, top)
	}
}

func (m *x86) shiftLanes(dst, src vec, bits int) {
	if bits < 0 {
		m.shift("VPSLLD", -bits, dst, src)
	} else {
		m.shift("VPSRLD", bits, dst, src)
	}
}

func (m *x86) shiftRightSigned(dst, src vec, bits int) { m.shift("VPSRAD", bits, dst, src) }

func (m *x86) loadMasked(dst vec, from address, mask vec) {
	m.emit("VANDPS %s, %s, %s", m.a(from), m.v(mask), m.v(dst))
}

func (m *x86) addIntegersFrom(dst vec, from address) {
	m.emit("VPADDD %s, %s, %[2]s", m.a(from), m.v(dst))
}

func (m *x86) mulAddFrom(dst, b vec, from address) {
	m.emit("VFMADD213PS %s, %s, %s", m.a(from), m.v(b), m.v(dst))
}

// loadColumns puts rows i, i+4 and so on into one register, which leaves a 4x4 transpose in each 128 bits.
func (m *x86) loadColumns(dst group, from address, stride gpr, spare group) {
	for row := range m.describe().lanes {
		switch v := dst[row%4]; {
		case row < 4:
			m.emit("VMOVUPS %s, X%d", m.a(from), v)
		case m.wide:
			m.emit("VINSERTF32X4 $%d, %s, %s, %[3]s", row/4, m.a(from), m.v(v))
		default:
			m.emit("VINSERTF128 $1, %s, %s, %[2]s", m.a(from), m.v(v))
		}
		m.addReg(from.base, stride)
	}
	for i, v := range spare[:4] {
		m.emit("%s %s, %s, %s", []string{"VUNPCKLPS", "VUNPCKHPS"}[i/2], m.v(dst[i%2*2+1]), m.v(dst[i%2*2]), m.v(v))
	}
	for i, v := range dst {
		m.emit("VSHUFPS $%s, %s, %s, %s", []string{"0x44", "0xee"}[i%2], m.v(spare[i/2*2+1]), m.v(spare[i/2*2]), m.v(v))
	}
}

func (m *x86) storeAsHalves(to address, src, spare vec) {
	if m.wide {
		m.emit("VPMOVDW %s, %s", m.v(src), m.a(to))
		return
	}
	m.emit("VEXTRACTI128 $1, Y%d, X%d", src, spare)
	m.emit("VPACKUSDW X%d, X%d, X%[2]d", spare, src)
	m.emit("VMOVUPS X%d, %s", src, m.a(to))
}

func (*neon) sumsInHalves() bool                         { return false }
func (*neon) unsignedWeights() bool                      { return false }
func (*neon) joinSums(_, _ vec)                          {}
func (*neon) raiseToFitHalves(vec, group, vec, group)    {}
func (m *neon) scaleSums(sum, scale vec)                 { m.apply(multiplyInteger, sum, sum, scale) }
func (m *neon) byteToScale(dst, four vec, i int, _ bool) { extendByte(m, dst, four, i) }
func (m *neon) subtractSums(dst, a, b vec)               { m.encode("sub", 0x6ea08400, dst, a, b) }

func (m *neon) addByteProducts(sums, starts, weights group, factor vec, _ group) {
	beginSums(m, sums, starts)
	for i, sum := range sums {
		m.addDot(sum, weights[i], factor)
	}
}

func (m *neon) shiftLanes(dst, src vec, bits int) {
	if bits < 0 {
		m.emit("VSHL $%d, V%d.S4, V%d.S4", -bits, src, dst)
	} else {
		m.emit("VUSHR $%d, V%d.S4, V%d.S4", bits, src, dst)
	}
}

func (m *neon) shiftRightSigned(dst, src vec, bits int) {
	m.encode("sshr", 0x4f000400|uint32(64-bits)<<16, dst, src, 0)
}

func (m *neon) loadMasked(dst vec, from address, mask vec) {
	m.load(dst, from, false)
	m.apply(bitAnd, dst, dst, mask)
}

func (m *neon) addIntegersFrom(dst vec, from address) {
	m.load(neonSpare, from, false)
	m.apply(addInteger, dst, dst, neonSpare)
}

func (m *neon) mulAddFrom(dst, b vec, from address) {
	m.load(neonSpare, from, false)
	m.mulAdd(neonSpare, dst, b, neonSpare)
	m.copyVec(dst, neonSpare)
}

func (m *neon) loadColumns(dst group, from address, stride gpr, spare group) {
	for _, v := range dst {
		m.load(v, from, false)
		m.addReg(from.base, stride)
	}
	for i, v := range spare[:4] {
		m.emit("VTRN%d V%d.S4, V%d.S4, V%d.S4", i%2+1, dst[i/2*2+1], dst[i/2*2], v)
	}
	for i, v := range dst {
		m.emit("VTRN%d V%d.D2, V%d.D2, V%d.D2", i/2+1, spare[2+i%2], spare[i%2], v)
	}
}

func (m *neon) storeAsHalves(to address, src, _ vec) {
	m.encode("xtn to halves", 0x0e612800, src, src, 0)
	m.emit("FMOVD F%d, %s", src, m.a(to))
}
