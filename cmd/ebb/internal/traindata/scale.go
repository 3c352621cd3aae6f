package traindata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Scaling standardizes features. Each list is nil, or has a value for each feature along the input's last axis.
type Scaling struct {
	// Fill replaces a missing feature, which is NaN. Then Mean is subtracted, and the rest is divided by Deviation.
	Fill      []float32 `json:"fill,omitempty"`
	Mean      []float32 `json:"mean,omitempty"`
	Deviation []float32 `json:"deviation,omitempty"`
}

// Features returns how many features the scaling is for.
func (s *Scaling) Features() int { return max(len(s.Fill), len(s.Mean)) }

// Apply scales rows of features in place.
func (s *Scaling) Apply(values []float32) {
	for row := range slices.Chunk(values, s.Features()) {
		for i, x := range row {
			if s.Fill != nil && math.IsNaN(float64(x)) {
				x = s.Fill[i]
			}
			if s.Mean != nil {
				x = (x - s.Mean[i]) / s.Deviation[i]
			}
			row[i] = x
		}
	}
}

type scaled struct {
	data.Dataset
	scaling *Scaling
}

func (s scaled) Read(example int, columns [][]byte) error {
	err := s.Dataset.Read(example, columns)
	if err == nil {
		s.scaling.Apply(tensor.As[float32](columns[0]))
	}
	return err
}

// scaleFeatures fits the scaling to the training examples alone, or else keeps the one that the model was trained with.
func (o *opening) scaleFeatures(ctx context.Context) error {
	fills, none := o.options.Table.MissingAsNaN && !o.options.Version1, slices.Equal(o.scale, []string{"none"})
	fits, keeps := o.scale != nil && !none, o.scale == nil && o.saved.Scaling != nil && o.saved.Scaling.Mean != nil
	if !fills && !fits && !keeps {
		return nil
	}
	input := o.info.Columns[0]
	if len(o.info.Columns) != 2 || input.Type != ebb.Float32 || len(input.Shape) == 0 || o.info.Source.Picture != (image.Point{}) || o.need.Inputs[0].Type != ebb.Float32 {
		return errors.New("scaling applies to a table or an array for a model with one float32 input: for pictures use --mean and --std")
	}
	mean, deviation, err := measure(ctx, o.train)
	if err != nil {
		return fmt.Errorf("%s: %w", o.Path, err)
	}
	o.scaling = new(Scaling)
	if fills {
		o.scaling.Fill = slices.Clone(mean)
	}
	switch {
	case keeps && o.saved.Scaling.Features() != len(mean):
		return fmt.Errorf("the model was trained on %d scaled features, and %s has %d: say --scale all or --scale none", o.saved.Scaling.Features(), o.Path, len(mean))
	case keeps:
		o.scaling.Mean, o.scaling.Deviation, o.scaledNames = o.saved.Scaling.Mean, o.saved.Scaling.Deviation, "as the model has saved it"
	case fits:
		chosen, err := o.chooseScaled(len(mean))
		if err != nil {
			return err
		}
		for i := range mean {
			if !chosen[i] {
				mean[i], deviation[i] = 0, 1
			}
		}
		o.scaling.Mean, o.scaling.Deviation = mean, deviation
		o.scaledNames = listSome(o.scale) + ", by the mean and deviation of the training examples, which the model saves for ebb run"
	}
	o.train = scaled{o.train, o.scaling}
	if o.validation != nil {
		o.validation = scaled{o.validation, o.scaling}
	}
	return nil
}

// chooseScaled says which features --scale names. "all" leaves out those that are one-hot.
func (o *opening) chooseScaled(width int) (chosen []bool, err error) {
	features := o.info.Source.Features
	for i := 0; o.info.Source.Features == nil && i < width; i++ {
		features = append(features, data.Feature{Number: i + 1})
	}
	chosen = make([]bool, width)
	for _, word := range o.scale {
		word = strings.TrimSpace(word)
		matches := func(f data.Feature) bool { return strings.EqualFold(f.Name, word) }
		from, to, _ := strings.Cut(word, "-")
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(cmp.Or(to, from))
		switch {
		case slices.ContainsFunc(features, matches):
		case word == "all":
			matches = func(f data.Feature) bool { return !f.OneHot }
		case firstErr == nil && lastErr == nil:
			matches = func(f data.Feature) bool { return first <= f.Number && f.Number <= last }
		}
		if !slices.ContainsFunc(features, matches) {
			return nil, fmt.Errorf("--scale %s names none of the features, which are %s", word, describeFeatures(features))
		}
		at := 0
		for _, f := range features {
			for range f.Width() {
				chosen[at] = chosen[at] || matches(f)
				at++
			}
		}
	}
	return chosen, nil
}

// measure returns the mean and standard deviation of each feature, leaving out NaN. A constant feature gets a deviation of 1.
func measure(ctx context.Context, set data.Dataset) (mean, deviation []float32, err error) {
	info := set.Info()
	var columns [][]byte
	for _, c := range info.Columns {
		columns = append(columns, tensor.Aligned(tensor.Bytes(c.Type, tensor.Shape(c.Shape).Len())))
	}
	shape := info.Columns[0].Shape
	moments := make([]struct{ count, mean, squares float64 }, shape[len(shape)-1])
	for example := range info.Examples {
		if err := cmp.Or(ctx.Err(), set.Read(example, columns)); err != nil {
			return nil, nil, err
		}
		for i, value := range tensor.As[float32](columns[0]) {
			x, m := float64(value), &moments[i%len(moments)]
			if math.IsInf(x, 0) {
				return nil, nil, fmt.Errorf("feature %d has an infinite value, so it cannot be scaled", i%len(moments)+1)
			} else if !math.IsNaN(x) { // Welford's online algorithm
				change := x - m.mean
				m.count++
				m.mean += change / m.count
				m.squares += change * (x - m.mean)
			}
		}
	}
	for i, m := range moments {
		if m.count == 0 {
			return nil, nil, fmt.Errorf("feature %d has no value in the training examples: leave it out with --drop", i+1)
		}
		mean, deviation = append(mean, float32(m.mean)), append(deviation, cmp.Or(float32(math.Sqrt(m.squares/m.count)), 1))
	}
	return mean, deviation, nil
}
