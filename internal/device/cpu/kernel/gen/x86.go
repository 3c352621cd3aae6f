package main

import (
	"cmp"
	"fmt"
)

// x86 writes AVX2 or AVX-512. Arguments are at DI, and the tail's mask is Y15 or K1.
type x86 struct {
	listing
	wide bool
}

func newX86(wide bool) *x86 { return &x86{wide: wide} }

func (m *x86) describe() traits {
	if m.wide {
		return traits{lanes: 16, registers: 32, tile: 4, dotTile: 4, unroll: 4, square: 8}
	}
	return traits{lanes: 8, registers: 15, tile: 2, dotTile: 1, unroll: 4, square: 8}
}

func (*x86) r(r gpr) string {
	return [...]string{"", "AX", "BX", "CX", "DX", "SI", "R8", "R9", "R10", "R11", "R12", "R13", "R14", "R15"}[r]
}

func (m *x86) v(v vec) string {
	if m.wide {
		return fmt.Sprintf("Z%d", v)
	}
	return fmt.Sprintf("Y%d", v)
}

func (m *x86) a(a address) string {
	if a.index != 0 {
		return fmt.Sprintf("%d(%s)(%s*1)", a.offset, m.r(a.base), m.r(a.index))
	}
	return fmt.Sprintf("%d(%s)", a.offset, m.r(a.base))
}

func (m *x86) begin(name string) { m.open(name+"<>", 0) }

func (m *x86) finish(entries []entry) string {
	name := "·enterAVX2"
	if m.wide {
		name = "·enterAVX512"
	}
	m.open(name, 8)
	m.emit("MOVQ t+0(FP), DI")
	for _, e := range entries {
		m.emit("LEAQ %s<>(SB), AX", e.name)
		m.emit("MOVQ AX, (%s)(DI)", e.offset)
	}
	m.end()
	m.data("constants", m.constants)
	if !m.wide {
		masks := make([]uint32, 16)
		for i := range 8 {
			masks[i] = ^uint32(0)
		}
		m.data("masks", masks)
	}
	return m.text.String()
}

func (m *x86) jumpIfZero(r gpr, label string) {
	m.emit("TESTQ %s, %[1]s", m.r(r))
	m.emit("JEQ %s", label)
}

func (m *x86) jumpIfLess(r gpr, n int, label string) {
	m.emit("CMPQ %s, $%d", m.r(r), n)
	m.emit("JLT %s", label)
}

func (m *x86) stepWhile(r gpr, n int, label string) {
	m.addConst(r, n)
	if n < 0 {
		m.emit("JGT %s", label)
	} else {
		m.emit("JLT %s", label)
	}
}

func (m *x86) field(dst gpr, name string)    { m.emit("MOVQ (%s)(DI), %s", name, m.r(dst)) }
func (m *x86) setField(name string, src gpr) { m.emit("MOVQ %s, (%s)(DI)", m.r(src), name) }
func (m *x86) addField(dst gpr, name string) { m.emit("ADDQ (%s)(DI), %s", name, m.r(dst)) }
func (m *x86) loadInt(dst gpr, from address) { m.emit("MOVQ %s, %s", m.a(from), m.r(dst)) }
func (m *x86) move(dst, src gpr)             { m.emit("MOVQ %s, %s", m.r(src), m.r(dst)) }
func (m *x86) addReg(dst, src gpr)           { m.emit("ADDQ %s, %s", m.r(src), m.r(dst)) }
func (m *x86) addConst(dst gpr, n int)       { m.emit("ADDQ $%d, %s", n, m.r(dst)) }
func (m *x86) toBytes(r gpr)                 { m.emit("SHLQ $2, %s", m.r(r)) }

func (m *x86) prefetch(a address, near bool) {
	if near {
		m.emit("PREFETCHT0 %s", m.a(a))
	} else {
		m.emit("PREFETCHT1 %s", m.a(a))
	}
}

func (m *x86) setTail(count, scratch gpr) {
	n, t := m.r(count), m.r(scratch)
	m.emit("ANDQ $%d, %s", m.describe().lanes-1, n)
	if m.wide {
		m.emit("MOVQ $-1, %s", t)
		m.emit("BZHIQ %s, %s, %[2]s", n, t)
		m.emit("KMOVW %s, K1", t)
		return
	}
	m.emit("NEGQ %s", n)
	m.emit("LEAQ masks<>(SB), %s", t)
	m.emit("VMOVUPS 32(%s)(%s*4), Y15", t, n)
}

