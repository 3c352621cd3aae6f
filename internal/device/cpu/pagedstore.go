package cpu

import (
	"fmt"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A page has, for each layer and then each head, the head's keys and then its values, in the lines that
// [kernel.ISA.ScoreKeys] and [kernel.ISA.MixValues] read. A line of keys has an element for each of the page's positions.
var _ [kernel.LineElements]struct{} = [op.PageTokens]struct{}{}

const maxFloat16 = 65504

// offsets returns where a head's keys and values start in a page.
func (a *pagedAttention) offsets(head int) (keys, values int) {
	keys = (a.layer*a.KeyHeads + head) * a.HeadBytes()
	return keys, keys + a.Size*kernel.LineBytes
}

func (a *pagedAttention) rowsOf(c *target.Call) (positions, sequences []int32) {
	return tensor.As[int32](c.In[op.PagedPositions])[:a.rows], tensor.As[int32](c.In[op.PagedSequences])[:a.rows]
}

// checkPages fails the call unless each row has all the pages that it writes and sees.
func (a *pagedAttention) checkPages(c *target.Call) {
	positions, sequences := a.rowsOf(c)
	pageBytes := a.PageBytes()
	for row, s := range sequences {
		position := int(positions[row])
		if s < 0 {
			continue
		}
		if int(s) >= len(a.Cache.Sequences) || a.Group >= len(a.Cache.Sequences[s]) || position < 0 {
			fail(c, fmt.Errorf("row %d cannot be position %d of sequence %d, for which the cache has no table", row, position, s))
			return
		}
		table, first := &a.Cache.Sequences[s][a.Group], a.firstSeen(position)
		if row > 0 && sequences[row-1] == s && positions[row-1]+1 == positions[row] {
			first = position // the earlier pages were checked for the row before
		}
		for page := first / op.PageTokens; page <= position/op.PageTokens; page++ {
			if i := page - table.First; i < 0 || i >= len(table.Pages) || len(table.Pages[i]) < pageBytes {
				fail(c, fmt.Errorf("position %d of sequence %d needs page %d, of %d bytes, which is not in its table", position, s, page, pageBytes))
				return
			}
		}
	}
}

// normalizeAndRotate copies count heads of a row of the queries or keys to dst, through their norm and their rotation.
func (a *pagedAttention) normalizeAndRotate(c *target.Call, dst kernel.Matrix, input, gainInput, row, firstHead, count int) {
	src := kernel.Matrix{Data: floats(c.In[input])[row*a.strides[input]+firstHead*a.Size:], Stride: a.Size}
	if gain := optional(c, gainInput); gain != nil {
		a.isa.Normalize(&kernel.Norm{Epsilon: a.Epsilon, Gain: gain}, dst, src, count, a.Size)
	} else {
		copy(dst.Data, src.Data[:count*a.Size])
	}
	if angles, length := optional(c, op.PagedAngles), a.Size/2*2; angles != nil {
		a.isa.Rotate(dst, dst, count, angles[row*length:][:length])
	}
}

// store writes one head of a row's keys and values to its page. For a row of padding, it clears the result.
func (a *pagedAttention) store(c *target.Call, head, row, slot int) {
	positions, sequences := a.rowsOf(c)
	if sequences[row] < 0 {
		clear(a.result(c, row, head).Data)
		return
	}
	scratch := a.newEntry.floats(c, slot)
	entry, halves := kernel.Matrix{Data: scratch[:2*a.Size], Stride: a.Size}, tensor.As[uint16](tensor.Raw(scratch[2*a.Size:]))
	a.normalizeAndRotate(c, entry, op.PagedKeys, op.PagedKeyGain, row, head, 1)
	copy(entry.Data[a.Size:], floats(c.In[op.PagedValues])[row*a.strides[op.PagedValues]+head*a.Size:])
	// An infinite value would give NaN to the earlier queries of its block, although their weight for it is zero.
	a.isa.Map(&kernel.Func{Op: kernel.Clamp, Low: -maxFloat16, High: maxFloat16}, entry, entry, 1, len(entry.Data))
	a.isa.ToFloat16(tensor.Raw(halves), entry.Data)

	table, position := &a.Cache.Sequences[sequences[row]][a.Group], int(positions[row])
	page, place := table.Pages[position/op.PageTokens-table.First], position%op.PageTokens
	keysAt, valuesAt := a.offsets(head)
	keys, values := tensor.As[uint16](page[keysAt:valuesAt]), tensor.As[uint16](page[valuesAt:])
	for i, key := range halves[:a.Size] {
		keys[i*kernel.LineElements+place] = key
	}
	for col := 0; col < a.Size; col += kernel.LineElements {
		copy(values[col*op.PageTokens+place*kernel.LineElements:][:kernel.LineElements], halves[a.Size+col:2*a.Size])
	}
}
