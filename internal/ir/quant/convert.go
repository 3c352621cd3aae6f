package quant

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Decode sets all of dst, which must be whole blocks, to the elements that src begins with.
func (t Type) Decode(dst []float32, src []byte) {
	l := t.Layout()
	if l == nil {
		tensor.Convert(tensor.Float32, tensor.Raw(dst), t.Float(), src[:t.Bytes(len(dst))])
		return
	}
	for ; len(dst) > 0; dst, src = dst[l.Len:], src[l.Bytes:] {
		l.decode(dst[:l.Len], src[:l.Bytes])
	}
}

func readHalf(data []byte) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(data)).Float32()
}

func writeHalf(data []byte, x float32) {
	binary.LittleEndian.PutUint16(data, float16.Fromfloat32(x).Bits())
}

func (l *Layout) decode(dst []float32, block []byte) {
	blockScale, blockOffset := readHalf(block[l.Floats:]), float32(0)
	if l.HasOffset {
		blockOffset = readHalf(block[l.Floats+2:])
	}
	size := l.GroupLen()
	for group := range l.Len / size {
		scale, offset := blockScale, blockOffset
		if l.GroupScales != nil {
			scale *= float32(int8(l.GroupScales[group].read(block)))
		}
		if l.GroupOffsets != nil {
			offset *= -float32(l.GroupOffsets[group].read(block))
		}
		out := dst[group*size:][:size]
		for i, x := range l.Elements[group*size:][:size] {
			out[i] = float32(scale*float32(int(int8(x.read(block)))-l.Centre)) + offset
		}
	}
}

// Encode rounds src, which must be whole blocks, to the start of dst. It takes each scale from the range of its
// elements, and does not search for a better one.
func (t Type) Encode(dst []byte, src []float32) {
	l := t.Layout()
	if l == nil {
		tensor.Convert(t.Float(), dst[:t.Bytes(len(src))], tensor.Float32, tensor.Raw(src))
		return
	}
	clear(dst[:t.Bytes(len(src))])
	for ; len(src) > 0; dst, src = dst[l.Bytes:], src[l.Len:] {
		l.encode(dst[:l.Bytes], src[:l.Len])
	}
}

func (l *Layout) encode(block []byte, src []float32) {
	const maxGroups = 16
	var scales, offsets [maxGroups]float32
	size := l.GroupLen()
	groups := l.Len / size
	for group := range groups {
		scales[group], offsets[group] = l.fit(src[group*size:][:size])
	}
	encodeFactors(block, l.Floats, l.GroupScales, scales[:groups], 1)
	if l.HasOffset {
		encodeFactors(block, l.Floats+2, l.GroupOffsets, offsets[:groups], -1)
	}
	low, high := l.Elements[0].bounds()
	for group := range groups {
		inverse, in := inverseOf(scales[group]), src[group*size:][:size]
		for i, x := range l.Elements[group*size:][:size] {
			x.write(block, uint8(nearest((in[i]-offsets[group])*inverse, low-l.Centre, high-l.Centre)+l.Centre))
		}
	}
}

// fit returns the scale and the offset with which the integers span a group's elements.
func (l *Layout) fit(group []float32) (scale, offset float32) {
	least, greatest := group[0], group[0]
	for _, x := range group {
		least, greatest = min(least, x), max(greatest, x)
	}
	_, high := l.Elements[0].bounds()
	switch {
	case l.GroupOffsets != nil: // these cannot be positive
		least = min(least, 0)
		return (greatest - least) / float32(high), least
	case l.HasOffset:
		return (greatest - least) / float32(high), least
	case l.Centre == 0:
		return max(greatest, -least) / float32(high), 0
	case greatest > -least: // the extreme element gets the integer 0, since that is furthest from the centre
		return greatest / -float32(l.Centre), 0
	}
	return least / -float32(l.Centre), 0
}

// encodeFactors stores the scales or the offsets of a block's groups, as sign times a float16 number times an integer
// for each, and rounds them to what was stored. Without integers, the one factor is stored as it is.
func encodeFactors(block []byte, position int, integers []Integer, factors []float32, sign float32) {
	if integers == nil {
		writeHalf(block[position:], factors[0])
		return
	}
	var largest float32
	for _, f := range factors {
		largest = max(largest, f, -f)
	}
	low, high := integers[0].bounds()
	writeHalf(block[position:], largest/float32(high))
	unit := sign * readHalf(block[position:])
	for i, x := range integers {
		n := nearest(factors[i]*inverseOf(unit), low, high)
		x.write(block, uint8(n))
		factors[i] = float32(n) * unit
	}
}

func (x Integer) bounds() (low, high int) {
	if x.Bits() == 8 {
		return -math.MaxInt8, math.MaxInt8
	}
	return 0, 1<<x.Bits() - 1
}

func inverseOf(x float32) float32 {
	if x == 0 {
		return 0
	}
	return 1 / x
}

// nearest returns the integer within bounds that is nearest to x. Ties go up.
func nearest(x float32, low, high int) int {
	return min(max(int(x+(0.5-float32(low))), 0), high-low) + low
}