func (m *x86) load(dst vec, from address, partial bool) {
	switch {
	case !partial:
		m.emit("VMOVUPS %s, %s", m.a(from), m.v(dst))
	case m.wide:
		m.emit("VMOVUPS.Z %s, K1, %s", m.a(from), m.v(dst))
	default:
		m.emit("VMASKMOVPS %s, Y15, %s", m.a(from), m.v(dst))
	}
}

func (m *x86) store(to address, src vec, partial bool) {
	switch {
	case !partial:
		m.emit("VMOVUPS %s, %s", m.v(src), m.a(to))
	case m.wide:
		m.emit("VMOVUPS %s, K1, %s", m.v(src), m.a(to))
	default:
		m.emit("VMASKMOVPS %s, Y15, %s", m.v(src), m.a(to))
	}
}

func (m *x86) fillTail(dst, fill vec) {
	if m.wide {
		m.emit("VBLENDMPS %s, %s, K1, %[1]s", m.v(dst), m.v(fill))
	} else {
		m.emit("VBLENDVPS Y15, %s, %s, %[1]s", m.v(dst), m.v(fill))
	}
}

func (m *x86) splat(dst vec, from address) { m.emit("VBROADCASTSS %s, %s", m.a(from), m.v(dst)) }

func (m *x86) splatField(dst vec, name string) { m.emit("VBROADCASTSS (%s)(DI), %s", name, m.v(dst)) }

func (m *x86) splatBits(dst vec, bits uint32) {
	m.emit("VBROADCASTSS constants<>+%d(SB), %s", 4*m.constant(bits), m.v(dst))
}

func (m *x86) loadFactor(dst vec, from address) { m.splat(dst, from) }
func (m *x86) addProduct(sum, v, factor vec)    { m.mulAdd(sum, v, factor, sum) }
func (m *x86) copyVec(dst, src vec)             { m.emit("VMOVAPS %s, %s", m.v(src), m.v(dst)) }
func (m *x86) sqrt(dst, src vec)                { m.emit("VSQRTPS %s, %s", m.v(src), m.v(dst)) }
func (m *x86) toExponent(dst, src vec)          { m.emit("VPSLLD $23, %s, %s", m.v(src), m.v(dst)) }

func (m *x86) apply(op operation, dst, a, b vec) {
	name := [...]string{
		add: "VADDPS", subtract: "VSUBPS", multiply: "VMULPS", divide: "VDIVPS", atLeast: "VMAXPS",
		atMost: "VMINPS", largest: "VMAXPS", bitAnd: "VANDPS", bitOr: "VORPS", bitXor: "VXORPS",
		addInteger: "VPADDD", multiplyInteger: "VPMULLD",
	}[op]
	m.emit("%s %s, %s, %s", name, m.v(b), m.v(a), m.v(dst))
}

func (m *x86) mulAdd(dst, a, b, c vec) {
	switch dst {
	case c:
		m.emit("VFMADD231PS %s, %s, %s", m.v(b), m.v(a), m.v(dst))
	case a:
		m.emit("VFMADD213PS %s, %s, %s", m.v(c), m.v(b), m.v(dst))
	case b:
		m.mulAdd(dst, b, a, c)
	default:
		m.copyVec(dst, c)
		m.mulAdd(dst, a, b, dst)
	}
}

func (m *x86) reduce(op operation, v, scratch vec) {
	swaps := []string{"VPERM2F128 $1, %s, %[1]s, %s", "VPERMILPS $0x4e, %s, %s", "VPERMILPS $0xb1, %s, %s"}
	if m.wide {
		swaps = append([]string{"VSHUFF32X4 $0x4e, %s, %[1]s, %s", "VSHUFF32X4 $0xb1, %s, %[1]s, %s"}, swaps[1:]...)
	}
	for _, swap := range swaps {
		m.emit(swap, m.v(v), m.v(scratch))
		m.apply(op, v, v, scratch)
	}
}

