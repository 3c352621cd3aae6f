// Package picture reads PNG, JPEG, WebP, BMP, TIFF and GIF files, and turns them upright as an image viewer would.
package picture

import (
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/gif"  // registers the decoder
	_ "image/jpeg" // registers the decoder
	_ "image/png"  // registers the decoder
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bep/imagemeta"
	_ "golang.org/x/image/bmp" // registers the decoder
	"golang.org/x/image/tiff"
	_ "golang.org/x/image/webp" // registers the decoder
)

// maxPixels limits the size of a picture, since it is decoded whole, on the Go heap.
const maxPixels = 1 << 26

// ErrFormat is the error for a file that does not start with the signature of a supported format.
var ErrFormat = errors.New("it is no PNG, JPEG, WebP, BMP, TIFF or GIF picture")

var formats = map[string]imagemeta.ImageFormat{"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "webp": imagemeta.WebP, "tiff": imagemeta.TIFF}

var suffixes = strings.Fields(".png .jpg .jpeg .jfif .webp .gif .bmp .tif .tiff .heic .heif .avif .jxl .jp2 .ppm .pgm")

// HasSuffix reports whether a file's name says that it is a picture, though perhaps of a format that cannot be read.
func HasSuffix(file string) bool {
	return slices.Contains(suffixes, strings.ToLower(filepath.Ext(file)))
}

// Header describes a picture that has not been decoded.
type Header struct {
	// Size is that of the picture when it is upright.
	Size image.Point
	// Bytes estimates the memory that decoding it takes.
	Bytes int64
	// Deep is set if it has 16 bits in each channel.
	Deep bool
	// LimitedRange is set for a lossy WebP picture, whose colours Decode expands to the full range unless it is cleared.
	LimitedRange bool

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
func Open(file io.ReadSeeker) (_ *Header, err error) {
	defer recoverDamage(&err)
	config, format, err := decodeConfig(file)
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
	h := &Header{file: file, Deep: isDeep(config.ColorModel)}
	h.LimitedRange = format == "webp" && (config.ColorModel == color.YCbCrModel || config.ColorModel == color.NYCbCrAModel)
	_, _ = imagemeta.Decode(imagemeta.Options{ // viewers ignore damaged metadata too
		R: file, ImageFormat: formats[format], Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Tag == "Orientation" && tag.Namespace == "IFD0" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			h.orientation = orientations[fmt.Sprint(tag.Value)]
			return nil
		},
	})
	h.Size, h.Bytes = h.orientation.swapped(image.Pt(config.Width, config.Height)), decodingBytes(file, format, config)
	return h, nil
}

// isTIFF reports whether a file is a TIFF that can be read at any offset. Through package image,
// its decoder would only get a stream, and would keep the whole file in memory.
func isTIFF(file io.Reader) bool {
	var signature [4]byte
	if at, is := file.(io.ReaderAt); is {
		_, _ = at.ReadAt(signature[:], 0) // a shorter file is no TIFF
	}
	return string(signature[:]) == "II*\x00" || string(signature[:]) == "MM\x00*"
}

func decodeConfig(file io.Reader) (image.Config, string, error) {
	if isTIFF(file) {
		config, err := tiff.DecodeConfig(file)
		return config, "tiff", err
	}
	return image.DecodeConfig(file)
}

func decodePixels(file io.Reader) (image.Image, error) {
	if isTIFF(file) {
		return tiff.Decode(file)
	}
	decoded, _, err := image.Decode(file)
	return decoded, err
}

// recoverDamage turns a decoder's panic into an error, so that one file cannot end a long job.
func recoverDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = damaged(fmt.Errorf("%v", cause))
	}
}

func isDeep(m color.Model) bool {
	return m == color.Gray16Model || m == color.RGBA64Model || m == color.NRGBA64Model
}

func damaged(err error) error {
	return fmt.Errorf("the picture is damaged, or of a kind that cannot be read: %w", err)
}

// Decode returns the picture, upright.
func (h *Header) Decode() (_ image.Image, err error) {
	defer recoverDamage(&err)
	if _, err := h.file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	stored, err := decodePixels(h.file)
	if err != nil {
		return nil, damaged(err)
	}
	if h.LimitedRange {
		stored = withWebPColours(stored)
	}
	if h.orientation == (orientation{}) {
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
