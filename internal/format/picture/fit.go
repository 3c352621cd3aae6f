package picture

import (
	"errors"
	"image"
	"image/color"

	"golang.org/x/image/draw"
)

// Fit says how a picture becomes an array.
type Fit struct {
	// Channels is 1 for grey, or 3 for red, green and blue.
	Channels int
	Size     image.Point
	// Crop keeps the picture's proportions by cropping its sides. Without it the picture is stretched.
	Crop bool
	// EightBits resizes a picture of 16 bits as if it had only 8.
	EightBits bool
}

// Axes finds the channels and the sides in the shape of one picture, which has 1 or 3 channels as its
// first axis or else as its last. The sides are those of the shape, so they are negative where it is open.
func Axes(shape []int) (channels int, size image.Point, channelsLast, ok bool) {
	isColours := func(size int) bool { return size == 1 || size == 3 }
	switch {
	case len(shape) != 3:
	case isColours(shape[0]):
		return shape[0], image.Pt(shape[2], shape[1]), false, true
	case isColours(shape[2]):
		return shape[2], image.Pt(shape[1], shape[0]), true, true
	}
	return 0, image.Point{}, false, false
}

// Bytes estimates the memory that Each takes for a picture.
func (f Fit) Bytes(h *Header) int64 {
	to, from := h.orientation.swapped(f.Size), h.orientation.swapped(h.Size)
	scaled := 4 * int64(to.X) * int64(to.Y)
	if h.Deep {
		scaled *= 2
	}
	if to == from {
		return scaled
	}
	return scaled + 32*int64(to.X)*int64(from.Y) // the scaler keeps each row in double precision
}

// White is the largest value that Each gives.
const White = 0xffff

// Each resizes a picture, puts white behind its transparent parts, and passes each channel of each pixel to a callback.
// A picture of 8 bits gives multiples of 257, so the high byte of each is its 8-bit value.
func (f Fit) Each(picture image.Image, give func(channel, pixel int, value uint16)) {
	source, size, part := f.region(picture)
	var scaled draw.RGBA64Image
	deep := isDeep(picture.ColorModel()) && !f.EightBits
	if deep {
		scaled = image.NewRGBA64(image.Rectangle{Max: size})
	} else {
		scaled = image.NewRGBA(image.Rectangle{Max: size})
	}
	draw.Draw(scaled, scaled.Bounds(), image.White, image.Point{}, draw.Src)
	if part.Size() == size {
		draw.Draw(scaled, scaled.Bounds(), source.Image, part.Min, draw.Over)
	} else {
		draw.BiLinear.Scale(scaled, scaled.Bounds(), source.Image, part, draw.Over, nil)
	}
	for i := range size.X * size.Y {
		at := source.stored(image.Pt(i%f.Size.X, i/f.Size.X), size)
		if c := scaled.RGBA64At(at.X, at.Y); f.Channels == 1 {
			give(0, i, luma(c, deep))
		} else {
			give(0, i, c.R)
			give(1, i, c.G)
			give(2, i, c.B)
		}
	}
}

// region returns a picture as it is stored, the size to give it in that orientation, and the part of it that is kept.
func (f Fit) region(picture image.Image) (source uprightImage, size image.Point, part image.Rectangle) {
	source, is := picture.(uprightImage)
	if !is {
		source.Image = picture
	}
	size, part = source.swapped(f.Size), source.Image.Bounds()
	if f.Crop {
		kept := image.Pt(min(part.Dx(), max(part.Dy()*size.X/size.Y, 1)), min(part.Dy(), max(part.Dx()*size.Y/size.X, 1)))
		part = image.Rectangle{Max: kept}.Add(part.Min.Add(part.Size().Sub(kept).Div(2)))
	}
	return source, size, part
}

// Indices resizes a mask, whose pixels are palette indices or grey levels, into dst. It takes the
// nearest pixel, since a blend of two classes would be a third. It fails for a pixel that has a colour.
func (f Fit) Indices(mask image.Image, dst []int64) error {
	source, size, part := f.region(mask)
	paletted, _ := source.Image.(*image.Paletted)
	deep := isDeep(mask.ColorModel())
	for i := range dst {
		at := source.stored(image.Pt(i%f.Size.X, i/f.Size.X), size)
		x, y := part.Min.X+(2*at.X+1)*part.Dx()/(2*size.X), part.Min.Y+(2*at.Y+1)*part.Dy()/(2*size.Y)
		if paletted != nil {
			dst[i] = int64(paletted.ColorIndexAt(x, y))
			continue
		}
		r, g, b, _ := source.Image.At(x, y).RGBA()
		if r != g || g != b {
			return ErrColours
		}
		if !deep {
			r >>= 8
		}
		dst[i] = int64(r)
	}
	return nil
}

// ErrColours is the error for a mask that does not give its classes as numbers.
var ErrColours = errors.New("a mask should have a class as the grey level or palette index of each pixel, and this one has colours")

// luma returns a colour's grey by the weights of BT.601, rounded to the picture's own depth.
func luma(c color.RGBA64, deep bool) uint16 {
	if deep {
		return uint16((19595*uint32(c.R) + 38470*uint32(c.G) + 7471*uint32(c.B) + 1<<15) >> 16)
	}
	y, _, _ := color.RGBToYCbCr(uint8(c.R>>8), uint8(c.G>>8), uint8(c.B>>8))
	return 257 * uint16(y)
}
