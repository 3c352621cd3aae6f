// Package traindata opens the examples that the flags of ebb train describe, says how it read them, and
// saves in the trained model what ebb run needs to prepare its input in the same way.
package traindata

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/labels"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/feed"
)

// Flags say what to read and how.
type Flags struct {
	// Path has the examples. ValidationPath has those for validation, or else Split is the fraction to set aside, or 0.
	Path, ValidationPath string
	Split                float64
	// Pictures has the flags that ebb run has too. The command registers those.
	Pictures feed.PictureOptions

	options         data.Options
	scale           []string
	augmentation    data.Augmentation
	validationMasks string
	set             *pflag.FlagSet
}

// The flags that apply to only some kinds of data.
var (
	cellFlags    = []string{"separator", "header", "no-header", "no-quotes", "skip-lines", "features", "drop", "missing"}
	numberFlags  = []string{"decimal", "keep", "one-hot", "ordinal"}
	classFlags   = []string{"class-names", "ignore-label", "keep-label"}
	pictureFlags = []string{"resize", "crop", "mean", "std", "masks", "validation-masks"}
	changeFlags  = []string{"scale", "flip", "random-crop"}
)

// oneOf registers a flag whose value is one of some words.
func oneOf(flags *pflag.FlagSet, name, usage string, choices map[string]func()) {
	flags.Func(name, usage, func(word string) error {
		choose, known := choices[strings.ToLower(word)]
		if !known {
			return fmt.Errorf("it should be one of %q", slices.Sorted(maps.Keys(choices)))
		}
		choose()
		return nil
	})
}

// Register adds the flags to a command.
func (f *Flags) Register(flags *pflag.FlagSet) {
	f.set = flags
	o, a := &f.options, &f.augmentation
	flags.StringVar(&f.Path, "data", "", "the examples: a .npz, .csv, .tsv, .jsonl, .txt or IDX `FILE`, a folder of IDX files, or a folder with a subfolder of pictures for each class")
	flags.Float64Var(&f.Split, "validation-split", 0, "set a `FRACTION` of the examples aside for validation, such as 0.2")
	flags.StringVar(&f.ValidationPath, "validation-data", "", "validate on the examples at another `PATH`")

	flags.StringVar(&o.Label, "label", "", "the `NAME` of the labels' array or column, or several columns for several outputs (default: label, or in a table the text column or else the last one)")
	flags.Func("class-names", "the classes in the order of the model's outputs, as `NAMES` with commas between them or a file with one on each line", f.setClassNames)
	flags.StringArrayVar(&o.Classes.Ignore, "ignore-label", nil, "learn nothing from the rows, folders or pixels that have this `LABEL` (repeatable)")
	flags.StringArrayVar(&o.Classes.Keep, "keep-label", nil, "take a `LABEL` or category as it is written, although it looks like a missing value, a total or a misspelling (repeatable)")
	f.registerEncoding(flags)
	flags.StringSliceVar(&f.scale, "scale", nil, "give `COLUMNS`, or all, a mean of 0 and a deviation of 1 over the training examples; none drops a scaling that the model has saved")

	flags.StringVar(&o.Pictures.Masks, "masks", "", "a `FOLDER` with a mask for each picture, whose grey levels or palette indices are the pixels' classes")
	flags.StringVar(&f.validationMasks, "validation-masks", "", "the `FOLDER` of masks for --validation-data (default: that of --masks)")
	oneOf(flags, "flip", "mirror half of the training pictures, in a `DIRECTION`: horizontal, vertical or both", map[string]func(){
		"horizontal": func() { a.FlipX = true }, "vertical": func() { a.FlipY = true }, "both": func() { a.FlipX, a.FlipY = true, true },
	})
	flags.Lookup("flip").NoOptDefVal = "horizontal"
	flags.IntVar(&a.Padding, "random-crop", 0, "pad each training picture by `N` pixels, and crop it to its size at a random place")
	flags.BoolVar(&o.Version1, "old-reading", false, "read the data as the first release did, with none of the checks for what is ambiguous")
}

func (f *Flags) registerEncoding(flags *pflag.FlagSet) {
	t := &f.options.Table
	flags.StringSliceVar(&t.OneHot, "one-hot", nil, "encode these `COLUMNS` as a feature of 0 or 1 for each category")
	flags.StringSliceVar(&t.Ordinal, "ordinal", nil, "encode these `COLUMNS` as the category's number, in sorted order or as in size=S:M:L")
	oneOf(flags, "missing", "the `RULE` for a row that lacks a value: refuse, skip, or mean, which fills in a feature (default refuse)", map[string]func(){
		"refuse": func() {}, "skip": func() { t.SkipMissing = true }, "mean": func() { t.MissingAsNaN = true },
	})
	RegisterTable(flags, t)
}

