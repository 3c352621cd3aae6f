package kernel

import (
	"encoding/binary"

	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Stored is the kernels for matrices of one quant.Type, which multiply by a matrix without converting it first.
//
// They read it in panels of Panel rows, and each lane of a vector works on one of those rows. A panel is the rows'
// bytes interleaved in units: a float16 number is a unit of two bytes, and everything else is taken four bytes at a
// time. So the unit at offset i of row r lies at i*Panel + r*(its size), and a panel is no larger than its rows.
type Stored struct {
	Type  quant.Type
	Panel int
	// TileRows is how many rows of the other operand are multiplied together.
	TileRows int

	isa *ISA
	// Each period of a row's bytes has halves units of two bytes from halvesAt on, and words of four from wordsAt on.
	period, halves, halvesAt, words, wordsAt int
}

// Stored returns the kernels for a type.
func (isa *ISA) Stored(t quant.Type) Stored {
	s := Stored{Type: t, Panel: isa.Panel, TileRows: TileRows, isa: isa, period: 4, words: 1}
	switch l := t.Layout(); {
	case t == quant.F16:
		s.period, s.halves, s.words = 2, 1, 0
	case l != nil:
		s.period, s.halves, s.halvesAt = l.Bytes, 1, l.Floats
		if l.HasOffset {
			s.halves++
		}
		s.words = (l.Bytes - 2*s.halves) / 4
		if l.Floats == 0 {
			s.wordsAt = 2 * s.halves
		}
	}
	return s
}

// Pack puts a row into a lane of a panel.
func (s *Stored) Pack(panel []byte, lane int, row []byte) {
	for at := 0; at < len(row); at += s.period {
		for i := at + s.halvesAt; i < at+s.halvesAt+2*s.halves; i += 2 {
			binary.LittleEndian.PutUint16(panel[i*s.Panel+2*lane:], binary.LittleEndian.Uint16(row[i:]))
		}
		for i := at + s.wordsAt; i < at+s.wordsAt+4*s.words; i += 4 {
			binary.LittleEndian.PutUint32(panel[i*s.Panel+4*lane:], binary.LittleEndian.Uint32(row[i:]))
		}
	}
}

// Decode sets dst, which must be whole blocks, to the elements of a lane of a panel from column first on.
func (s *Stored) Decode(dst []float32, panel []byte, lane, first int) {
	var aligned [quant.MaxBlockLen]float32
	for panel = panel[s.Type.Bytes(first)*s.Panel:]; len(dst) > 0; {
		n := min(len(dst), quant.MaxBlockLen)
		row := tensor.Raw(aligned[:])[:s.Type.Bytes(n)]
		for at := 0; at < len(row); at += s.period {
			for i := at + s.halvesAt; i < at+s.halvesAt+2*s.halves; i += 2 {
				binary.LittleEndian.PutUint16(row[i:], binary.LittleEndian.Uint16(panel[i*s.Panel+2*lane:]))
			}
			for i := at + s.wordsAt; i < at+s.wordsAt+4*s.words; i += 4 {
				binary.LittleEndian.PutUint32(row[i:], binary.LittleEndian.Uint32(panel[i*s.Panel+4*lane:]))
			}
		}
		s.Type.Decode(dst[:n], row)
		dst, panel = dst[n:], panel[len(row)*s.Panel:]
	}
}

// StoredProduct describes C = A times the transpose of some panels.
type StoredProduct struct {
	A, C                Matrix
	Weights             []byte
	Rows, Panels, Depth int
}

// Multiply computes a product.
func (s *Stored) Multiply(p *StoredProduct) {
	var weights [quant.MaxBlockLen]float32
	for col := range p.Panels * s.Panel {
		for r := range p.Rows {
			p.C.Data[r*p.C.Stride+col] = 0
		}
		for k := 0; k < p.Depth; k += len(weights) {
			part := weights[:min(len(weights), p.Depth-k)]
			s.Decode(part, p.Weights[col/s.Panel*s.Panel*s.Type.Bytes(p.Depth):], col%s.Panel, k)
			for r := range p.Rows {
				var sum float32
				for i, x := range p.A.From(r, k).Data[:len(part)] {
					sum += x * part[i]
				}
				p.C.Data[r*p.C.Stride+col] += sum
			}
		}
	}
}
