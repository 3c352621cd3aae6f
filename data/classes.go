package data

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const maxClasses = 1 << 16

// These estimate what a class or a category, and a table's column, take on the Go heap, with the garbage that they allow.
const nameBytes, columnBytes = 256, 768

// A tally counts the labels of a data set, and then gives each its class.
type tally struct {
	o        *Options
	labels   map[string]*labelCount
	variants nameVariants
	kept     map[string]bool
	// namesOnly is set if labels that are numbers are still names, unless a list of classes makes them indices.
	namesOnly bool
}

type labelCount struct {
	count, class int
	where        string // it first occurs, such as "line 3"
}

func newTally(o *Options) *tally {
	t := &tally{o: o, labels: map[string]*labelCount{}, variants: nameVariants{}, kept: map[string]bool{}}
	for _, name := range slices.Concat(o.Classes.Keep, o.Classes.Names, o.Classes.Preferred) {
		t.kept[norm.NFC.String(name)] = true
	}
	return t
}

// canonical returns the same text for all the ways to write a number, and any other label as it is.
func canonical(label string) string {
	if x, ok := parseNumber(label); ok && len(label) < 16 { // longer ones may differ beyond the precision of a float64
		return strconv.FormatFloat(x+0, 'f', -1, 64)
	}
	return norm.NFC.String(label)
}

func (t *tally) ignores(label string) bool {
	return slices.ContainsFunc(t.o.Classes.Ignore, func(ignored string) bool { return canonical(ignored) == canonical(label) })
}

// keeps reports whether the options say to take a label as it is written.
func (t *tally) keeps(label string) bool { return t.kept[label] }

// count adds to the count of a label, and reports whether that has been added.
func (t *tally) count(label string, n int) bool {
	known := t.labels[label]
	if known != nil {
		known.count += n
	}
	return known != nil
}

// add records the first occurrence of a label.
func (t *tally) add(label, where string) error {
	if len(t.labels) == maxClasses {
		return fmt.Errorf("there are more classes than the limit of %d", maxClasses)
	}
	t.labels[strings.Clone(label)] = &labelCount{count: 1, where: where} // a copy, so that the map does not keep a whole row alive
	return nil
}

// addWritten is like add for a label that a person may have typed. The remedy says how to leave it out.
func (t *tally) addWritten(label, where, remedy string) error {
	suspicion := ""
	switch {
	case t.keeps(label):
	case isMissing(label) || label == strconv.Itoa(IgnoredLabel):
		suspicion = "seems to mean that the label is missing"
	case isTotal(label) && strings.Contains(strings.ToLower(label), "total"):
		suspicion = "seems to mark a row of totals"
	}
	if suspicion != "" {
		if err := t.o.doubt(fmt.Errorf("the label %q %s: %s, or make it a class with --keep-label %[1]q", label, suspicion, remedy)); err != nil {
			return err
		}
	}
	return cmp.Or(t.variants.add(strings.Clone(label), t), t.add(label, where))
}

// nameVariants catches labels such as "Oak" and "oak.", so that a typing mistake does not become
// a class of its own. It maps the normalized form of each label to the label as it was written.
type nameVariants map[string]string

// add records a new label, and fails if it is a variant of an earlier one. Single letters may
// differ only by case, as they do in a data set of handwritten characters.
func (v nameVariants) add(label string, t *tally) error {
	if !utf8.ValidString(label) {
		return t.o.doubt(fmt.Errorf("%q is not UTF-8 text: save the file as UTF-8, or take its bytes as they are with --old-reading", label))
	}
	normalized := strings.TrimRight(strings.ToLower(norm.NFKC.String(label)), ".")
	if t.o.Strict {
		normalized = strings.Map(func(r rune) rune {
			if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) { // Cf has the invisible characters
				return -1
			}
			return r
		}, normalized)
	}
	other, seen := v[normalized]
	v[normalized] = label
	if seen && !isNumber(label) && utf8.RuneCountInString(normalized) > 1 && !t.keeps(label) && !t.keeps(other) {
		return fmt.Errorf("the labels %q and %q look like one class: spell them the same, or keep them apart with --keep-label %[1]q", label, other)
	}
	return nil
}

// sortNames sorts names in place: by value if all are numbers, and otherwise as text.
func sortNames(names []string) []string {
	slices.Sort(names)
	if count(names, isNumber) == len(names) {
		slices.SortStableFunc(names, func(a, b string) int {
			x, _ := anyNumber(a)
			y, _ := anyNumber(b)
			return cmp.Compare(x, y)
		})
	}
	return names
}

// indexOf returns the class index that a label stands for, or -1.
func indexOf(label string) int {
	if x, ok := parseNumber(label); ok && isWhole(x) && x >= 0 && x < maxClasses {
		return int(x)
	}
	return -1
}