// transposeBlock loads halves of rows i and i+4 together, which leaves two 4x4 transposes per register.
func (m *x86) transposeBlock(dst, dstStride, src, srcStride gpr) {
	for row := range 8 {
		for half := range 2 {
			if v := 4*half + row%4; row < 4 {
				m.emit("VMOVUPS %s, X%d", m.a(at(src, 16*half)), v)
			} else {
				m.emit("VINSERTF128 $1, %s, Y%d, Y%[2]d", m.a(at(src, 16*half)), v)
			}
		}
		m.addReg(src, srcStride)
	}
	for v := 0; v < 8; v += 4 {
		for i, name := range []string{"VUNPCKLPS", "VUNPCKHPS"} {
			m.emit("%s Y%d, Y%d, Y8", name, v+1, v)
			m.emit("%s Y%d, Y%d, Y9", name, v+3, v+2)
			for j, pick := range []string{"0x44", "0xee"} {
				m.emit("VSHUFPS $%s, Y9, Y8, Y%d", pick, 10+2*i+j)
				m.emit("VMOVUPS Y%d, %s", 10+2*i+j, m.a(at(dst, 0)))
				m.addReg(dst, dstStride)
			}
		}
	}
}

// AVX2 multiplies even and odd bytes apart, as 16 bits, since its product of bytes saturates.
const oddOperand, oddFactor, spareVec vec = 9, 10, 11

func (m *x86) shift(name string, bits int, dst, src vec) {
	m.emit("%s $%d, %s, %s", name, bits, m.v(src), m.v(dst))
}

func (m *x86) splitBytes(right string, even, odd vec) {
	if !m.wide {
		m.shift(right, 8, odd, even)
		m.shift("VPSLLW", 8, even, even)
		m.shift(right, 8, even, even)
	}
}

func (m *x86) loadDotOperand(dst vec, from address) {
	m.load(dst, from, false)
	m.splitBytes("VPSRAW", dst, oddOperand)
}

func (m *x86) loadDotFactor(dst vec, from address) {
	m.splat(dst, from)
	m.splitBytes("VPSRLW", dst, oddFactor)
}

func (m *x86) addDot(sum, v, factor vec) {
	if m.wide {
		m.emit("VPDPBUSD %s, %s, %s", m.v(v), m.v(factor), m.v(sum))
		return
	}
	for _, pair := range [][2]vec{{v, factor}, {oddOperand, oddFactor}} {
		m.emit("VPMADDWD %s, %s, %s", m.v(pair[0]), m.v(pair[1]), m.v(spareVec))
		m.apply(addInteger, sum, sum, spareVec)
	}
}

func (m *x86) loadNarrow(dst vec, from address, kind string) {
	name := map[string]string{"Int8": "VPMOVSXBD", "Int32": "VMOVUPS", "Float16": "VCVTPH2PS", "BFloat16": "VPMOVZXWD"}[kind]
	m.emit("%s %s, %s", cmp.Or(name, "VPMOVZXBD"), m.a(from), m.v(dst))
	switch kind {
	case "Float16":
		return
	case "BFloat16":
		m.shift("VPSLLD", 16, dst, dst)
		return
	case "LowNibble":
		m.shift("VPSLLD", 28, dst, dst)
		m.shift("VPSRLD", 28, dst, dst)
	case "HighNibble":
		m.shift("VPSRLD", 4, dst, dst)
	}
	m.emit("VCVTDQ2PS %s, %[1]s", m.v(dst))
}

func (m *x86) storeBytes(to address, src vec) {
	if m.wide {
		m.emit("VPMOVDB %s, %s", m.v(src), m.a(to))
		return
	}
	m.shift("VPSLLD", 24, src, src)
	m.shift("VPSRLD", 24, src, src)
	m.emit("VEXTRACTI128 $1, Y%d, X%d", src, spareVec)
	m.emit("VPACKUSDW X%d, X%d, X%[2]d", spareVec, src)
	m.emit("VPACKUSWB X%d, X%[1]d, X%[1]d", src)
	m.emit("VMOVQ X%d, %s", src, m.a(to))
}

func (m *x86) storeHalves(to address, src vec) { m.emit("VCVTPS2PH $0, %s, %s", m.v(src), m.a(to)) }
