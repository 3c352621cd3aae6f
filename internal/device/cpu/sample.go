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
func (s sampler) fold(x float64, size int) float64 {
	low, span := -0.5, float64(size)
	if s.corners {
		low, span = 0, span-1
	}
	if s.padding == "reflection" && span > 0 {
		x = low + math.Abs(math.Remainder(x-low, 2*span))
	}
	if s.padding != "zeros" {
		x = min(max(x, 0), float64(size-1))
	}
	return x
}

func (s sampler) taps(point float32, size int) (t taps) {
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
	b.ranges(points, b.width(points*(100+4*channels)), func(c *target.Call, first, end, _ int) {
		for i := first; i < end; i++ {
			t := [op.MaxImageAxes]taps{{1, [4]int{}, [4]float32{1}}, {1, [4]int{}, [4]float32{1}}}
			for k, x := range floats(c.In[1])[i*axes:][:axes] { // the last axis comes first
				t[axisW-k] = s.taps(x, in.Shape[len(in.Shape)-1-k])
			}
			sum := floats(c.Out[0])[i*channels:][:channels]
			clear(sum)
			for j := range t[axisD].count * t[axisH].count * t[axisW].count {
				z, y, x := j/t[axisW].count/t[axisH].count, j/t[axisW].count%t[axisH].count, j%t[axisW].count
				weight := t[axisD].weights[z] * t[axisH].weights[y] * t[axisW].weights[x]
				for k, v := range floats(c.In[0])[image.offset(i/each, t[axisD].at[z], t[axisH].at[y], t[axisW].at[x]):][:channels] {
					sum[k] += weight * v
				}
			}
		}
	})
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
	return sampler{padding: "border", pixels: true}.taps(x, l.size)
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
