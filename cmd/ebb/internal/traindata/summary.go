package traindata

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"image"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const maxListed = 20

// listSome joins the first of some items.
func listSome(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

func checksum(values ...any) string {
	text, _ := json.Marshal(values) // they are strings and finite numbers
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(text))
}

func featureName(f data.Feature) string { return cmp.Or(f.Name, fmt.Sprint("column ", f.Number)) }

func describeFeatures(features []data.Feature) string {
	names := make([]string, len(features))
	for i, f := range features[:min(len(features), maxListed)] {
		names[i] = featureName(f)
		if f.OneHot {
			names[i] += fmt.Sprintf(" (one-hot: %s)", listSome(f.Categories))
		} else if f.Categories != nil {
			names[i] += fmt.Sprintf(" (numbered from 0: %s)", listSome(f.Categories))
		}
	}
	return listSome(names)
}

func countFeatures(info data.Info) (count int) {
	for _, c := range info.Columns[:max(len(info.Columns)-1, 0)] {
		count += tensor.Shape(c.Shape).Len()
	}
	return count
}

// outline describes a data set in a few words.
func outline(info data.Info) string {
	text := english.Plural(info.Examples, "example", "")
	if features := countFeatures(info); features > 0 {
		text += " of " + english.Plural(features, "feature", "")
	}
	if info.Classes != nil {
		text += " in the classes " + listSome(info.Classes)
	}
	return text
}

// A summary is a [training.Summary] that is being written.
type summary struct{ training.Summary }

func (s *summary) add(heading, format string, args ...any) {
	s.Lines = append(s.Lines, training.Line{Heading: heading, Text: fmt.Sprintf(format, args...)})
}

// newSummary starts a summary with the counts of examples. Info describes all that is at --data.
func (f *Flags) newSummary(info data.Info, train, validation int, validationSource data.Source) *summary {
	s := &summary{training.Summary{
		Examples: train, ValidationExamples: validation, Skipped: info.Source.Skipped, Features: countFeatures(info),
		Classes: append([]string{}, info.Classes...), ClassCounts: info.Source.Counts,
	}}
	switch {
	case f.ValidationPath != "":
		s.add("Examples", "%d, and %d for validation from %s", train, validation, f.ValidationPath)
	case validation > 0:
		s.add("Examples", "%d, and %d more set aside for validation", train, validation)
	default:
		s.add("Examples", "%d", train)
	}
	for i, source := range []data.Source{info.Source, validationSource} {
		if source.Skipped == 0 {
			continue
		}
		reasons := slices.Clone(source.Reasons)
		if source.Skipped > len(reasons) {
			reasons = append(reasons, "…")
		}
		s.add("Skipped", "%d%s: %s", source.Skipped, []string{"", " for validation"}[i], strings.Join(reasons, "; "))
	}
	for _, feature := range info.Source.Features {
		s.FeatureColumns = append(s.FeatureColumns, featureName(feature))
	}
	return s
}

// addClasses ends a summary with the classes and the notes.
func (s *summary) addClasses(info data.Info) {
	var listed []string
	for class, name := range info.Classes {
		switch counts := info.Source.Counts; {
		case counts == nil:
			listed = append(listed, name)
		case counts[class] > 0 || len(counts) <= maxListed:
			listed = append(listed, fmt.Sprintf("%s (%d)", name, counts[class]))
		}
	}
	if empty := len(info.Classes) - len(listed); empty > 0 {
		s.add("Classes", "%d, of which %d have no example: %s", len(info.Classes), empty, listSome(listed))
	} else if listed != nil {
		s.add("Classes", "%d: %s", len(info.Classes), listSome(listed))
	}
	for _, note := range info.Source.Notes {
		s.add("Note", "%s", note)
	}
}

func (o *opening) summary() training.Summary {
	validation := 0
	if o.validation != nil {
		validation = o.validation.Info().Examples
	}
	s, source := o.newSummary(o.info, o.train.Info().Examples, validation, o.validationSource), o.info.Source
	switch {
	case source.Features != nil:
		s.add("Features", "%d: %s", s.Features, describeFeatures(source.Features))
	case source.Picture != image.Point{}:
		s.add("Features", "%s", o.describePictures())
	default:
		var arrays []string
		for _, c := range o.info.Columns[:len(o.info.Columns)-1] {
			arrays = append(arrays, fmt.Sprintf("%s of shape %v", c.Name, tensor.Shape(c.Shape)))
		}
		s.add("Features", "%d: %s", s.Features, listSome(arrays))
	}
	if o.scaledNames != "" {
		s.add("Scaled", "%s", o.scaledNames)
	}
	if o.scaling != nil && o.scaling.Fill != nil {
		s.add("Missing", "a missing feature gets its mean over the training examples")
	}
	if o.augmentation != (data.Augmentation{}) {
		s.add("Augmented", "%s", o.describeAugmentation())
	}
	s.add("Label", "%s", o.describeLabel())
	s.addClasses(o.info)
	return s.Summary
}

func (o *opening) describeLabel() string {
	source, label := o.info.Source, o.info.Columns[len(o.info.Columns)-1]
	text := "the class of each picture"
	switch {
	case source.Features != nil:
		text = english.PluralWord(len(source.Labels), "column", "") + " " + listSome(source.Labels)
	case source.Labels != nil:
		text = "array " + source.Labels[0]
	case o.options.Pictures.Masks != "":
		text = "a class for each pixel, from " + o.options.Pictures.Masks
	case len(o.info.Columns[0].Shape) == 1:
		text = "the next byte"
	}
	switch {
	case o.options.Regression:
		return text + ", as amounts"
	case o.options.Binary:
		return fmt.Sprintf("%s, as %s from 0 to 1", text, english.Plural(tensor.Shape(label.Shape).Len(), "value", ""))
	case tensor.IsFloat(label.Type):
		return text + ", as the probability of each class"
	}
	return text
}

func (o *opening) describePictures() string {
	p, input := o.Pictures, o.info.Columns[0]
	text := fmt.Sprintf("pictures as %v, stretched", tensor.Shape(input.Shape))
	if p.Crop {
		text = fmt.Sprintf("pictures as %v, cropped", tensor.Shape(input.Shape))
	}
	if tensor.IsFloat(input.Type) || input.Pixels {
		text += " to fit, from 0 to 1"
	} else {
		text += " to fit, from 0 to 255"
	}
	if p.Mean != nil {
		text += fmt.Sprintf(", less %v", p.Mean)
	}
	if p.Deviation != nil {
		text += fmt.Sprintf(", divided by %v", p.Deviation)
	}
	return text
}

func (o *opening) describeAugmentation() string {
	var changes []string
	if o.augmentation.FlipX {
		changes = append(changes, "horizontal flips")
	}
	if o.augmentation.FlipY {
		changes = append(changes, "vertical flips")
	}
	if o.augmentation.Padding > 0 {
		changes = append(changes, "random crops with a padding of "+english.Plural(o.augmentation.Padding, "pixel", ""))
	}
	return english.WordSeries(changes, "and")
}
