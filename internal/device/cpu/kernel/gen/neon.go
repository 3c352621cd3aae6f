package main

import "fmt"

// neon writes arm64. Go's assembler lacks most vector arithmetic, so that is encoded
// here. Arguments are at R0, R14 and R15 are spare, R19 holds the tail's count and R20
// the constants' address; V30 is the tail's mask and V31 is spare.
type neon struct {
	listing
	skips int
}

const neonMask, neonSpare vec = 30, 31

func newNEON() *neon { return &neon{} }

func (*neon) describe() traits {
	return traits{lanes: 4, registers: 30, tile: 4, dotTile: 4, unroll: 1, square: 4}
}

func (m *neon) begin(name string) {
	m.open(name+"<>", 0)
	m.emit("MOVD $constants<>(SB), R20")
}

func (m *neon) finish(entries []entry) string {
	m.open("·enterNEON", 8)
	m.emit("MOVD t+0(FP), R0")
	for _, e := range entries {
		m.emit("MOVD $%s<>(SB), R1", e.name)
		m.emit("MOVD R1, (%s)(R0)", e.offset)
	}
	m.end()
	var repeated []uint32
	for _, c := range m.constants {
		repeated = append(repeated, c, c, c, c)
	}
	m.data("constants", repeated)
	m.data("masks", []uint32{^uint32(0), ^uint32(0), ^uint32(0), ^uint32(0), 0, 0, 0, 0})
	return m.text.String()
}

func (m *neon) encode(name string, code uint32, dst, a, b vec) {
	m.emit("WORD $0x%08x // %s v%d, v%d, v%d", code|uint32(b)<<16|uint32(a)<<5|uint32(dst), name, dst, a, b)
}

// pointer returns a register that holds the whole address.
func (m *neon) pointer(a address) gpr {
	const scratch = 14
	if a.index != 0 {
		m.emit("ADD R%d, R%d, R%d", a.index, a.base, scratch)
		a.base = scratch
	}
	if a.offset != 0 {
		m.emit("ADD $%d, R%d, R%d", a.offset, a.base, scratch)
		a.base = scratch
	}
	return a.base
}

func (m *neon) a(a address) string {
	return fmt.Sprintf("%d(R%d)", a.offset, m.pointer(address{base: a.base, index: a.index}))
}

func (m *neon) jumpIfZero(r gpr, label string) { m.emit("CBZ R%d, %s", r, label) }

func (m *neon) jumpIfLess(r gpr, n int, label string) {
	m.emit("CMP $%d, R%d", n, r)
	m.emit("BLT %s", label)
}

func (m *neon) stepWhile(r gpr, n int, label string) {
	if n < 0 {
		m.emit("SUBS $%d, R%d", -n, r)
		m.emit("BGT %s", label)
	} else {
		m.emit("ADDS $%d, R%d", n, r)
		m.emit("BLT %s", label)
	}
}

func (m *neon) field(dst gpr, name string)    { m.emit("MOVD (%s)(R0), R%d", name, dst) }
func (m *neon) setField(name string, src gpr) { m.emit("MOVD R%d, (%s)(R0)", src, name) }
func (m *neon) loadInt(dst gpr, from address) { m.emit("MOVD %s, R%d", m.a(from), dst) }
func (m *neon) move(dst, src gpr)             { m.emit("MOVD R%d, R%d", src, dst) }
func (m *neon) addReg(dst, src gpr)           { m.emit("ADD R%d, R%d", src, dst) }
func (m *neon) toBytes(r gpr)                 { m.emit("LSL $2, R%d", r) }

func (m *neon) addField(dst gpr, name string) {
	m.field(15, name)
	m.addReg(dst, 15)
}

func (m *neon) addConst(dst gpr, n int) {
	if n < 0 {
		m.emit("SUB $%d, R%d", -n, dst)
	} else {
		m.emit("ADD $%d, R%d", n, dst)
	}
}

func (m *neon) prefetch(a address, near bool) {
	if near {
		m.emit("PRFM %s, PLDL1KEEP", m.a(a))
	} else {
		m.emit("PRFM %s, PLDL2KEEP", m.a(a))
	}
}

func (m *neon) setTail(count, scratch gpr) {
	m.emit("AND $3, R%d, R19", count)
	m.emit("MOVD $masks<>+16(SB), R%d", scratch)
	m.emit("SUB R19<<2, R%d", scratch)
	m.load(neonMask, at(scratch, 0), false)
}

// eachLane runs format for the one to three lanes of the tail.
func (m *neon) eachLane(a address, v vec, format string) {
	m.skips++
	m.emit("MOVD R%d, R15", m.pointer(a))
	for lane := range 3 {
		if lane > 0 {
			m.jumpIfLess(19, lane+1, fmt.Sprintf("skip%d", m.skips))
		}
		m.emit(format, v, lane)
	}
	m.label(fmt.Sprintf("skip%d", m.skips))
}

func (m *neon) load(dst vec, from address, partial bool) {
	if !partial {
		m.emit("FMOVQ %s, F%d", m.a(from), dst)
		return
	}
	m.apply(bitXor, dst, dst, dst)
	m.eachLane(from, dst, "VLD1.P 4(R15), V%d.S[%d]")
}

func (m *neon) store(to address, src vec, partial bool) {
	if partial {
		m.eachLane(to, src, "VST1.P V%d.S[%d], 4(R15)")
	} else {
		m.emit("FMOVQ F%d, %s", src, m.a(to))
	}
}

func (m *neon) fillTail(dst, fill vec) { m.encode("bif", 0x6ee01c00, dst, fill, neonMask) }

