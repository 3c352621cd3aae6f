package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An integerDepthwise is a depthwise convolution of bytes. A task goes down a strip of the output. It copies each line
// of the input that it needs into a ring of lines, padded with the zero point, so that the kernel meets no border.
type integerDepthwise struct {
	integerStore
	y, x             op.Span
	in, out          image
	channels, padded int
	weights          packed
	kind             kernel.Kind

	strip, strips int // pixels across a task, and tasks across the output
	lines, down   int // lines of a task, and tasks down the output
	lineBytes     int
	// table has rows of channels: scales, offsets, the start of the sums, and the weights of each tap.
	table, ring, sums scratchArea
}

// byteTapPacking transposes a depthwise weight of bytes from [channel][tap] to [tap][padded channel].
type byteTapPacking struct{ channels, padded, taps int }

func (p byteTapPacking) Len() int { return p.padded * p.taps / 4 }

func (p byteTapPacking) Rows() (count, length, together int) { return p.channels, p.taps, cacheLine }

func (p byteTapPacking) Pack(dst, rows []byte, first int) {
	for i, x := range rows {
		dst[i%p.taps*p.padded+first+i/p.taps] = x
	}
}

func bindIntegerDepthwise(b *binder, w window, in, out tensor.Layout) {
	const sumsPerStrip = 4 << 10 // so that they stay in the first-level cache
	channels, images := out.Shape[1], out.Shape[0]
	d := &integerDepthwise{
		integerStore: b.integerStore(channels), y: w[axisH], x: w[axisW], in: imageOf(in), out: imageOf(out),
		channels: channels, padded: b.isa.Padded(channels), kind: narrowKinds[b.Node.Inputs[1].Type],
	}
	d.weights = b.pack(1, byteTapPacking{channels, d.padded, w.taps()})
	b.Flops = 2 * int64(out.Shape.Len()) * int64(w.taps())
	width := b.width(out.Shape.Len() / b.isa.Lanes * (2 + w.taps()))
	d.strip = evenPartSize(d.x.Out, max(sumsPerStrip/d.padded, kernel.ByteWindowPixels), kernel.ByteWindowPixels)
	d.strips = ceilDiv(d.x.Out, d.strip)
	d.lines = evenPartSize(d.y.Out, max(d.y.Out/tasksPerProduct(width, 2*images*d.strips), 4), 1)
	d.down = ceilDiv(d.y.Out, d.lines)
	d.lineBytes = roundUp(((d.strip-1)*d.x.Stride+d.x.Reach()-1)*channels+d.padded, cacheLine)
	d.table = b.reserve((3+w.taps())*d.padded, 1)
	d.ring, d.sums = b.reserve((d.y.Reach()+1)*d.lineBytes/4, width), b.reserve(d.strip*d.padded, width)
	b.serial(d.fillTable)
	b.add(images*d.down*d.strips, width, d.compute)
}

func (d *integerDepthwise) fillTable(c *target.Call) {
	isa, taps := d.floats, d.y.Kernel*d.x.Kernel
	table := kernel.Matrix{Data: d.table.floats(c, 0), Stride: d.padded}
	scales, offsets, start, weights := table.From(0, 0), table.From(1, 0), table.From(2, 0), table.From(3, 0)
	// The first two rows serve to subtract the weight's zero points, before they get their own values.
	clear(table.Data[:3*d.padded])
	fill(scales.Data[:d.channels], 1)
	byChannel(offsets.Data[:d.channels], optional(c, op.WeightZero), 0)
	isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: -1}, offsets, offsets, 1, d.channels)
	isa.Widen(d.kind, weights, kernel.Bytes{Data: d.weights.bytes(c), Stride: d.padded}, 0, scales.Data, offsets.Data, taps, d.padded)

	total := kernel.Matrix{Data: start.Data}
	isa.Zip(kernel.Add, kernel.NoBroadcast, total, total, weights, taps, d.channels)
	sums, zero := start.Data[:d.channels], scalar(c, op.InputZero)
	whole := int32s(sums)
	for i, sum := range sums {
		whole[i] = int32(-zero * sum)
	}
	d.channelFactors(c, whole, scales.Data, offsets.Data, 0)
	isa.Dequantize(kernel.Int32, sums, tensor.Raw(sums), 0, 1)
}

func (d *integerDepthwise) compute(c *target.Call, i, slot int) {
	n, top, left := i/d.strips/d.down, i/d.strips%d.down*d.lines, i%d.strips*d.strip
	pixels, slots := min(d.strip, d.x.Out-left), d.y.Reach()
	table, ring := d.table.floats(c, 0), d.ring.bytes(c, slot)
	fillBytes(ring, byte(scalar(c, op.InputZero))) // the last slot stays so, and stands for the lines outside the image

	// The strip reads columns [from, to) of the input, which start at skipped in a slot.
	origin := left*d.x.Stride - d.x.Before
	from, to := max(origin, 0), min(origin+(pixels-1)*d.x.Stride+d.x.Reach(), d.x.In)
	skipped := (from - origin) * d.channels

	var lines, held [op.MaxDepthwiseReach]int // held is one more than the line of the input in each slot
	w := kernel.ByteWindow{
		Dst: d.sums.floats(c, slot), Src: ring, Lines: lines[:d.y.Kernel], Weights: table[2*d.padded:],
		Cols: d.x.Kernel, ColStep: d.x.Dilation * d.channels, PixelStep: d.x.Stride * d.channels,
		Pixels: pixels, Channels: d.padded,
	}
	out, storesBytes := d.byteOutput(c, d.floats, table, table[d.padded:], d.channels)
	w.Out = out
	for row := top; row < min(top+d.lines, d.y.Out); row++ {
		for k := range w.Lines {
			line, at := row*d.y.Stride-d.y.Before+k*d.y.Dilation, slots
			if line >= 0 && line < d.y.In && from < to {
				at = line % slots
			}
			lines[k] = at * d.lineBytes
			if at < slots && held[at] != line+1 {
				held[at] = line + 1
				copy(ring[lines[k]+skipped:], c.In[0][d.in.offset(n, 0, line, from):][:(to-from)*d.channels])
			}
		}
		first := d.out.offset(n, 0, row, left)
		if storesBytes {
			w.Out.Dst.Data = c.Out[0][first:]
		}
		d.floats.SumByteWindows(&w)
		if !storesBytes {
			d.store(c, kernel.Matrix{Data: w.Dst, Stride: d.padded}, table, table[d.padded:], pixels, d.channels, first)
		}
	}
}

// fillBytes sets all of dst, which is not empty, to value.
func fillBytes(dst []byte, value byte) {
	dst[0] = value
	for done := 1; done < len(dst); {
		done += copy(dst[done:], dst[:done])
	}
}
