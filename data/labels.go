package data

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A converted data set changes one column of another.
type converted struct {
	described
	from    Dataset
	column  int
	convert func(dst, src []byte) error
	raw     []byte
	columns [][]byte
}

// convertColumn returns a data set that is described by info, and in which a function converts one column of set.
func convertColumn(set Dataset, info Info, column int, convert func(dst, src []byte) error) Dataset {
	raw := set.Info().Columns[column].buffer()
	info.HeapBytes += int64(len(raw))
	return &converted{described: described{info}, from: set, column: column, convert: convert, raw: raw}
}

func (c *converted) Read(example int, columns [][]byte) error {
	c.columns = append(c.columns[:0], columns...)
	c.columns[c.column] = c.raw
	if err := c.from.Read(example, c.columns); err != nil {
		return err
	}
	return c.convert(columns[c.column], c.raw)
}

func (c *converted) Close() error { return c.from.Close() }

// buffer returns room for the column's part of one example.
func (c Column) buffer() []byte {
	return tensor.Aligned(tensor.Bytes(c.Type, tensor.Shape(c.Shape).Len()))
}

func (i Info) label() Column { return i.Columns[len(i.Columns)-1] }

func exampleNumber(example int) string { return fmt.Sprint("example ", example) }

// eachLabel calls use with the labels of each example, and adds them to the digest in info.
func eachLabel(ctx context.Context, info *Info, read func(example int, label []byte) error, use func(example int, label []byte) error) error {
	label := info.label().buffer()
	for example := range info.Examples {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := read(example, label); err != nil {
			return err
		}
		info.Source.digest(label)
		if err := use(example, label); err != nil {
			return err
		}
	}
	return nil
}

// withCheckedClasses reads all the Int64 labels of a data set to find its classes. It returns a data set whose labels are those.
func withCheckedClasses(ctx context.Context, set Dataset, o *Options, read func(int, []byte) error, where func(example int) string) (Dataset, error) {
	info, t := set.Info(), newTally(o)
	shape, ignored := info.label().Shape, new(labelCount)
	counts := map[int64]*labelCount{IgnoredLabel: ignored}
	for _, label := range o.Classes.Ignore {
		if value, err := strconv.ParseInt(canonical(label), 10, 64); err == nil {
			counts[value] = ignored
		}
	}
	// The words of a vocabulary are too many to name and count, so they are only checked.
	outputs := o.outputClasses(shape)
	uncounted := outputs > maxClasses/4 || outputs == 0 && !o.Classes.Any && len(shape) > 0 && o.Pictures.Masks == ""
	err := eachLabel(ctx, &info, read, func(example int, label []byte) error {
		for _, value := range tensor.As[int64](label) {
			if known := counts[value]; known != nil {
				known.count++
				continue
			}
			if value < 0 && len(shape) > 0 || uncounted && (value < 0 || outputs > 0 && value >= int64(outputs)) {
				return fmt.Errorf("%s: the label %d is no class of the model: to learn nothing from it, say --ignore-label %[2]d", where(example), value)
			} else if uncounted {
				continue
			}
			name := strconv.FormatInt(value, 10)
			if err := t.add(name, where(example)); err != nil {
				return err
			}
			counts[value] = t.labels[name]
		}
		return nil
	})
	if err == nil && !uncounted {
		err = checkPlaceholders(t, shape)
	}
	if err == nil && !uncounted {
		err = t.assign(&info, shape)
	}
	if err != nil {
		return nil, err
	}
	ignored.class = IgnoredLabel
	info.HeapBytes += nameBytes * int64(len(counts))
	if ignored.count > 0 {
		info.Source.note("%d labels are ignored", ignored.count)
	}
	return convertColumn(set, info, len(info.Columns)-1, func(dst, src []byte) error {
		for i, value := range tensor.As[int64](src) {
			if known := counts[value]; known != nil {
				value = int64(known.class)
			}
			tensor.As[int64](dst)[i] = value
		}
		return nil
	}), nil
}

// checkPlaceholders doubts the numbers that usually mark examples and pixels with no label, where they would become a class.
func checkPlaceholders(t *tally, shape []int) error {
	placeholder := "-1"
	if len(shape) > 0 {
		placeholder = "255"
	}
	found, others := t.labels[placeholder], len(t.labels)-1
	if found == nil || t.keeps(placeholder) || others < 2 && (len(shape) > 0 || t.labels["0"] == nil) || len(shape) > 0 && (others > 127 || !t.o.Classes.Any) {
		return nil
	}
	return fmt.Errorf("%s: the label %s seems to mean that there is none: say --ignore-label %[2]s, or make it a class with --keep-label %[2]s", found.where, placeholder)
}

