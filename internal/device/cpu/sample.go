package cpu

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindGridSample, "GridSample")
	register(bindRoiAlign, "RoiAlign")
	register(bindMaxRoiPool, "MaxRoiPool")
}

// A sampler finds the pixels around a point, one axis at a time.
type sampler struct {
	mode, padding   string
	corners, pixels bool
}

// taps is up to four positions along an axis, with their weights.
type taps struct {
	count   int
	at      [4]int
	weights [4]float32
}

// fold brings a position inside an axis, as the padding says.
func (s *sampler) fold(x float64, size int) float64 {
	if s.padding == "zeros" {
		return x
	}
	return s.foldInside(x, size)
}

// foldInside is separate so that fold can be inlined.
func (s *sampler) foldInside(x float64, size int) float64 {
	low, span := -0.5, float64(size)
	if s.corners {
		low, span = 0, span-1
	}
	if s.padding == "reflection" && span > 0 {
		x = low + math.Abs(math.Remainder(x-low, 2*span))
	}
	return min(max(x, 0), float64(size-1))
}

func (s *sampler) taps(point float32, size int) (t taps) {
	x := float64(((point+1)*float32(size) - 1) / 2)
	if s.pixels {
		x = float64(point)
	} else if s.corners {
		x = float64((point + 1) / 2 * float32(size-1))
	}
	add := func(at, weight float64) {
		at = s.fold(at, size)
		if at >= 0 && at < float64(size) {
			t.at[t.count], t.weights[t.count] = int(at), float32(weight)
			t.count++
		}
	}
	switch s.mode {
	case "nearest":
		add(math.RoundToEven(s.fold(x, size)), 1)
	case "cubic":
		const a = -0.75
		for k := -1.0; k <= 2; k++ {
			if d := math.Abs(math.Floor(x) + k - x); d <= 1 {
				add(math.Floor(x)+k, ((a+2)*d-a-3)*d*d+1)
			} else {
				add(math.Floor(x)+k, a*(((d-5)*d+8)*d-4))
			}
		}
	default:
		x = s.fold(x, size)
		add(math.Floor(x), 1-x+math.Floor(x))
		add(math.Floor(x)+1, x-math.Floor(x))
	}
	return t
}

// bindGridSample finds a point's pixels once, for all channels.
func bindGridSample(b *binder) {
	attrs, in, order := b.Node.Attrs, b.pixelsOf(0), channelsLast(b.Out[0])
	s := sampler{strings.TrimPrefix(attrs.Text("mode", ""), "bi"), attrs.Text("padding_mode", "zeros"), attrs.Flag("align_corners"), attrs.Flag("pixels")}
	b.rowMajor(1)
	out, axes, channels := b.output(order), len(in.Shape)-2, in.Shape[1]
	points, each, image := out.Shape.Len()/channels, out.Shape[2:].Len(), imageOf(in)
	b.ranges(points, b.width(points*(100+2*channels)), func(c *target.Call, first, end, _ int) {
		src, grid, dst := floats(c.In[0]), floats(c.In[1]), floats(c.Out[0])
		var offsets [maxPointTaps]int
		var weights [maxPointTaps]float32
		t := [op.MaxImageAxes]taps{{1, [4]int{}, [4]float32{1}}, {1, [4]int{}, [4]float32{1}}}
		down, across := &t[axisH], &t[axisW]
		for i := first; i < end; i++ {
			for k, x := range grid[i*axes:][:axes] { // the last axis comes first
				t[axisW-k] = s.taps(x, in.Shape[len(in.Shape)-1-k])
			}
			count, batch := 0, i/each
			for z := range t[axisD].count {
				for y := range down.count {
					line, weight := image.offset(batch, t[axisD].at[z], down.at[y], 0), t[axisD].weights[z]*down.weights[y]
					for x := range across.count {
						offsets[count], weights[count] = line+across.at[x]*image.space[axisW], weight*across.weights[x]
						count++
					}
				}
			}
			sumPixels(dst[i*channels:][:channels], src, offsets[:count], weights[:count])
		}
	})
}

// maxPointTaps is how many pixels a cubic filter reads around a point of a volume.
const maxPointTaps = 4 * 4 * 4

// sumPixels sets sum to the weighted sum of the pixels that start at the given offsets in src.
// It adds four pixels in one pass where it can, so that their cache misses overlap.
func sumPixels(sum, src []float32, offsets []int, weights []float32) {
	clear(sum)
	for ; len(offsets) >= 4; offsets, weights = offsets[4:], weights[4:] {
		addFourPixels(sum, src, (*[4]int)(offsets), (*[4]float32)(weights))
	}
	for i, at := range offsets {
		weight := weights[i]
		for k, v := range src[at:][:len(sum)] {
			sum[k] += weight * v
		}
	}
}

