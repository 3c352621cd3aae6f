package data

import (
	"errors"
	"fmt"
	"image"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
)

type pictures struct {
	described
	dir     string
	files   []string
	classes []int
}

// Pictures opens a folder that has a subfolder of PNG, JPEG or WebP files for each class. Classes are
// numbered in the order of the subfolders' names. Pictures are read as by [DecodePicture] and [Pixels].
func Pictures(dir string, channels, height, width int) (Dataset, error) {
	shape := []int{channels, height, width}
	if err := checkPicture(shape); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	p := &pictures{dir: dir}
	folders, err := os.ReadDir(dir)
	for _, folder := range folders {
		entries, _ := os.ReadDir(filepath.Join(dir, folder.Name())) // this fails for a plain file, which is then skipped
		before := len(p.files)
		for _, e := range entries {
			hidden := strings.HasPrefix(e.Name(), ".") || strings.HasPrefix(folder.Name(), ".")
			if !hidden && slices.Contains([]string{".png", ".jpg", ".jpeg", ".webp"}, strings.ToLower(filepath.Ext(e.Name()))) {
				p.files, p.classes = append(p.files, e.Name()), append(p.classes, len(p.info.Classes))
			}
		}
		if len(p.files) > before {
			p.info.Classes = append(p.info.Classes, folder.Name())
		}
	}
	if err == nil && p.files == nil {
		err = fmt.Errorf("%s has no folder of pictures: it needs one for each class", dir)
	}
	if err != nil {
		return nil, err
	}
	p.info.Examples, p.info.Columns = len(p.files), []Column{{"x", ebb.Uint8, shape, true}, {Name: "label", Type: ebb.Int64}}
	return p, nil
}

func (p *pictures) Read(example int, columns [][]byte) error {
	shape, class := p.info.Columns[0].Shape, p.classes[example]
	setLabel(columns[1], class)
	f, err := os.Open(filepath.Join(p.dir, p.info.Classes[class], p.files[example]))
	if err != nil {
		return err
	}
	defer f.Close()
	decoded, err := DecodePicture(f)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	return eachValue(decoded, shape, func(i int, value uint8) { columns[0][i] = value })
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
// and three are red, green and blue.
func Pixels(s *ebb.Scope, p image.Image, channels, height, width int) *ebb.Tensor {
	return s.Make(ebb.Float32, []int{1, channels, height, width}, func(data []byte) error {
		if p == nil || p.Bounds().Empty() {
			return errors.New("the picture is empty")
		}
		values := tensor.As[float32](data)
		return eachValue(p, []int{channels, height, width}, func(i int, value uint8) { values[i] = float32(value) / 255 })
	})
}

func checkPicture(shape []int) error {
	if checkExample(shape) != nil || shape[0] != 1 && shape[0] != 3 {
		return fmt.Errorf("pictures need 1 or 3 channels and a fixed size, not %v", shape)
	}
	return nil
}

// eachValue resizes a picture to shape, and calls set with each value and its row-major index.
func eachValue(p image.Image, shape []int, set func(i int, value uint8)) error {
	err := checkPicture(shape)
	if err == nil {
		picture.Fit{Channels: shape[0], Size: image.Pt(shape[2], shape[1])}.Each(p, func(c, i int, value uint8) { set(c*shape[1]*shape[2]+i, value) })
	}
	return err
}
