package kernel

import (
	"encoding/binary"
	"math"

	"github.com/ebb/ebb/internal/ir/quant"
)

// A rounded block has as many signed bytes as a block of weights has elements. They are followed by:
//
//   - an int64 that says where in a panel the weights for the next rounded block are, or is -1 after the last;
//   - their scale, and their sum times that, as float32s;
//   - the sums of the block's parts, in the form that the kernel needs.
const roundedNext, roundedScale, roundedTrailer = 0, 8, 16

// A block is rounded twice if its largest magnitude is more than outlierRatio times the mean in its row. On GPT-2 and
// SmolLM2, that is 1% to 7% of the blocks.
const outlierRatio = 24

// minSecondScale is above the scale of a block of zeros.
const minSecondScale = 1e-30

func (s *Stored) roundedBlock() int { return s.Type.BlockLen()*5/4 + roundedTrailer }

// RoundedBytes returns the room that Round needs for a row of that depth. It is 0 if Multiply takes floats instead.
func (s *Stored) RoundedBytes(depth int) int {
	if !s.integers {
		return 0
	}
	return 2 * depth / s.Type.BlockLen() * s.roundedBlock()
}

type roundArgs struct {
	dst          []byte
	src          []float32
	blocks, step int
	magnitudes   *float32 // gets the sum of the magnitudes
}

// Round turns rows of floats into signed bytes, with a scale for each block. One large element makes the steps of its
// whole block coarse, and language models have a few that are hundreds of times the rest. So for such a block, Round
// appends another that holds its rounding errors, and Multiply reads the same weights again.
//
// The rows of each tile have their blocks interleaved, so Multiply must be given whole tiles, or the last rows. Where
// only some of them need a second block, the others get zeros. So a row's products depend on no other row.
func (s *Stored) Round(dst []byte, src Matrix, rows, depth int) {
	size := s.RoundedBytes(depth)
	for first := 0; first < rows; first += s.TileRows {
		height := min(s.TileRows, rows-first)
		s.roundTile(dst[first*size:][:height*size], src.From(first, 0), height, depth)
	}
}

func (s *Stored) roundTile(dst []byte, src Matrix, rows, depth int) {
	length, size := s.Type.BlockLen(), s.roundedBlock()
	blocks, weightBytes := depth/length, s.Type.BlockBytes()*s.Panel
	var maxScales [quantizedRows]float32
	for r := range rows {
		callFlushing(s.table.round[s.index], &roundArgs{dst[r*size:], src.row(r, depth), blocks, rows * size, &maxScales[r]})
		maxScales[r] *= outlierRatio / (math.MaxInt8 * float32(depth))
	}
	setNext := func(block, offset int) {
		binary.LittleEndian.PutUint64(dst[block*rows*size+length+roundedNext:], uint64(offset))
	}
	count := blocks
	for b := range blocks {
		if b+1 < blocks {
			setNext(b, (b+1)*weightBytes)
		}
		var second []byte
		for r := range rows {
			first := dst[(b*rows+r)*size:][:size]
			scale := math.Float32frombits(binary.LittleEndian.Uint32(first[length+roundedScale:]))
			if scale <= maxScales[r] || scale < minSecondScale {
				continue
			}
			if second == nil {
				second = dst[count*rows*size:][:rows*size]
				clear(second)
				setNext(count-1, b*weightBytes)
				count++
			}
			s.roundErrors(second[r*size:], first[:length], scale, src.From(r, b*length).Data)
		}
	}
	setNext(count-1, -1)
}

// roundErrors writes a rounded block of what is left of src after subtracting scale times the rounded bytes.
func (s *Stored) roundErrors(dst, rounded []byte, scale float32, src []float32) {
	var errors [quant.MaxBlockLen]float32
	var magnitudes float32
	for i, q := range rounded {
		errors[i] = src[i] - scale*float32(int8(q))
	}
	callFlushing(s.table.round[s.index], &roundArgs{dst[:s.roundedBlock()], errors[:], 1, 0, &magnitudes})
}