func numerals(first, last int) (names []string) {
	for i := first; i <= last; i++ {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

// assign gives each label its class, and puts the classes and their counts in info. Shape is that of one example's labels.
func (t *tally) assign(info *Info, shape []int) error {
	labels := slices.Sorted(maps.Keys(t.labels))
	outputs := t.o.outputClasses(shape)
	if t.o.Binary && outputs == 1 { // one score tells two classes apart
		outputs = 2
	}
	classes := t.o.Classes.Names
	switch {
	case len(labels) == 0:
		return errNoLabels
	case classes != nil:
		if stray := t.match(labels, classes); stray != nil {
			return fmt.Errorf("%s: the label %q is not one of the classes %s: leave it out with --ignore-label %[2]q, or list the classes with --class-names",
				t.labels[*stray].where, *stray, quoteSome(classes))
		}
	case t.o.Classes.Preferred != nil && t.match(labels, t.o.Classes.Preferred) == nil:
		classes = t.o.Classes.Preferred
	default:
		var err error
		classes, err = t.derive(labels, outputs, &info.Source)
		if err != nil {
			return err
		}
	}
	if outputs > 0 && len(classes) > outputs {
		return t.errTooMany(labels, classes, outputs)
	}
	info.Classes, info.Source.Counts = classes, make([]int, len(classes))
	for _, label := range t.labels {
		info.Source.Counts[label.class] += label.count
	}
	return nil
}

var errNoLabels = errors.New("it has no labels to learn from")

// match gives each label its class in a list, by name or else by index. It returns a label that has none, or nil.
func (t *tally) match(labels, classes []string) (stray *string) {
	exact, alike := map[string]int{}, map[string]int{}
	for class, name := range classes {
		exact[name], alike[canonical(name)] = class, class
	}
	for i, label := range labels {
		class, found := exact[label]
		if !found {
			class, found = alike[canonical(label)]
		}
		t.labels[label].class = class
		if !found && stray == nil {
			stray = &labels[i]
		}
	}
	if stray == nil || count(classes, isNumber) == len(classes) || slices.ContainsFunc(labels, func(label string) bool { return indexOf(label) < 0 }) {
		return stray
	}
	for i, label := range labels {
		t.labels[label].class = indexOf(label)
		if indexOf(label) >= len(classes) {
			return &labels[i]
		}
	}
	return nil
}

// derive finds the classes from the labels alone.
func (t *tally) derive(labels []string, outputs int, source *Source) (classes []string, err error) {
	if t.namesOnly {
		t.match(labels, labels)
		return labels, nil
	}
	least, most := maxClasses, 0
	for _, label := range labels {
		if x, ok := parseNumber(label); ok && !isWhole(x) {
			return nil, fmt.Errorf("%s: the label %q is no class: for labels that are amounts, use a regression (--loss mse), or name another column with --label", t.labels[label].where, label)
		}
		least, most = min(least, indexOf(label)), max(most, indexOf(label))
	}
	switch {
	case least < 0 && t.o.Version1:
		classes = labels
	case least < 0:
		seen := map[string]bool{}
		for _, label := range labels { // -1 and -1.0 are one class, but 01 and 1 may be two codes
			name := label
			if strings.ContainsAny(label, ".,−") {
				name = canonical(label)
			}
			if !seen[name] {
				classes = append(classes, name)
			}
			seen[name] = true
		}
	case t.o.Classes.Any && (least > 0 || most >= 2*len(labels)), t.o.Binary && outputs == 2 && most > 1 && len(labels) == 2:
		for _, label := range labels {
			classes = append(classes, canonical(label))
		}
		classes = slices.Compact(sortNames(classes))
	case least == 1 && most == outputs:
		classes = numerals(1, most)
		source.note("the labels count from 1, so label 1 is the model's output 0")
	default:
		classes = numerals(0, most)
	}
	t.match(labels, classes)
	return classes, nil
}

// errTooMany names the label that is most likely to be why the model has too few outputs.
func (t *tally) errTooMany(labels, classes []string, outputs int) error {
	has := fmt.Sprint(outputs, " outputs")
	if outputs == 1 {
		has = "1 output, which suits --loss bce"
	} else if t.o.Binary && knownLen(t.o.Output) == 1 {
		has = "1 output, for two classes"
	}
	if t.o.Classes.Names != nil {
		return fmt.Errorf("there are %d class names, and the model has %s: give it as many with --new-head", len(classes), has)
	}
	if !t.namesOnly && classes[0] == "0" && indexOf(classes[len(classes)-1]) == len(classes)-1 {
		label := slices.MaxFunc(labels, func(a, b string) int { return indexOf(a) - indexOf(b) })
		return fmt.Errorf("%s: the label %s is out of range, as the model has %s and classes count from 0: list the labels in the order of the outputs with --class-names, leave this one out with --ignore-label %[2]s, or use --new-head",
			t.labels[label].where, label, has)
	}
	rarest := slices.MinFunc(labels, func(a, b string) int { return t.labels[a].count - t.labels[b].count })
	return fmt.Errorf("there are %d classes, %s, and the model has %s: use --new-head, or leave one out with --ignore-label; the rarest is %q, first at %s",
		len(classes), quoteSome(classes), has, rarest, t.labels[rarest].where)
}