func addFourPixels(sum, src []float32, at *[4]int, weights *[4]float32) {
	a, b, c, d := src[at[0]:][:len(sum)], src[at[1]:][:len(sum)], src[at[2]:][:len(sum)], src[at[3]:][:len(sum)]
	wa, wb, wc, wd := weights[0], weights[1], weights[2], weights[3]
	for k, x := range sum {
		sum[k] = x + wa*a[k] + wb*b[k] + wc*c[k] + wd*d[k]
	}
}

// regions adds the phase that pools each bin of each region, over all channels of one of the images.
func (b *binder) regions(batchOf func(c *target.Call, region int) int, pool func(c *target.Call, dst []float32, pixel func(y, x int) []float32, region, row, col int)) {
	in := b.pixelsOf(0)
	b.rowMajor(1, 2)
	out, image := b.output(channelsLast(b.Out[0])).Shape, imageOf(in)
	b.ranges(out[0], b.width(20*out.Len()), func(c *target.Call, first, end, _ int) {
		for region := first; region < end; region++ {
			n := batchOf(c, region)
			if n < 0 || n >= in.Shape[0] {
				fail(c, fmt.Errorf("region %d is in image %d of a batch of %d", region, n, in.Shape[0]))
				return
			}
			pixel := func(y, x int) []float32 { return floats(c.In[0])[image.offset(n, 0, y, x):][:out[1]] }
			for bin := range out[2] * out[3] {
				pool(c, floats(c.Out[0])[(region*out[2]*out[3]+bin)*out[1]:][:out[1]], pixel, region, bin/out[3], bin%out[3])
			}
		}
	})
}

// A binLine is the samples of a bin along one axis.
type binLine struct {
	start, step float32
	count, size int
}

func (l binLine) taps(i int) taps {
	x := l.start + (float32(i)+0.5)*l.step
	if !(x >= -1 && x <= float32(l.size)) {
		return taps{}
	}
	s := sampler{padding: "border", pixels: true}
	return s.taps(x, l.size)
}

func bindRoiAlign(b *binder) {
	const maxSamples = 1 << 10 // along one side of a bin
	attrs, in, out := b.Node.Attrs, b.In[0].Layout.Shape, b.Out[0].Shape
	scale, ratio, largest := attrs.Float("spatial_scale", 1), attrs.Int("sampling_ratio", 0), attrs.Text("mode", "") == "max"
	centred := attrs.Text("coordinate_transformation_mode", "half_pixel") == "half_pixel"
	line := func(from, to float32, bin, axis int) binLine {
		start, length := from*scale-0.5, (to-from)*scale
		if !centred {
			start, length = from*scale, max(length, 1)
		}
		length /= float32(out[axis])
		count := min(max(cmp.Or(max(ratio, 0), int(math.Ceil(float64(length)))), 0), maxSamples)
		return binLine{start + float32(bin)*length, length / float32(count), count, in[axis]}
	}
	b.regions(func(c *target.Call, region int) int { return tensor.As[int](c.In[2])[region] },
		func(c *target.Call, dst []float32, pixel func(y, x int) []float32, region, row, col int) {
			box := floats(c.In[1])[4*region:]
			down, across, first := line(box[1], box[3], row, 2), line(box[0], box[2], col, 3), true
			clear(dst)
			for i := range down.count * across.count {
				y, x := down.taps(i/across.count), across.taps(i%across.count)
				for j := range y.count * x.count {
					weight := y.weights[j/x.count] * x.weights[j%x.count]
					for k, v := range pixel(y.at[j/x.count], x.at[j%x.count]) {
						if !largest {
							dst[k] += weight * v / float32(down.count*across.count)
						} else if first || weight*v > dst[k] {
							dst[k] = weight * v
						}
					}
					first = false
				}
			}
		})
}

func bindMaxRoiPool(b *binder) {
	in, out, scale := b.In[0].Layout.Shape, b.Out[0].Shape, b.Node.Attrs.Float("spatial_scale", 1)
	span := func(from, to float32, bin, axis int) (first, end int) {
		start := math.Round(float64(from * scale))
		length := float32(max(math.Round(float64(to*scale))-start+1, 1)) / float32(out[axis])
		inside := func(x float64) int { return min(max(int(start+x), 0), in[axis]) }
		return inside(math.Floor(float64(float32(bin) * length))), inside(math.Ceil(float64(float32(bin+1) * length)))
	}
	b.regions(func(c *target.Call, region int) int { return int(floats(c.In[1])[5*region]) },
		func(c *target.Call, dst []float32, pixel func(y, x int) []float32, region, row, col int) {
			box := floats(c.In[1])[5*region+1:]
			top, bottom := span(box[1], box[3], row, 2)
			left, right := span(box[0], box[2], col, 3)
			clear(dst)
			for i := range max(bottom-top, 0) * max(right-left, 0) {
				for k, v := range pixel(top+i/(right-left), left+i%(right-left)) {
					if i == 0 || v > dst[k] {
						dst[k] = v
					}
				}
			}
		})
}
