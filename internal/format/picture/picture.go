// Package picture reads PNG, JPEG and WebP files, and turns them upright as an image viewer would.
package picture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/jpeg" // registers the decoder
	_ "image/png"  // registers the decoder
	"io"

	"github.com/bep/imagemeta"
	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // registers the decoder
)

// maxPixels limits the size of a picture, since it is decoded on the Go heap, outside the budget.
const maxPixels = 1 << 26

// ErrFormat is the error for a file that does not start with the signature of a supported format.
var ErrFormat = errors.New("it is no PNG, JPEG or WebP picture")

var formats = map[string]imagemeta.ImageFormat{"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "webp": imagemeta.WebP}

// Header describes a picture that has not been decoded.
type Header struct {
	// Size is that of the picture when it is upright.
	Size image.Point
	// Bytes estimates the memory of its pixels.
	Bytes int64

	orientation orientation
	file        io.ReadSeeker
}

// An orientation is the EXIF tag that says how to find an upright pixel among the stored ones.
type orientation struct{ swaps, flipsX, flipsY bool }

var orientations = map[string]orientation{
	"2": {false, true, false}, "3": {false, true, true}, "4": {false, false, true},
	"5": {true, false, false}, "6": {true, false, true}, "7": {true, true, true}, "8": {true, true, false},
}

// swapped converts a size from stored to upright, or back.
func (o orientation) swapped(p image.Point) image.Point {
	if o.swaps {
		return image.Pt(p.Y, p.X)
	}
	return p
}

// stored returns where an upright pixel lies in a stored picture of the given size.
func (o orientation) stored(p, size image.Point) image.Point {
	p = o.swapped(p)
	if o.flipsX {
		p.X = size.X - 1 - p.X
	}
	if o.flipsY {
		p.Y = size.Y - 1 - p.Y
	}
	return p
}

// Open reads a picture's header.
func Open(file io.ReadSeeker) (*Header, error) {
	config, format, err := image.DecodeConfig(file)
	switch pixels := int64(config.Width) * int64(config.Height); {
	case errors.Is(err, image.ErrFormat):
		return nil, ErrFormat
	case err != nil:
		return nil, damaged(err)
	case pixels > maxPixels || pixels == 0:
		return nil, fmt.Errorf("its %dx%d pixels are outside the limits of 1 to 2^26", config.Width, config.Height)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	h := &Header{file: file}
	_, _ = imagemeta.Decode(imagemeta.Options{ // viewers ignore damaged metadata too
		R: file, ImageFormat: formats[format], Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Tag == "Orientation" && tag.Namespace == "IFD0" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			h.orientation = orientations[fmt.Sprint(tag.Value)]
			return nil
		},
	})
	depth := 4
	switch config.ColorModel {
	case color.GrayModel:
		depth = 1
	case color.YCbCrModel:
		depth = 3
	case color.RGBA64Model, color.NRGBA64Model:
		depth = 8
	}
	if format == "jpeg" && isProgressive(file) { // the decoder then also keeps 4 bytes for each sample
		depth *= 5
	}
	h.Size, h.Bytes = h.orientation.swapped(image.Pt(config.Width, config.Height)), int64(depth*config.Width*config.Height)
	return h, nil
}

// isProgressive reports whether a JPEG file is progressive, by skipping segments until it finds the frame header.
func isProgressive(file io.ReadSeeker) bool {
	const baseline, progressive = 0xc0, 0xc2
	var head [4]byte
	for at := int64(2); ; at += 2 + int64(binary.BigEndian.Uint16(head[2:])) {
		_, _ = file.Seek(at, io.SeekStart) // if this fails, so does the read
		if _, err := io.ReadFull(file, head[:]); err != nil || head[0] != 0xff || head[1] >= baseline && head[1] <= progressive {
			return err == nil && head[1] == progressive
		}
	}
}

func damaged(err error) error {
	return fmt.Errorf("the picture is damaged, or of a kind that cannot be read: %w", err)
}

// Decode returns the picture, upright.
func (h *Header) Decode() (image.Image, error) {
	if _, err := h.file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	stored, _, err := image.Decode(h.file)
	switch {
	case err != nil:
		return nil, damaged(err)
	case h.orientation == orientation{}:
		return stored, nil
	}
	return uprightImage{stored, h.orientation}, nil
}

// An uprightImage shows a stored picture upright, without copying it.
type uprightImage struct {
	image.Image
	orientation
}

func (u uprightImage) Bounds() image.Rectangle {
	return image.Rectangle{Max: u.swapped(u.Image.Bounds().Size())}
}

func (u uprightImage) At(x, y int) color.Color {
	p := u.stored(image.Pt(x, y), u.Image.Bounds().Size()).Add(u.Image.Bounds().Min)
	return u.Image.At(p.X, p.Y)
}

// Fit says how a picture becomes an array.
type Fit struct {
	// Channels is 1 for grey, or 3 for red, green and blue.
	Channels int
	Size     image.Point
	// Crop keeps the picture's proportions by cropping its sides. Without it the picture is stretched.
	Crop bool
}

// Bytes estimates the memory that Each takes for a picture.
func (f Fit) Bytes(h *Header) int64 {
	to, from := h.orientation.swapped(f.Size), h.orientation.swapped(h.Size)
	if to == from {
		return int64(4 * to.X * to.Y)
	}
	return int64(to.X) * int64(4*to.Y+32*from.Y) // the scaler keeps each row in double precision
}

// Each resizes a picture, puts white behind its transparent parts, and passes each channel of each pixel to a callback.
func (f Fit) Each(picture image.Image, give func(channel, pixel int, value uint8)) {
	source, is := picture.(uprightImage)
	if !is {
		source.Image = picture
	}
	size, part := source.swapped(f.Size), source.Image.Bounds()
	if f.Crop {
		kept := image.Pt(min(part.Dx(), max(part.Dy()*size.X/size.Y, 1)), min(part.Dy(), max(part.Dx()*size.Y/size.X, 1)))
		part = image.Rectangle{Max: kept}.Add(part.Min.Add(part.Size().Sub(kept).Div(2)))
	}
	scaled := image.NewRGBA(image.Rectangle{Max: size})
	draw.Draw(scaled, scaled.Rect, image.White, image.Point{}, draw.Src)
	if part.Size() == size {
		draw.Draw(scaled, scaled.Rect, source.Image, part.Min, draw.Over)
	} else {
		draw.BiLinear.Scale(scaled, scaled.Rect, source.Image, part, draw.Over, nil)
	}
	for i := range size.X * size.Y {
		at := source.stored(image.Pt(i%f.Size.X, i/f.Size.X), size)
		if c := scaled.RGBAAt(at.X, at.Y); f.Channels == 1 {
			luma, _, _ := color.RGBToYCbCr(c.R, c.G, c.B)
			give(0, i, luma)
		} else {
			give(0, i, c.R)
			give(1, i, c.G)
			give(2, i, c.B)
		}
	}
}