// RegisterTable adds the flags that say how a table is written and which of its columns to use, for training and for running a model.
func RegisterTable(flags *pflag.FlagSet, t *data.TableOptions) {
	runes := func(to *rune, named map[string]rune) map[string]func() {
		choices := map[string]func(){}
		for name, r := range named {
			choices[name] = func() { *to = r }
			choices[string(r)] = choices[name]
		}
		return choices
	}
	flags.BoolVar(&t.Header, "header", false, "a table's first row has the columns' names")
	flags.BoolVar(&t.NoHeader, "no-header", false, "a table's first row is an example")
	flags.BoolVar(&t.NoQuotes, "no-quotes", false, "quotes in a table are ordinary characters")
	flags.Func("skip-lines", "leave out these `LINES` of a table, such as 1-3,14", func(text string) error { return skipLines(t, text) })
	flags.StringSliceVar(&t.Features, "features", nil, "the `COLUMNS` of a table to use, by name, number or range, such as age,3,5-9 (default: all but any label)")
	flags.StringSliceVar(&t.Drop, "drop", nil, "leave out these `COLUMNS` of a table")
	flags.StringSliceVar(&t.Keep, "keep", nil, "use these `COLUMNS` of a table although they look like row numbers")
	oneOf(flags, "separator", "the `MARK` between a table's cells: comma, semicolon, tab, bar or space (default: what the first rows show)",
		runes(&t.Separator, map[string]rune{"comma": ',', "semicolon": ';', "tab": '\t', "bar": '|', "space": ' '}))
	oneOf(flags, "decimal", "a table's decimal `MARK`, point or comma; the other then separates thousands", runes(&t.Decimal, map[string]rune{"point": '.', "comma": ','}))
}

func (f *Flags) setClassNames(text string) (err error) {
	names := strings.Split(text, ",")
	if _, statErr := os.Stat(text); statErr == nil || len(names) == 1 {
		if names, err = labels.Read(text); err != nil {
			return err
		}
	}
	for len(names) > 0 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	seen := map[string]bool{"": true}
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
		if seen[names[i]] {
			return fmt.Errorf("each class needs a name of its own, and class %d has %q", i, names[i])
		}
		seen[names[i]] = true
	}
	if len(names) == 0 {
		return errors.New("it names no class")
	}
	f.options.Classes.Names = names
	return nil
}

func skipLines(t *data.TableOptions, text string) error {
	var ranges [][2]int
	for word := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(word), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first < 1 || last < first {
			return errors.New("it should be line numbers from 1, such as 14 or 1-3,14")
		}
		ranges = append(ranges, [2]int{first, last})
	}
	earlier := t.SkipLine
	t.SkipLine = func(line int) bool {
		return earlier != nil && earlier(line) || slices.ContainsFunc(ranges, func(r [2]int) bool { return r[0] <= line && line <= r[1] })
	}
	return nil
}

// Validate reports mistakes on the command line.
func (f *Flags) Validate() error {
	switch {
	case f.Path == "":
		return errors.New("name the examples with --data")
	case f.set.Changed("validation-split") && !(f.Split >= 0 && f.Split < 1):
		return errors.New("--validation-split should be a fraction below 1, such as 0.2")
	case f.Split > 0 && f.ValidationPath != "":
		return errors.New("choose --validation-split or --validation-data, not both")
	case f.options.Table.Header && f.options.Table.NoHeader:
		return errors.New("choose --header or --no-header, not both")
	case f.augmentation.Padding < 0:
		return errors.New("--random-crop should be a number of pixels, such as 4")
	case f.validationMasks != "" && (f.ValidationPath == "" || f.options.Pictures.Masks == ""):
		return errors.New("--validation-masks goes with --masks and --validation-data")
	case f.options.Version1:
		return f.refuse("does not go with --old-reading", cellFlags, numberFlags, classFlags, pictureFlags)
	}
	return nil
}

// firstGiven returns the first of some flags that is on the command line, or "".
func (f *Flags) firstGiven(lists ...[]string) string {
	names := slices.Concat(lists...)
	if i := slices.IndexFunc(names, f.set.Changed); i >= 0 {
		return names[i]
	}
	return ""
}

// refuse fails if any of some flags is on the command line, so that none is ignored in silence.
func (f *Flags) refuse(reason string, lists ...[]string) error {
	if name := f.firstGiven(lists...); name != "" {
		return fmt.Errorf("--%s %s", name, reason)
	}
	return nil
}

// RefuseAllButPaths fails if a flag is given that says how to read the examples, for a task that reads them in its own way.
func (f *Flags) RefuseAllButPaths(reason string) error {
	return f.refuse(reason, []string{"label", "old-reading"}, cellFlags, numberFlags, classFlags, pictureFlags, changeFlags)
}
