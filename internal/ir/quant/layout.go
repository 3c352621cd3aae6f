package quant

// MaxBlockLen is the number of elements in the longest blocks.
const MaxBlockLen = 256

// A Field is some bits of one byte of a block: Bits of them, from bit Shift of the byte at Offset.
type Field struct{ Offset, Shift, Bits uint8 }

// An Integer is where a block keeps a small integer. High has no bits if all of them are in one byte.
type Integer struct{ Low, High Field }

// Bits returns the integer's width.
func (x Integer) Bits() int { return int(x.Low.Bits + x.High.Bits) }

func (f Field) read(block []byte) uint8 {
	return block[f.Offset] >> (f.Shift & 7) & uint8(1<<(f.Bits&15)-1)
}

func (x Integer) read(block []byte) uint8 {
	return x.Low.read(block) | x.High.read(block)<<(x.Low.Bits&7)
}

// write stores a value in a block whose bits for it are still zero.
func (x Integer) write(block []byte, value uint8) {
	block[x.Low.Offset] |= value & uint8(1<<(x.Low.Bits&15)-1) << (x.Low.Shift & 7)
	block[x.High.Offset] |= uint8(uint(value)>>(x.Low.Bits&15)) << (x.High.Shift & 7)
}

// A Layout says where a block keeps each of its numbers. Decoding, encoding and the generated kernels all follow it.
//
// An element stands for scale*(its integer - Centre) + offset. In the simple types, the scale and the offset are
// float16 numbers. The K types divide a block into groups. They multiply that scale by a small integer for each
// group, and that offset by the negative of another.
type Layout struct {
	// A block has Len elements in Bytes bytes.
	Len, Bytes int
	// Floats is the position of the float16 scale, which the float16 offset follows if HasOffset is set.
	Floats    int
	HasOffset bool
	// Elements are unsigned, unless they have 8 bits.
	Elements []Integer
	Centre   int
	// GroupScales and GroupOffsets are nil where a type has none. They are unsigned, unless they have 8 bits.
	GroupScales, GroupOffsets []Integer
}

// GroupLen returns the number of elements that share a scale.
func (l *Layout) GroupLen() int { return l.Len / max(len(l.GroupScales), 1) }

func field(offset, shift, bits int) Field { return Field{uint8(offset), uint8(shift), uint8(bits)} }

func integers(n int, at func(i int) Integer) []Integer {
	all := make([]Integer, n)
	for i := range all {
		all[i] = at(i)
	}
	return all
}

// wholeBytes returns n integers that have a byte each.
func wholeBytes(n, start int) []Integer {
	return integers(n, func(i int) Integer { return Integer{Low: field(start+i, 0, 8)} })
}

// nibbles returns n integers whose low bits are nibbles. Each run of bytes holds one run of integers in its low
// halves, and the next in its high halves. high says where the remaining bits are.
func nibbles(n, start, run int, high func(i int) Field) []Integer {
	return integers(n, func(i int) Integer { return Integer{field(start+i/(2*run)*run+i%run, i/run%2*4, 4), high(i)} })
}

func noBits(int) Field { return Field{} }

// bitString returns the fifth bits of a simple type, which are one little-endian number.
func bitString(start int) func(int) Field {
	return func(i int) Field { return field(start+i/8, i%8, 1) }
}

// sixBits returns the eight scales (which is 0) or offsets (which is 1) of Q4_K and Q5_K. The first four have a byte
// each. The others have a nibble, and the two bits that those bytes have to spare.
func sixBits(which int) []Integer {
	return integers(8, func(i int) Integer {
		own := 4 + 4*which + i%4
		if i < 4 {
			return Integer{Low: field(own, 0, 6)}
		}
		return Integer{field(12+i%4, 4*which, 4), field(own, 6, 2)}
	})
}

var layouts = [BF16 + 1]*Layout{
	Q8_0: {Len: 32, Bytes: 34, Elements: wholeBytes(32, 2)},
	Q4_0: {Len: 32, Bytes: 18, Elements: nibbles(32, 2, 16, noBits), Centre: 8},
	Q4_1: {Len: 32, Bytes: 20, Elements: nibbles(32, 4, 16, noBits), HasOffset: true},
	Q5_0: {Len: 32, Bytes: 22, Elements: nibbles(32, 6, 16, bitString(2)), Centre: 16},
	Q5_1: {Len: 32, Bytes: 24, Elements: nibbles(32, 8, 16, bitString(4)), HasOffset: true},
	Q4_K: {
		Len: 256, Bytes: 144, HasOffset: true, GroupScales: sixBits(0), GroupOffsets: sixBits(1),
		Elements: nibbles(256, 16, 32, noBits),
	},
	Q5_K: {
		Len: 256, Bytes: 176, HasOffset: true, GroupScales: sixBits(0), GroupOffsets: sixBits(1),
		Elements: nibbles(256, 48, 32, func(i int) Field { return field(16+i%32, i/32, 1) }),
	},
	Q6_K: {
		Len: 256, Bytes: 210, Floats: 208, GroupScales: wholeBytes(16, 192), Centre: 32,
		Elements: nibbles(256, 0, 64, func(i int) Field { return field(128+i/128*32+i%32, i%128/32*2, 2) }),
	},
}
