package feed

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"os"
	"runtime/debug"
	"slices"

	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// This much of the memory for decoding a picture comes out of the process's fixed overhead, and is not charged.
const overheadBytes = 4 << 20

// PictureOptions says how pictures become inputs.
type PictureOptions struct {
	// Size sets the width and height where the model leaves them open. Zero keeps the picture's size.
	Size image.Point
	Crop bool
	// Mean and Deviation each hold no value, one value, or one per channel. They apply to values from 0 to 1.
	Mean, Deviation []float32
	// Optional allows the options to be set when no input is a picture.
	Optional bool
}

// A pictureInput is an open picture, with the shape and scaling of the input that it feeds.
type pictureInput struct {
	*picture.Header
	picture.Fit
	mean, deviation []float32
	file            string
	shape           []int
	channelsLast    bool
}

func (o PictureOptions) newInput(file string, h *picture.Header, p Port) (*pictureInput, error) {
	s := &pictureInput{Header: h, mean: o.Mean, deviation: o.Deviation, file: file, shape: slices.Clone(p.Shape)}
	if s.shape == nil {
		s.shape = []int{1, 3, -1, -1}
	}
	axes := s.shape[max(len(s.shape)-3, 0):]
	if len(s.shape) == 4 && s.shape[0] < 0 {
		s.shape[0] = 1
	}
	channels, _, channelsLast, isPicture := picture.Axes(axes)
	if !isPicture || tensor.Shape(s.shape[:len(s.shape)-3]).Len() != 1 || !tensor.IsFloat(p.Type) && p.Type != tensor.Uint8 {
		return nil, fmt.Errorf("input %q is %v%v, and not one picture of floats or bytes with 1 or 3 channels", p.Name, p.Type, tensor.Shape(p.Shape))
	}
	sides := axes[1:]
	s.Channels, s.channelsLast = channels, channelsLast
	if s.channelsLast {
		sides = axes[:2]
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
		if len(list) > 0 && p.Type == tensor.Uint8 || len(list) > 1 && len(list) != s.Channels {
			return nil, fmt.Errorf("input %q has %d channels of %v, which %d means or deviations do not suit", p.Name, s.Channels, p.Type, len(list))
		}
	}
	return s, nil
}

// readPicture decodes a picture into a tensor. The decoder allocates on the Go heap, so a tensor that is
// never touched charges the budget for it meanwhile. The picture is refused if that does not fit.
func readPicture[T Tensor](s *pictureInput, alloc Allocator[T], t tensor.DType, available int64) (none T, _ error) {
	size, area := t.Size(), s.Fit.Size.X*s.Fit.Size.Y
	decoding := s.Header.Bytes + s.Fit.Bytes(s.Header)
	if charged := pages.Round(decoding - overheadBytes); charged > 0 {
		if need := charged + s.tensorBytes(t); need > available {
			return none, fmt.Errorf("%s: %w to decode its %dx%d pixels, which takes %s", s.file, mem.ErrTooLarge, s.Header.Size.X, s.Header.Size.Y, report.Size(need))
		}
		charge, err := alloc.Make(tensor.Uint8, []int{int(charged)}, func([]byte) error { return nil })
		if err != nil {
			return none, fmt.Errorf("%s: %w", s.file, err)
		}
		defer charge.Release()
	}
	defer debug.FreeOSMemory()
	shift := 8
	if s.Deep && t != tensor.Uint8 {
		shift = 0
	}
	levels := make([][]byte, s.Channels)
	for c := range levels {
		levels[c] = s.levels(c, t, picture.White>>shift)
	}
	return alloc.Make(t, s.shape, func(data []byte) error {
		decoded, err := s.Decode()
		if err != nil {
			return fmt.Errorf("%s: %w", s.file, err)
		}
		s.Each(decoded, func(c, pixel int, value uint16) {
			at := c*area + pixel
			if s.channelsLast {
				at = pixel*s.Channels + c
			}
			copy(data[at*size:][:size], levels[c][int(value>>shift)*size:])
		})
		return nil
	})
}

func (s *pictureInput) tensorBytes(t tensor.DType) int64 {
	return pages.Round(int64(t.Size()) * int64(tensor.Shape(s.shape).Len()))
}

// levels returns the element of type t that each of a channel's values from 0 to white becomes.
func (s *pictureInput) levels(channel int, t tensor.DType, white int) []byte {
	forChannel := func(list []float32, fallback float32) float32 {
		if len(list) == 0 {
			return fallback
		}
		return list[channel%len(list)]
	}
	values := make([]float32, white+1)
	for i := range values {
		values[i] = float32(i)
		if t != tensor.Uint8 {
			values[i] = (values[i]/float32(white) - forChannel(s.mean, 0)) / forChannel(s.deviation, 1)
		}
	}
	return tensor.Vector(values...).To(t).Data
}

// openPicture opens a file if its contents or its extension say that it is a picture, and reports whether they do.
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
		// If the name is that of a picture, the error is the picture decoder's and not NumPy's.
		return picture.HasSuffix(file) || !errors.Is(err, picture.ErrFormat), fmt.Errorf("%s: %w", file, err)
	}
	p, known := in.port(name)
	if name == "" && in.declared == 1 {
		p = in.ports[0]
	} else if !known {
		return true, in.errUnnamed(file)
	}
	in.pictures[p.Name], err = in.options.newInput(file, h, p)
	if err != nil {
		return true, err
	}
	return true, in.describe(p.Name, Spec{Shape: in.pictures[p.Name].shape})
}

// Hint adds advice about --resize to a planning error, if some picture was used at its original size.
func (in *Inputs) Hint(err error) error {
	for _, s := range in.pictures {
		if err != nil && s.Fit.Size == s.Header.Size && in.options.Size == (image.Point{}) {
			return fmt.Errorf("%w\n%s was used at its original size of %dx%d: --resize chooses another", err, s.file, s.Fit.Size.X, s.Fit.Size.Y)
		}
	}
	return err
}
