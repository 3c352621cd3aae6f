package data

import (
	"errors"
	"fmt"
	"image"
	"io"
	"os"
	"path/filepath"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
)

type pictures struct {
	described
	dir   string
	fit   picture.Fit
	files fileList
}

// Pictures opens a folder that has a subfolder of PNG, JPEG or WebP files for each class. Classes are
// numbered in the order of the subfolders' names. Pictures are read as by [DecodePicture] and [Pixels].
//
// It reads the header of every picture, to find the memory that decoding takes. The pictures' column
// is Uint8 marked as Pixels, or Float32 from 0 to 1 if some picture has 16 bits in each channel.
func Pictures(dir string, channels, height, width int) (Dataset, error) {
	shape := []int{channels, height, width}
	if err := checkPicture(shape); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	files, err := listPictures(dir)
	if err != nil {
		return nil, err
	}
	p := &pictures{dir: dir, fit: fitFor(shape), files: files}
	p.info.Examples, p.info.Columns = files.count, []Column{{"x", ebb.Uint8, shape, true}, {Name: "label", Type: ebb.Int64}}
	for _, f := range files.folders {
		p.info.Classes = append(p.info.Classes, f.name)
	}
	var decoding int64
	for example := range files.count {
		_ = p.open(example, func(_ int, h *picture.Header) error { // Read reports a damaged picture
			decoding = max(decoding, p.decodingBytes(h))
			if h.Deep {
				p.info.Columns[0] = Column{Name: "x", Type: ebb.Float32, Shape: shape}
			}
			return nil
		})
	}
	// By default Go's collector lets garbage grow as large as what is live, which doubles the list and a small picture.
	p.info.HeapBytes = 2*files.bytes() + decoding + min(decoding, picture.LargeBytes)
	return p, nil
}

func (p *pictures) decodingBytes(h *picture.Header) int64 { return h.Bytes + p.fit.Bytes(h) }

// open calls use with an example's class and the header of its picture.
func (p *pictures) open(example int, use func(class int, h *picture.Header) error) error {
	class, name := p.files.at(example)
	f, err := os.Open(filepath.Join(p.dir, p.info.Classes[class], name))
	if err != nil {
		return err
	}
	defer f.Close()
	h, err := picture.Open(f)
	if err == nil {
		err = use(class, h)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	return nil
}

func (p *pictures) Read(example int, columns [][]byte) error {
	var garbage int64
	defer func() { picture.Collect(garbage) }()
	return p.open(example, func(class int, h *picture.Header) error {
		setLabel(columns[1], class)
		garbage = p.decodingBytes(h)
		decoded, err := h.Decode()
		if err != nil {
			return err
		}
		column := p.info.Columns[0]
		if !column.Pixels {
			return toFloats(decoded, column.Shape, columns[0])
		}
		return eachValue(decoded, column.Shape, func(i int, value uint16) { columns[0][i] = uint8(value >> 8) })
	})
}

func (*pictures) Close() error { return nil }

// DecodePicture reads a PNG, JPEG or WebP picture of up to 2^26 pixels, and applies its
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
		return toFloats(p, []int{channels, height, width}, data)
	})
}

func checkPicture(shape []int) error {
	if checkExample(shape) != nil || shape[0] != 1 && shape[0] != 3 {
		return fmt.Errorf("pictures need 1 or 3 channels and a fixed size, not %v", shape)
	}
	return nil
}

func fitFor(shape []int) picture.Fit {
	return picture.Fit{Channels: shape[0], Size: image.Pt(shape[2], shape[1])}
}

// toFloats resizes a picture to shape, and stores it in data as Float32 values from 0 to 1.
func toFloats(p image.Image, shape []int, data []byte) error {
	values := tensor.As[float32](data)
	return eachValue(p, shape, func(i int, value uint16) { values[i] = float32(value) / picture.White })
}

// eachValue resizes a picture to shape, and calls set with each value and its row-major index.
func eachValue(p image.Image, shape []int, set func(i int, value uint16)) error {
	err := checkPicture(shape)
	if err == nil {
		fitFor(shape).Each(p, func(c, i int, value uint16) { set(c*shape[1]*shape[2]+i, value) })
	}
	return err
}