// withCheckedChances checks that all the Float32 labels of a data set are probabilities.
func withCheckedChances(ctx context.Context, set Dataset, o *Options, read func(int, []byte) error) (Dataset, error) {
	info, t := set.Info(), newTally(o)
	shape := squeezed(info.label().Shape)
	classes := 1
	if len(shape) == 3 {
		classes = shape[0]
	} else if len(shape) > 0 {
		classes = shape[len(shape)-1]
	}
	if len(shape) == 1 || !o.Binary {
		info.Classes = numerals(0, classes-1)
		for _, names := range [][]string{o.Classes.Preferred, o.Classes.Names} {
			if len(names) == classes {
				info.Classes = names
			}
		}
		if o.Classes.Names != nil && len(o.Classes.Names) != classes {
			return nil, fmt.Errorf("there are %d class names, and the labels have %d classes", len(o.Classes.Names), classes)
		}
	}
	if len(shape) == 1 {
		info.Source.Counts = make([]int, classes)
	}
	markIgnored := func(dst, src []byte) error {
		copy(dst, src)
		for i, value := range tensor.As[float32](dst) {
			if o.Classes.Ignore != nil && t.ignores(strconv.FormatFloat(float64(value), 'f', -1, 32)) {
				tensor.As[float32](dst)[i] = IgnoredLabel
			}
		}
		return nil
	}
	err := eachLabel(ctx, &info, read, func(example int, label []byte) error {
		_ = markIgnored(label, label)
		if err := checkChances(tensor.As[float32](label), o, classes, info.Source.Counts); err != nil {
			return fmt.Errorf("example %d: %w", example, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return convertColumn(set, info, len(info.Columns)-1, markIgnored), nil
}

// checkChances checks one example's probabilities of some classes, and counts those over a half if counts is not nil.
// Unless they are for binary cross-entropy, they must add up to 1 for each pixel or token.
func checkChances[T float32 | float64](chances []T, o *Options, classes int, counts []int) error {
	sum := 0.0
	for i, chance := range chances {
		if valid := chance >= 0 && chance <= 1 || o.Binary && chance == IgnoredLabel; !valid {
			return fmt.Errorf("its label has %v, which is no probability from 0 to 1: for amounts use --loss mse, and to learn nothing from it use --ignore-label", chance)
		}
		if chance > 0.5 && counts != nil {
			counts[i]++
		}
		sum += float64(chance)
	}
	const tolerance = 0.02 // for probabilities that were rounded when they were saved
	if sum /= float64(len(chances) / classes); !o.Binary && math.Abs(sum-1) > tolerance {
		return fmt.Errorf("the probabilities of its classes add up to %.4g, not 1: if an example can have several classes or none, use --loss bce", sum)
	}
	return nil
}

// binaryLabel returns the column that labels of some shape become for binary cross-entropy. Two classes
// that exclude each other can share one score.
func (o *Options) binaryLabel(classes int, shape []int, overlapping bool) (Column, error) {
	scores := o.outputClasses(shape)
	if scores == 0 && (classes > 2 || overlapping) {
		scores = classes
	}
	label := Column{Name: o.Label, Type: ebb.Float32, Shape: shape}
	if scores > 1 {
		label.Shape = append([]int{scores}, shape...)
	}
	return label, checkExample(label.Shape)
}

// markClass sets the class at one of some positions, in scores that hold one value or a value for each class at each.
func markClass(scores []float32, position, positions, class int) {
	switch {
	case class == IgnoredLabel:
		for i := position; i < len(scores); i += positions {
			scores[i] = IgnoredLabel
		}
	case len(scores) == positions:
		scores[position] = float32(class)
	default:
		scores[class*positions+position] = 1
	}
}

// withBinaryLabels turns a data set's classes into the labels of binary cross-entropy.
func withBinaryLabels(set Dataset, o *Options) (Dataset, error) {
	info := set.Info()
	shape := squeezed(info.label().Shape)
	label, err := o.binaryLabel(len(info.Classes), shape, false)
	if err != nil {
		return nil, err
	}
	last, positions := len(info.Columns)-1, tensor.Shape(shape).Len()
	classes := max(tensor.Shape(label.Shape).Len()/positions, 2)
	info.Columns = append(slices.Clone(info.Columns[:last]), label)
	return convertColumn(set, info, last, func(dst, src []byte) error {
		clear(dst)
		for position, class := range tensor.As[int64](src) {
			if class != IgnoredLabel && (class < 0 || class >= int64(classes)) {
				return fmt.Errorf("the label %d is not one of %d classes", class, classes)
			}
			markClass(tensor.As[float32](dst), position, positions, int(class))
		}
		return nil
	}), nil
}