func (m *neon) splat(dst vec, from address) { m.emit("VLD1R (R%d), [V%d.S4]", m.pointer(from), dst) }

func (m *neon) splatField(dst vec, name string) {
	m.emit("ADD $(%s), R0, R15", name)
	m.splat(dst, at(15, 0))
}

func (m *neon) splatBits(dst vec, bits uint32) { m.load(dst, at(20, 16*m.constant(bits)), false) }

func (m *neon) loadFactor(dst vec, from address) {
	if from.index != 0 && from.offset == 0 {
		m.emit("FMOVS (R%d)(R%d), F%d", from.base, from.index, dst)
	} else {
		m.emit("FMOVS %s, F%d", m.a(from), dst)
	}
}

func (m *neon) addProduct(sum, v, factor vec) { m.encode("fmla by lane 0", 0x4f801000, sum, v, factor) }
func (m *neon) copyVec(dst, src vec)          { m.apply(bitOr, dst, src, src) }
func (m *neon) sqrt(dst, src vec)             { m.encode("fsqrt", 0x6ea1f800, dst, src, 0) }
func (m *neon) toExponent(dst, src vec)       { m.emit("VSHL $23, V%d.S4, V%d.S4", src, dst) }

func (m *neon) apply(op operation, dst, a, b vec) {
	instruction := [...]struct {
		name string
		code uint32
	}{
		add: {"fadd", 0x4e20d400}, subtract: {"fsub", 0x4ea0d400}, multiply: {"fmul", 0x6e20dc00},
		divide: {"fdiv", 0x6e20fc00}, atLeast: {"fmax", 0x4e20f400}, atMost: {"fmin", 0x4ea0f400},
		largest: {"fmaxnm", 0x4e20c400}, bitAnd: {"and", 0x4e201c00}, bitOr: {"orr", 0x4ea01c00},
		bitXor: {"eor", 0x6e201c00}, addInteger: {"add", 0x4ea08400}, multiplyInteger: {"mul", 0x4ea09c00},
	}[op]
	m.encode(instruction.name, instruction.code, dst, a, b)
}

func (m *neon) mulAdd(dst, a, b, c vec) {
	switch dst {
	case c:
		m.encode("fmla", 0x4e20cc00, dst, a, b)
	case a, b:
		m.mulAdd(neonSpare, a, b, c)
		m.copyVec(dst, neonSpare)
	default:
		m.copyVec(dst, c)
		m.mulAdd(dst, a, b, dst)
	}
}

func (m *neon) reduce(op operation, v, scratch vec) {
	m.emit("VEXT $8, V%d.B16, V%[1]d.B16, V%d.B16", v, scratch)
	m.apply(op, v, v, scratch)
	m.emit("VREV64 V%d.S4, V%d.S4", v, scratch)
	m.apply(op, v, v, scratch)
}

func (m *neon) transposeBlock(dst, dstStride, src, srcStride gpr) {
	for row := range 4 {
		m.emit("VLD1.P (R%d)(R%d), [V%d.S4]", src, srcStride, row)
	}
	for i := range 4 {
		m.emit("VTRN%d V%d.S4, V%d.S4, V%d.S4", i%2+1, i/2*2+1, i/2*2, 4+i)
	}
	for i := range 4 {
		m.emit("VTRN%d V%d.D2, V%d.D2, V%d.D2", i/2+1, 6+i%2, 4+i%2, i)
		m.emit("VST1.P [V%d.S4], (R%d)(R%d)", i, dst, dstStride)
	}
}

func (m *neon) loadDotOperand(dst vec, from address) { m.load(dst, from, false) }

func (m *neon) loadDotFactor(dst vec, from address) {
	m.loadFactor(dst, from)
	m.encode("movi 0x80", 0x4f04e400, neonSpare, 0, 0)
	m.apply(bitXor, dst, dst, neonSpare)
}

func (m *neon) addDot(sum, v, factor vec) { m.encode("sdot by lane 0", 0x4f80e000, sum, v, factor) }

func (m *neon) loadNarrow(dst vec, from address, kind string) {
	switch kind {
	case "Float16", "BFloat16":
		m.emit("FMOVD %s, F%d", m.a(from), dst)
		m.encode("widen", map[string]uint32{"Float16": 0x0e217800, "BFloat16": 0x2e613800}[kind], dst, dst, 0)
		return
	case "Int32":
		m.load(dst, from, false)
	default:
		unsigned := uint32(1 << 29)
		m.emit("FMOVS %s, F%d", m.a(from), dst)
		if kind == "Int8" {
			unsigned = 0
		}
		m.encode("extend bytes", 0x0f08a400|unsigned, dst, dst, 0)
		m.encode("extend halves", 0x0f10a400|unsigned, dst, dst, 0)
	}
	switch kind {
	case "LowNibble":
		m.emit("VSHL $28, V%d.S4, V%[1]d.S4", dst)
		m.emit("VUSHR $28, V%d.S4, V%[1]d.S4", dst)
	case "HighNibble":
		m.emit("VUSHR $4, V%d.S4, V%[1]d.S4", dst)
	}
	m.encode("scvtf", 0x4e21d800, dst, dst, 0)
}

func (m *neon) storeBytes(to address, src vec) {
	m.encode("xtn to halves", 0x0e612800, src, src, 0)
	m.encode("xtn to bytes", 0x0e212800, src, src, 0)
	m.emit("FMOVS F%d, %s", src, m.a(to))
}

func (m *neon) storeHalves(to address, src vec) {
	m.encode("fcvtn", 0x0e216800, src, src, 0)
	m.emit("FMOVD F%d, %s", src, m.a(to))
}
