package data

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"io"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// DecodePicture reads a PNG, JPEG, WebP, BMP, TIFF or GIF picture of up to 2^26 pixels, and applies its
// EXIF orientation. Its pixels are on the Go heap, outside any budget.
func DecodePicture(r io.ReadSeeker) (image.Image, error) {
	h, err := picture.Open(r)
	if err != nil {
		return nil, err
	}
	return h.Decode()
}

// Pixels returns a picture as a Float32 tensor of shape [1, channels, height, width], from 0 to 1.
// The picture is stretched to that size, and transparent areas become white. One channel is grey,
// and three are red, green and blue. A picture of 16 bits keeps its precision.
func Pixels(s *ebb.Scope, p image.Image, channels, height, width int) *ebb.Tensor {
	return s.Make(ebb.Float32, []int{1, channels, height, width}, func(data []byte) error {
		if p == nil || p.Bounds().Empty() {
			return errors.New("the picture is empty")
		}
		if err := checkPicture([]int{channels, height, width}); err != nil {
			return err
		}
		f := pixelFormat{Fit: picture.Fit{Channels: channels, Size: image.Pt(width, height)}, deep: true}
		f.store(p, data)
		return nil
	})
}

func checkPicture(shape []int) error {
	if checkExample(shape) != nil || shape[0] != 1 && shape[0] != 3 {
		return fmt.Errorf("pictures need 1 or 3 channels and a fixed size, not %v", shape)
	}
	return nil
}

// A pixelFormat says how a picture becomes a model's input.
type pixelFormat struct {
	picture.Fit     // a side is negative until it is known
	channelsLast    bool
	bytes           bool // the model takes values from 0 to 255
	deep            bool // some picture has 16 bits
	mean, deviation []float32
}

// newPixelFormat finds the format that a model takes. Stored is the size of the pictures, if that is known.
func newPixelFormat(o *Options, stored image.Point) (f pixelFormat, err error) {
	input, given := o.input(), o.Pictures.Size
	f = pixelFormat{bytes: input.Type == ebb.Uint8 && o.Strict, mean: o.Pictures.Mean, deviation: o.Pictures.Deviation}
	f.Crop, f.EightBits = o.Pictures.Crop, o.Version1
	var isPicture bool
	f.Channels, f.Size, f.channelsLast, isPicture = picture.Axes(input.Shape)
	flat := cmp.Or(given, stored)
	switch area := flat.X * flat.Y; {
	case isPicture:
	case len(input.Shape) == 2:
		f.Channels, f.Size = 1, image.Pt(input.Shape[1], input.Shape[0])
	case len(input.Shape) == 1 && area > 0 && (input.Shape[0] == area || input.Shape[0] == 3*area):
		f.Channels, f.Size = input.Shape[0]/area, flat
	case input.Shape == nil && o.Strict, len(input.Shape) == 3 && slices.Max(input.Shape) < 0:
		f.Channels, f.Size = 3, image.Pt(-1, -1)
	default:
		return f, fmt.Errorf("pictures need an input of shape [batch, channels, height, width] or [batch, height, width, channels], with 1 or 3 channels, and one example has %v", tensor.Shape(input.Shape))
	}
	if given != (image.Point{}) && (f.Size.X >= 0 && f.Size.X != given.X || f.Size.Y >= 0 && f.Size.Y != given.Y) {
		return f, fmt.Errorf("the model takes pictures of shape %v, which is not %d wide and %d high", tensor.Shape(input.Shape), given.X, given.Y)
	}
	f.fillSize(given)
	f.fillSize(stored)
	for _, list := range [][]float32{f.mean, f.deviation} {
		if len(list) > 0 && f.bytes || len(list) > 1 && len(list) != f.Channels {
			return f, fmt.Errorf("the model takes %d channels of %v, which %d means or deviations do not suit", f.Channels, input.Type, len(list))
		}
	}
	return f, nil
}

// fillSize sets the sides that are still open, unless size is zero.
func (f *pixelFormat) fillSize(size image.Point) {
	if f.Size.X < 0 && size.X > 0 {
		f.Size.X = size.X
	}
	if f.Size.Y < 0 && size.Y > 0 {
		f.Size.Y = size.Y
	}
}

func (f *pixelFormat) storesFloats() bool {
	return !f.bytes && (f.deep || len(f.mean)+len(f.deviation) > 0)
}

func (f *pixelFormat) column(name string) (Column, error) {
	c := Column{Name: name, Type: ebb.Uint8, Shape: []int{f.Channels, f.Size.Y, f.Size.X}, Pixels: !f.bytes}
	err := checkPicture(c.Shape)
	if f.channelsLast {
		c.Shape = []int{f.Size.Y, f.Size.X, f.Channels}
	}
	if f.storesFloats() {
		c.Type, c.Pixels = ebb.Float32, false
	}
	return c, err
}

// store resizes a picture into an example's column.
func (f *pixelFormat) store(p image.Image, column []byte) {
	channelStride, pixelStride := f.Size.X*f.Size.Y, 1
	if f.channelsLast {
		channelStride, pixelStride = 1, f.Channels
	}
	if !f.storesFloats() {
		f.Each(p, func(c, pixel int, value uint16) { column[c*channelStride+pixel*pixelStride] = uint8(value >> 8) })
		return
	}
	mean, deviation, values := [3]float32{}, [3]float32{1, 1, 1}, tensor.As[float32](column)
	for c := range mean {
		if len(f.mean) > 0 {
			mean[c] = f.mean[c%len(f.mean)]
		}
		if len(f.deviation) > 0 {
			deviation[c] = f.deviation[c%len(f.deviation)]
		}
	}
	f.Each(p, func(c, pixel int, value uint16) {
		values[c*channelStride+pixel*pixelStride] = (float32(value)/picture.White - mean[c]) / deviation[c]
	})
}

// asPictures reads the first column of a data set, an array of bytes, as pictures for a model.
func asPictures(set Dataset, o *Options) (Dataset, error) {
	info := set.Info()
	stored := info.Columns[0]
	shape := stored.Shape
	if len(shape) == 2 {
		shape = append([]int{1}, shape...)
	}
	channels, size, channelsLast, isPicture := picture.Axes(shape)
	if !isPicture || stored.Type != ebb.Uint8 {
		return nil, fmt.Errorf("resizing, a mean and a deviation apply to pictures, which are uint8 arrays with 1 or 3 channels, and each example of %q is %v%v",
			stored.Name, stored.Type, tensor.Shape(stored.Shape))
	}
	f, err := newPixelFormat(o, size)
	if err != nil {
		return nil, err
	}
	info.Columns = slices.Clone(info.Columns)
	info.Columns[0], err = f.column(stored.Name)
	if err != nil {
		return nil, err
	}
	p, area := image.NewRGBA(image.Rectangle{Max: size}), size.X*size.Y
	info.Source.Picture = f.Size
	info.HeapBytes += int64(len(p.Pix)) + 2*f.Bytes(&picture.Header{Size: size})
	channelStride, pixelStride := area*min(channels-1, 1), 1
	if channelsLast {
		channelStride, pixelStride = min(channels-1, 1), channels
	}
	return convertColumn(set, info, 0, func(dst, src []byte) error {
		for i := range area {
			at := i * pixelStride
			copy(p.Pix[4*i:], []byte{src[at], src[at+channelStride], src[at+2*channelStride], 0xff})
		}
		f.store(p, dst)
		return nil
	}), nil
}
