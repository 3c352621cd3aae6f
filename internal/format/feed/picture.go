package feed

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Decoding a picture may take this much of the process's overhead, besides the budget.
const spareBytes = 4 << 20

// A file with one of these is refused as a picture, and not as an array, if it cannot be read.
var pictureSuffixes = []string{".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}

// Pictures says how pictures become inputs.
type Pictures struct {
	// Size is for the axes that the model leaves open. Those that it leaves at 0 are the picture's own.
	Size image.Point
	Crop bool
	// Mean and Deviation are none, one, or one for each channel. They apply to values from 0 to 1.
	Mean, Deviation []float32
}

// A shot is a picture for an input.
type shot struct {
	*picture.Header
	picture.Fit
	mean, deviation []float32
	file            string
	shape           []int
	channelsLast    bool
}

func (o Pictures) shot(file string, h *picture.Header, p ebb.Port) (*shot, error) {
	s := &shot{Header: h, mean: o.Mean, deviation: o.Deviation, file: file, shape: slices.Clone(p.Shape)}
	if s.shape == nil {
		s.shape = []int{1, 3, -1, -1}
	}
	isColours := func(size int) bool { return size == 1 || size == 3 }
	axes := s.shape[max(len(s.shape)-3, 0):]
	if len(s.shape) == 4 && s.shape[0] < 0 {
		s.shape[0] = 1
	}
	if len(axes) < 3 || tensor.Shape(s.shape[:len(s.shape)-3]).Len() != 1 || !isColours(axes[0]) && !isColours(axes[2]) || !tensor.IsFloat(p.Type) && p.Type != ebb.Uint8 {
		return nil, fmt.Errorf("input %q is %v%v, and not one picture of floats or bytes with 1 or 3 channels", p.Name, p.Type, tensor.Shape(p.Shape))
	}
	sides := axes[1:]
	if s.Channels, s.channelsLast = axes[0], !isColours(axes[0]); s.channelsLast {
		s.Channels, sides = axes[2], axes[:2]
	}
	for i, side := range [][2]int{{o.Size.Y, h.Size.Y}, {o.Size.X, h.Size.X}} {
		if sides[i] < 0 {
			sides[i] = cmp.Or(side[0], side[1])
		} else if side[0] != 0 && side[0] != sides[i] || sides[i] == 0 {
			return nil, fmt.Errorf("input %q has shape %v, which is not %d wide and %d high", p.Name, tensor.Shape(p.Shape), o.Size.X, o.Size.Y)
		}
	}
	s.Fit.Size, s.Crop = image.Pt(sides[1], sides[0]), o.Crop
	for _, list := range [][]float32{o.Mean, o.Deviation} {
		if len(list) > 0 && p.Type == ebb.Uint8 || len(list) > 1 && len(list) != s.Channels {
			return nil, fmt.Errorf("input %q has %d channels of %v, which %d means or deviations do not suit", p.Name, s.Channels, p.Type, len(list))
		}
	}
	return s, nil
}

// read decodes the picture on the Go heap, which the budget must have room for.
func (s *shot) read(scope *ebb.Scope, t ebb.DType, budget int64) (*ebb.Tensor, error) {
	size, area := t.Size(), s.Fit.Size.X*s.Fit.Size.Y
	if need := s.Header.Bytes + s.Fit.Bytes(s.Header) + int64(size*area*s.Channels); need > budget+spareBytes {
		return nil, fmt.Errorf("%s: %w to decode its %dx%d pixels, which takes %s", s.file, ebb.ErrTooLarge, s.Header.Size.X, s.Header.Size.Y, report.Size(need))
	}
	levels := make([][]byte, s.Channels) // what each byte of each channel becomes
	for c := range levels {
		of := func(list []float32, fallback float32) float32 {
			if len(list) == 0 {
				return fallback
			}
			return list[c%len(list)]
		}
		values := make([]float32, 256)
		for i := range values {
			if values[i] = float32(i); t != ebb.Uint8 {
				values[i] = (values[i]/255 - of(s.mean, 0)) / of(s.deviation, 1)
			}
		}
		levels[c] = tensor.Vector(values...).To(t).Data
	}
	defer debug.FreeOSMemory()
	made := scope.Make(t, s.shape, func(data []byte) error {
		decoded, err := s.Decode()
		if err != nil {
			return fmt.Errorf("%s: %w", s.file, err)
		}
		s.Each(decoded, func(c, pixel int, value uint8) {
			at := c*area + pixel
			if s.channelsLast {
				at = pixel*s.Channels + c
			}
			copy(data[at*size:][:size], levels[c][int(value)*size:])
		})
		return nil
	})
	return made, Cause(made)
}

// openPicture reports whether a file is a picture, by its contents or else its name.
func (in *Inputs) openPicture(name, file string) (bool, error) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return false, nil
	}
	f, err := os.Open(file)
	if err != nil {
		return false, nil
	}
	in.files = append(in.files, f)
	h, err := picture.Open(f)
	if err != nil {
		called := slices.Contains(pictureSuffixes, strings.ToLower(filepath.Ext(file)))
		return called || !errors.Is(err, picture.ErrFormat), fmt.Errorf("%s: %w", file, err)
	}
	p, known := in.port(name)
	if name == "" && len(in.ports) == 1 {
		p = in.ports[0]
	} else if !known {
		return true, in.unnamed(file)
	}
	if in.shots[p.Name], err = in.pictures.shot(file, h, p); err != nil {
		return true, err
	}
	return true, in.describe(p.Name, ebb.Spec{Shape: in.shots[p.Name].shape})
}

// Hint adds to the error of a plan what to do about it, if a picture went in at its own size.
func (in *Inputs) Hint(err error) error {
	for _, s := range in.shots {
		if err != nil && s.Fit.Size == s.Header.Size && in.pictures.Size == (image.Point{}) {
			return fmt.Errorf("%w\n%s went in at its own size of %dx%d: --resize chooses another", err, s.file, s.Fit.Size.X, s.Fit.Size.Y)
		}
	}
	return err
}
