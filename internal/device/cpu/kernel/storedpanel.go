package kernel

import (
	"encoding/binary"

	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// units says how a row's bytes are divided. Each period has halves units of two bytes from halvesAt on, and words of
// four from wordsAt on.
type units struct {
	period, halves, halvesAt, words, wordsAt int

	flip      uint32 // the bits that are inverted in each word
	bitString bool   // the first word has one bit of each element
}

func unitsOf(t quant.Type) units {
	l := t.Layout()
	if t == quant.F16 {
		return units{period: 2, halves: 1}
	} else if l == nil {
		return units{period: 4, words: 1}
	}
	u := units{period: l.Bytes, halves: 1, halvesAt: l.Floats, bitString: t == quant.Q5_0 || t == quant.Q5_1}
	if l.HasOffset {
		u.halves++
	}
	u.words = (l.Bytes - 2*u.halves) / 4
	if l.Floats == 0 {
		u.wordsAt = 2 * u.halves
	}
	return u
}

// spreadBits moves bit 4q+b to bit 8b+q, so that a shift and a mask give four consecutive elements a byte each.
func spreadBits(x uint32) (spread uint32) {
	for q := range 8 {
		spread |= x >> (4 * q) & 15 * 0x00204081 & 0x01010101 << q
	}
	return spread
}

// gatherBits is the inverse of spreadBits.
func gatherBits(spread uint32) (x uint32) {
	for q := range 8 {
		x |= spread >> q & 0x01010101 * 0x01020408 >> 24 << (4 * q)
	}
	return x
}

// Pack puts rows of rowBytes each into a panel, from a lane on.
//
// A panel is its rows' bytes interleaved in units. A float16 number is a unit of two bytes, and everything else is
// taken four bytes at a time. So the unit at offset i of row r lies at i*Panel + r*(its size), and a panel is exactly
// as large as its rows.
func (s *Stored) Pack(panel []byte, lane int, rows []byte, rowBytes int) {
	const window = 16 // the assembly takes floats so many bytes at a time
	count, period := len(rows)/rowBytes, max(s.period, window)
	if len(panel) < rowBytes*s.Panel || lane+count > s.Panel {
		panic("kernel: the rows do not fit the panel")
	}
	inVectors := 0
	for ; s.table != nil && rowBytes >= period && inVectors+s.lanes <= count; inVectors += s.lanes {
		first := lane + inVectors
		call(s.table.pack[s.index], &packArgs{rows[inVectors*rowBytes:], panel[4*first:], panel[2*first:], rowBytes, rowBytes / period})
	}
	for r := range count {
		row, done := rows[r*rowBytes:][:rowBytes], 0
		if r < inVectors {
			done = rowBytes / period * period
		}
		s.packRow(panel[done*s.Panel:], lane+r, row[done:])
	}
}

type packArgs struct {
	rows, words, halves []byte
	rowBytes, periods   int
}

func (s *Stored) packRow(panel []byte, lane int, row []byte) {
	le := binary.LittleEndian
	for at := 0; at < len(row); at += s.period {
		for i := at + s.halvesAt; i < at+s.halvesAt+2*s.halves; i += 2 {
			le.PutUint16(panel[i*s.Panel+2*lane:], le.Uint16(row[i:]))
		}
		for i := at + s.wordsAt; i < at+s.wordsAt+4*s.words; i += 4 {
			le.PutUint32(panel[i*s.Panel+4*lane:], le.Uint32(row[i:])^s.flip)
		}
		if i := at + s.wordsAt; s.bitString {
			le.PutUint32(panel[i*s.Panel+4*lane:], spreadBits(le.Uint32(row[i:])))
		}
	}
}

// unpackRow is the inverse of Pack, for one row.
func (s *Stored) unpackRow(row, panel []byte, lane int) {
	le := binary.LittleEndian
	for at := 0; at < len(row); at += s.period {
		for i := at + s.halvesAt; i < at+s.halvesAt+2*s.halves; i += 2 {
			le.PutUint16(row[i:], le.Uint16(panel[i*s.Panel+2*lane:]))
		}
		for i := at + s.wordsAt; i < at+s.wordsAt+4*s.words; i += 4 {
			le.PutUint32(row[i:], le.Uint32(panel[i*s.Panel+4*lane:])^s.flip)
		}
		if word := row[at+s.wordsAt:]; s.bitString {
			le.PutUint32(word, gatherBits(le.Uint32(word)))
		}
	}
}

// WidenLen returns the number of floats that Widen needs as scratch.
func (s *Stored) WidenLen() int { return WidenDepth * s.Panel }

type widenArgs struct {
	dst    []float32
	panel  []byte
	blocks int
}

// Widen converts the first depth columns of a panel to float32, in scratch. They must be whole blocks, and at most
// WidenDepth. The result has a row for each of those columns.
func (s *Stored) Widen(scratch []float32, panel []byte, depth int) Matrix {
	dst := scratch[:depth*s.Panel]
	_ = panel[s.Type.Bytes(depth)*s.Panel-1]
	if s.table != nil {
		call(s.table.widenPanel[s.index], &widenArgs{dst, panel, depth / s.Type.BlockLen()})
		return Matrix{dst, s.Panel}
	}
	var stored, decoded [WidenDepth]float32
	for lane := range s.Panel {
		row := tensor.Raw(stored[:])[:s.Type.Bytes(depth)]
		s.unpackRow(row, panel, lane)
		s.Type.Decode(decoded[:depth], row)
		for k, x := range decoded[:depth] {
			dst[k*s.Panel+lane] = x
		}
	}
	return Matrix{dst, s.Panel}
}
