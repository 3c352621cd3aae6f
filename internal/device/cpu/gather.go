package cpu

import (
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindGather, "Gather")
	register(bindGatherElements, "GatherElements")
	register(bindGatherND, "GatherND")
	register(bindCount, "Count")
	register(bindLocate, "Locate")
}

// An embedding table of at least tableBytes is not loaded whole. The rows that a run needs are read from
// its file, unless that would read more than the table, with each read counted as at least minReadBytes.
const (
	tableBytes   = 1 << 20
	minReadBytes = 128
	readCycles   = 3000
)

// indices reads input 1, whichever index type it has.
type indices struct{ isInt64, fromStart bool }

func (b *binder) indices() indices {
	b.rowMajor(1)
	return indices{b.Node.Inputs[1].Type == tensor.Int64, b.Node.Attrs.Flag("fromStart")}
}

// at returns index i as a position along an axis of a size, or fails the call and returns -1.
func (x indices) at(c *target.Call, i, size int) int {
	var index int
	if x.isInt64 {
		index = int(tensor.As[int64](c.In[1])[i])
	} else {
		index = int(tensor.As[int32](c.In[1])[i])
	}
	switch {
	case index < -size || index >= size || index < 0 && x.fromStart:
		fail(c, fmt.Errorf("index %d is out of range for an axis of %d", index, size))
		return -1
	case index < 0:
		return index + size
	}
	return index
}

// tuple extends the row-major index line by tuple i, which holds one index for each of sizes. Like at,
// it fails the call and returns -1 if an index is out of range.
func (x indices) tuple(c *target.Call, i, line int, sizes tensor.Shape) int {
	for k, size := range sizes {
		at := x.at(c, i*len(sizes)+k, size)
		if at < 0 {
			return -1
		}
		line = line*size + at
	}
	return line
}

func bindGather(b *binder) {
	data, axis, x := b.Node.Inputs[0], op.Axis(b.Node, 0), b.indices()
	size, count, row := data.Shape[axis], b.In[1].Layout.Shape.Len(), data.Shape[axis+1:].Len()*data.Type.Size()
	if w := data.Weight; w != nil && axis == 0 && w.Bytes() >= tableBytes && count*max(row, minReadBytes) <= size*row {
		b.In[0].Unread, b.ReadsFile = true, true
		elements := row / w.Type.Size()
		b.ranges(count, b.width(count*readCycles), func(c *target.Call, first, end, _ int) {
			for i := first; i < end; {
				at, run := x.at(c, i, size), 1
				for i+run < end && x.at(c, i+run, size) == at+run {
					run++
				}
				if at < 0 {
					return
				}
				if err := w.Read(c.Out[0][i*row:][:run*row], at*elements); err != nil {
					fail(c, err)
					return
				}
				i += run
			}
		})
		return
	}
	if index, ok := b.Node.Inputs[1].Scalar(); ok && len(b.In[1].Layout.Shape) == 0 && int(index) >= -size && int(index) < size {
		from := b.In[0].Layout
		strides := slices.Delete(slices.Clone(from.Strides), axis, axis+1)
		b.view(tensor.Layout{Shape: b.Out[0].Shape, Strides: strides}, (int(index)+size)%size*from.Strides[axis])
		return
	}
	b.rowMajor(0)
	lines := data.Shape[:axis].Len() * count
	b.ranges(lines, b.width(lines*(20+row/8)), func(c *target.Call, first, end, _ int) {
		for line := first; line < end; line++ {
			at := x.at(c, line%count, size)
			if at < 0 {
				return
			}
			copy(c.Out[0][line*row:][:row], c.In[0][(line/count*size+at)*row:])
		}
	})
}

func bindGatherElements(b *binder) {
	data, axis, x := b.In[0].Layout, op.Axis(b.Node, 0), b.indices()
	size, stride, bytes := data.Shape[axis], data.Strides[axis], b.Node.Inputs[0].Type.Size()
	others := tensor.Layout{Shape: b.Out[0].Shape, Strides: slices.Clone(data.Strides)}
	others.Strides[axis] = 0
	b.ranges(others.Shape.Len(), b.width(40*others.Shape.Len()), func(c *target.Call, first, end, _ int) {
		for i := first; i < end; i++ {
			at := x.at(c, i, size)
			if at < 0 {
				return
			}
			copy(c.Out[0][i*bytes:][:bytes], c.In[0][(others.Offset(i)+at*stride)*bytes:])
		}
	})
}

func bindGatherND(b *binder) {
	b.rowMajor(0)
	shape, tuples, x := b.In[0].Layout.Shape, b.In[1].Layout.Shape, b.indices()
	batch, depth := b.Node.Attrs.Int("batch_dims", 0), tuples[len(tuples)-1]
	row, each := shape[batch+depth:].Len()*b.Node.Inputs[0].Type.Size(), tuples[batch:len(tuples)-1].Len()
	count := tuples.Len() / depth
	b.ranges(count, b.width(count*(20*depth+row/8)), func(c *target.Call, first, end, _ int) {
		for i := first; i < end; i++ {
			line := x.tuple(c, i, i/each, shape[batch:batch+depth])
			if line < 0 {
				return
			}
			copy(c.Out[0][i*row:][:row], c.In[0][line*row:])
		}
	})
}

func bindCount(b *binder) {
	b.rowMajor(0)
	b.serial(func(c *target.Call) {
		var count int64
		for _, x := range c.In[0] {
			if x != 0 {
				count++
			}
		}
		tensor.As[int64](c.Out[0])[0] = count
	})
}

func bindLocate(b *binder) {
	b.rowMajor(0)
	b.markUnread(1)
	shape, count := b.In[0].Layout.Shape, b.Out[0].Shape[1]
	b.serial(func(c *target.Call) {
		out, found := tensor.As[int64](c.Out[0]), 0
		clear(out)
		for i, x := range c.In[0] {
			if x == 0 {
				continue
			}
			for axis, size := range slices.Backward(shape) {
				out[axis*count+found], i = int64(i%size), i/size
			}
			found++
		}
	})
}
