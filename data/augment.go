package data

import (
	"errors"
	"fmt"
	"image"
	"math"
	"math/rand/v2"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Augmentation lists random changes to pictures.
type Augmentation struct {
	// FlipX mirrors half of the pictures from left to right, and FlipY half of them from top to bottom.
	FlipX, FlipY bool
	// Padding extends each picture by that many pixels on all sides, by repeating its edges, and
	// then crops it to its own size at a random place.
	Padding int
}

type augmented struct {
	Dataset
	Augmentation
	grids   map[int]grid // the columns that are changed
	scratch []byte
}

// A grid is the layout of a column that is a picture: planes of rows of pixels.
type grid struct {
	planes, pixelBytes int
	size               image.Point
}

// gridOf finds the rows and columns in a shape of two or three axes.
func gridOf(c Column, channelsLast bool) grid {
	switch shape := c.Shape; {
	case len(shape) == 2:
		return grid{1, c.Type.Size(), image.Pt(shape[1], shape[0])}
	case channelsLast:
		return grid{1, shape[2] * c.Type.Size(), image.Pt(shape[1], shape[0])}
	default:
		return grid{shape[0], c.Type.Size(), image.Pt(shape[2], shape[1])}
	}
}

// Augment returns a data set whose pictures a [Loader] changes at random. The pictures are the first column, with
// their channels first or last. A label with two or more axes has a value for each pixel, and is changed with them.
//
// The changes depend only on the loader's seed, the epoch and the example, so they are the same after a resume.
// Give the result straight to the loader: its Read method returns the pictures unchanged.
func Augment(set Dataset, a Augmentation) (Dataset, error) {
	columns := set.Info().Columns
	if len(columns) == 0 {
		return nil, errors.New("flips and crops need pictures, and the examples have no input")
	}
	if shape := columns[0].Shape; len(shape) != 2 && len(shape) != 3 {
		return nil, fmt.Errorf("flips and crops need pictures, and an example has the shape %v", shape)
	}
	const maxChannels = 4
	shape, last := columns[0].Shape, len(columns)-1
	channelsLast := shape[0] > maxChannels && shape[len(shape)-1] < shape[0] || shape[0] != 1 && shape[0] != 3 && shape[len(shape)-1] == 3
	grids := map[int]grid{0: gridOf(columns[0], channelsLast)}
	if rank := len(columns[last].Shape); rank == 2 || rank == 3 {
		grids[last] = gridOf(columns[last], channelsLast)
	}
	if size := grids[0].size; a.Padding < 0 || a.Padding >= max(size.X, size.Y) {
		return nil, fmt.Errorf("a padding of %d does not suit pictures of %dx%d", a.Padding, size.X, size.Y)
	}
	return &augmented{Dataset: set, Augmentation: a, grids: grids}, nil
}

func (a *augmented) Info() Info {
	info := a.Dataset.Info()
	for i := range a.grids { // for the scratch copy
		info.HeapBytes += int64(tensor.Bytes(info.Columns[i].Type, tensor.Shape(info.Columns[i].Shape).Len()))
	}
	return info
}

// change flips and crops one example in place.
func (a *augmented) change(columns [][]byte, epochKey, example uint64) {
	random := rand.NewPCG(epochKey, mix(example))
	draw := func(choices int) int { return int(random.Uint64() % uint64(choices)) }
	flipX, flipY := draw(2) == 1 && a.FlipX, draw(2) == 1 && a.FlipY
	shift := image.Pt(draw(2*a.Padding+1)-a.Padding, draw(2*a.Padding+1)-a.Padding)
	for i, g := range a.grids {
		a.scratch = append(a.scratch[:0], columns[i]...)
		sourceX := sourceIndex(g.size.X, a.grids[0].size.X, shift.X, flipX)
		sourceY := sourceIndex(g.size.Y, a.grids[0].size.Y, shift.Y, flipY)
		to, rowBytes := columns[i], g.size.X*g.pixelBytes
		for row := range g.planes * g.size.Y {
			y := row % g.size.Y
			from := a.scratch[(row-y+sourceY(y))*rowBytes:]
			for x := range g.size.X {
				to = to[copy(to[:g.pixelBytes], from[sourceX(x)*g.pixelBytes:]):]
			}
		}
	}
}

// sourceIndex returns a function that says where each pixel along an axis comes from. The shift is in
// pixels of the picture, whose labels may have a lower resolution.
func sourceIndex(length, pictureLength, shift int, flip bool) func(int) int {
	shift = int(math.Round(float64(shift) * float64(length) / float64(pictureLength)))
	return func(i int) int {
		if flip {
			i = length - 1 - i
		}
		return min(max(i+shift, 0), length-1)
	}
}
