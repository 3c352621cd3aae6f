package boxed

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	maps.Copy(operators, map[string]func(*call){
		"SequenceEmpty": construct, "SequenceConstruct": construct, "SequenceInsert": insert, "SequenceErase": erase, "SequenceAt": itemAt,
		"SequenceLength":  func(c *call) { each(c, nil, func(int) int64 { return int64(c.items().Len()) }) },
		"SplitToSequence": split, "ConcatFromSequence": join,
		"JoinedSequenceAt": joinedItemAt, "Insertion": insertion,
		"JoinedSequenceLength": func(c *call) {
			each(c, nil, func(int) int64 { return int64(c.items().Len() + box.Sequence(c.in[1].Data).Len()) })
		},
	})
}

func (c *call) items() box.Sequence { return c.in[0].Data }

func (c *call) sequence(count int, at func(i int) box.Item) {
	for i := 1; i < count && c.err == nil; i++ {
		c.require(at(i).Type == at(0).Type, "a sequence cannot mix %v and %v", at(0).Type, at(i).Type)
	}
	if c.err == nil {
		c.box(tensor.Sequence, func(dst []byte) int { return box.PutSequence(dst, count, at) })
	}
}

// position reads a position in the sequence from an input. A negative one counts from the end. last is
// both the largest valid position and the default.
func (c *call) position(input, last int) int {
	return c.positionAmong(input, c.items().Len(), last)
}

func (c *call) positionAmong(input, count, last int) int {
	at, err := box.Position(c.rawPosition(input, last), count, last)
	c.require(err == nil, "%w", err)
	return at
}

func (c *call) rawPosition(input, absent int) int {
	if d := c.input(input); d != nil && c.require(d.Shape.Len() == 1, "its position has shape %v", d.Shape) {
		return index(d, 0)
	}
	return absent
}

func construct(c *call) {
	c.sequence(len(c.in), func(i int) box.Item { return box.Item{Dense: *c.in[i]} })
}

func insert(c *call) {
	at := c.position(2, c.items().Len())
	c.sequence(c.items().Len()+1, func(i int) box.Item {
		if i == at {
			return box.Item{Dense: *c.in[1]}
		}
		return c.items().At(i - min(max(i-at, 0), 1))
	})
}

func erase(c *call) {
	at := c.position(1, c.items().Len()-1)
	c.sequence(c.items().Len()-1, func(i int) box.Item { return c.items().At(i + min(max(i+1-at, 0), 1)) })
}

func itemAt(c *call) {
	if at := c.position(1, c.items().Len()-1); c.err == nil {
		item := c.items().At(at)
		copy(c.result(item.Type, item.Shape...), item.Data)
	}
}

func joinedItemAt(c *call) {
	items := box.Sequence(c.in[2].Data)
	count := items.Len() + c.items().Len()
	at := c.positionAmong(1, count, count-1)
	if c.err != nil {
		return
	}
	if at >= items.Len() {
		items, at = c.items(), at-items.Len()
	}
	item := items.At(at)
	copy(c.result(item.Type, item.Shape...), item.Data)
}

func insertion(c *call) {
	pair := [2]*tensor.Dense{c.in[0], tensor.Scalar(int64(c.rawPosition(1, 0)))}
	c.box(tensor.Sequence, func(dst []byte) int {
		return box.PutSequence(dst, len(pair), func(i int) box.Item { return box.Item{Dense: *pair[i]} })
	})
}

// axis returns the axis attribute for numbers of some rank.
func (c *call) axis(t tensor.DType, rank int) int {
	axis := c.Int("axis", 0)
	if !c.require(t != tensor.String, "it does not take strings") || !c.require(axis >= -rank && axis < rank, "axis %d is out of range for rank %d", axis, rank) {
		return 0
	}
	return (axis + rank) % rank
}

// copyLines copies that many runs of a size, each side with its own stride.
func copyLines(dst []byte, dstStride int, src []byte, srcStride, lines, size int) {
	for i := 0; i < lines && size > 0; i++ {
		copy(dst[i*dstStride:][:size], src[i*srcStride:])
	}
}

func split(c *call) {
	x, sizes := c.in[0], c.input(1)
	axis := c.axis(x.Type, len(x.Shape))
	if c.err != nil {
		return
	}
	total, step, ends := x.Shape[axis], 1, []int{0}
	if sizes != nil && len(sizes.Shape) == 0 {
		step, sizes = index(sizes, 0), nil
	}
	if !c.require(step > 0 && total/step <= maxStrings, "it cannot split an axis of %d into parts of %d", total, step) {
		return
	}
	count, end := (total+min(step, total+1)-1)/min(step, total+1), func(i int) int { return min(i*min(step, total), total) }
	if sizes != nil {
		for i := range sizes.Shape.Len() {
			ends = append(ends, ends[i]+index(sizes, i))
		}
		count, end = len(ends)-1, func(i int) int { return ends[i] }
		c.require(slices.IsSorted(ends) && ends[count] == total, "its parts do not add up to axis %d of shape %v", axis, x.Shape)
	}
	inner := tensor.Bytes(x.Type, x.Shape[axis+1:].Len())
	c.sequence(count, func(i int) box.Item {
		shape, size := slices.Clone(x.Shape), end(i+1)-end(i)
		shape[axis] = size
		if c.input(1) == nil && c.Int("keepdims", 1) == 0 {
			shape = slices.Delete(shape, axis, axis+1)
		}
		return box.Item{Dense: tensor.Dense{Type: x.Type, Shape: shape}, Fill: func(dst []byte) {
			copyLines(dst, size*inner, x.Data[min(end(i)*inner, len(x.Data)):], total*inner, x.Shape[:axis].Len(), size*inner)
		}}
	})
}

func join(c *call) {
	items, stacks := c.items(), min(max(c.Int("new_axis", 0), 0), 1)
	if !c.require(items.Len() > 0, "its sequence is empty") {
		return
	}
	first := items.At(0)
	axis := c.axis(first.Type, len(first.Shape)+stacks)
	shapeOf := func(i int) tensor.Shape { return slices.Insert(items.At(i).Shape, axis, []int{1}[:stacks]...) }
	shape := shapeOf(0)
	for i := 1; i < items.Len() && c.err == nil; i++ {
		if item := items.At(i); c.require(len(item.Shape) == len(first.Shape) && item.Type == first.Type, "its items differ in rank or type") {
			next := shapeOf(i)
			c.require(next[:axis].Equal(shape[:axis]) && next[axis+1:].Equal(shape[axis+1:]), "shapes %v and %v do not join", first.Shape, item.Shape)
			shape[axis] += next[axis]
		}
	}
	if out := c.result(first.Type, shape...); len(out) > 0 {
		lines := shape[:axis].Len()
		for i, at := 0, 0; i < items.Len(); i++ {
			part := items.At(i).Data
			copyLines(out[at:], len(out)/lines, part, len(part)/lines, lines, len(part)/lines)
			at += len(part) / lines
		}
	}
}
