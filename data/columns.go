package data

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ebb/ebb/internal/format/table"
)

var (
	// rowNumberName matches what people, pandas and R call a column that numbers the rows.
	rowNumberName = regexp.MustCompile(`(?i)^(id|uid|uuid|index|idx|key|row|row[ _.]?(id|no|num|number|names?)|no\.?|nr\.?|#|unnamed: ?\d+(\.\d+)?|\.\.\.\d+|level_0)$`)
	// identifierName also matches names such as PassengerId, which may be those of features or labels.
	identifierName = regexp.MustCompile(`(?i:[ _.-]id)$|[a-z](Id|ID)$`)

	labelNames = []string{"target", "class", "labels", "outcome", "y"}
)

func (s *sheet) columnsWhere(holds func(column int) bool) (columns []int) {
	for column := range s.width {
		if holds(column) {
			columns = append(columns, column)
		}
	}
	return columns
}

// named returns the columns that have a name. They may differ from it in letter case if none has it exactly.
func (s *sheet) named(name string) []int {
	fold := func(name string) string { return strings.ToLower(norm.NFC.String(name)) }
	if s.byName == nil {
		s.byName = map[string][]int{}
		for column, name := range s.header {
			s.byName[fold(name)] = append(s.byName[fold(name)], column)
		}
	}
	alike := s.byName[fold(name)]
	if exact := slices.DeleteFunc(slices.Clone(alike), func(c int) bool { return s.name(c) != name }); len(exact) > 0 {
		return exact
	}
	return alike
}

// setOf returns, for each column, whether it is in any of some lists.
func (s *sheet) setOf(lists ...[]int) []bool {
	set := make([]bool, s.width)
	for _, column := range slices.Concat(lists...) {
		set[column] = true
	}
	return set
}

// find returns the columns that some names, numbers and ranges of numbers stand for.
func (s *sheet) find(references []string) (columns []int, err error) {
	for _, reference := range references {
		reference = strings.TrimSpace(reference)
		if reference == "" {
			continue
		}
		if named := s.named(reference); len(named) > 1 {
			return nil, fmt.Errorf("columns %d and %d are both called %q: give the one that you mean by its number", named[0]+1, named[1]+1, reference)
		} else if named != nil {
			columns = append(columns, named[0])
			continue
		}
		from, to, isRange := strings.Cut(reference, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		switch valid := errors.Join(firstErr, lastErr) == nil && first >= 1 && first <= last && last <= s.width; {
		case !valid && s.header == nil:
			return nil, fmt.Errorf("it has no column %q: it has no header, so give a number from 1 to %d, or say --header", reference, s.width)
		case !valid:
			return nil, fmt.Errorf("it has no column %q, only %s", reference, quoteSome(s.header))
		}
		for column := first; column <= last; column++ {
			columns = append(columns, column-1)
		}
	}
	return columns, nil
}

// quoteSome lists the first of some names.
func quoteSome(names []string) string {
	const maxNames = 12
	if len(names) > maxNames {
		return fmt.Sprintf("%.40q and %d more", names[:maxNames], len(names)-maxNames)
	}
	return fmt.Sprintf("%.40q", names)
}

// isBlank reports whether a column has no name or, in a table with no header, no value in the first rows.
func (s *sheet) isBlank(column int) bool {
	if s.header != nil {
		return s.name(column) == ""
	}
	return table.CountFilled(cellsOf(s.sample, column)) == 0
}

func (s *sheet) hasText(column int) bool {
	cells := cellsOf(s.sample, column)
	return count(cells, isText) > count(cells, isNumber)
}

// couldBeClasses reports whether the first rows of a column have no fractions.
func (s *sheet) couldBeClasses(column int) bool {
	return !slices.ContainsFunc(cellsOf(s.sample, column), func(cell string) bool { return isNumber(cell) && !isWholeNumber(cell) })
}

// findNamedLabels finds the labels' columns if the options or the header name them. Taken lists the columns that cannot be those.
func (s *sheet) findNamedLabels(taken []int) (err error) {
	switch label := s.o.Label; {
	case label != "" && s.named(label) != nil:
		s.labels, err = s.find([]string{label})
	case label != "":
		s.labels, err = s.find(strings.Split(label, ","))
	default:
		s.labels = s.columnsWhere(func(c int) bool { return strings.EqualFold(s.name(c), "label") && !slices.Contains(taken, c) })
		if len(s.labels) > 1 {
			err, s.labels = s.eitherLabel(s.labels[0], s.labels[1]), s.labels[:1]
		}
	}
	return err
}

func (s *sheet) eitherLabel(one, other int) error {
	first, second := s.argument(one), s.argument(other)
	if strings.EqualFold(first, second) {
		first, second = strconv.Itoa(one+1), strconv.Itoa(other+1)
	}
	return s.o.doubt(fmt.Errorf("the labels could be in %s or in %s: say which with --label %s or --label %s", s.describe(one), s.describe(other), first, second))
}

// guessLabel chooses the labels' column of a table of numbers that does not name it. That is the only column of
// text or else the last one, unless another has as good a claim.
func (s *sheet) guessLabel(taken []int) error {
	isTaken := s.setOf(taken)
	candidates := s.columnsWhere(func(c int) bool {
		return !s.isBlank(c) && !isTaken[c] && !rowNumberName.MatchString(s.name(c))
	})
	if len(candidates) == 0 {
		return errors.New("no column is left for the labels: name it with --label")
	}
	only := func(holds func(column int) bool) []int {
		return slices.DeleteFunc(slices.Clone(candidates), func(c int) bool { return !holds(c) })
	}
	suits := func(c int) bool {
		if s.o.Regression {
			return !s.hasText(c)
		}
		return s.o.Binary || s.couldBeClasses(c)
	}
	last := candidates[len(candidates)-1]
	choice := last
	if text := only(s.hasText); len(text) == 1 && !s.o.Regression {
		choice = text[0]
	}
	hasCoordinates := s.named("x") != nil
	named := only(func(c int) bool {
		return isOneOf(s.name(c), labelNames) && suits(c) && (c == last || !hasCoordinates || !strings.EqualFold(s.name(c), "y"))
	})
	s.labels, s.guessed = []int{choice}, len(named) == 0
	switch {
	case len(named) == 1 && (named[0] == choice || !suits(choice)):
		s.labels = named
	case len(named) > 0:
		return s.eitherLabel(choice, named[slices.IndexFunc(named, func(c int) bool { return c != choice })])
	case choice != last && s.couldBeClasses(last) && s.repeatsLikeClasses(last):
		return s.eitherLabel(choice, last)
	}
	return nil
}

// repeatsLikeClasses reports whether the first rows of a column have few enough values to be classes, rather than amounts.
func (s *sheet) repeatsLikeClasses(column int) bool {
	cells := cellsOf(s.sample, column)
	numbers := numbersOf(cells)
	return 2*distinct(cells) <= len(cells) || len(numbers) > 0 && slices.Min(numbers) >= 0 && slices.Max(numbers) < float64(max(s.o.outputClasses(nil), 2))
}

// A feature is a column of the input, while its table is read.
type feature struct {
	Feature
	column int
	// categories has the index of each category. It is nil for a column of numbers.
	categories map[string]int
	fixed      bool // no categories may be added
	explicit   bool // the options name the column, so it is no row number
}

// chooseColumns finds the columns of the labels and of the input, as [Options] describes.
func (t *Table) chooseColumns() (err error) {
	if t.o.Version1 {
		columns, err := t.chooseVersion1Columns()
		for _, column := range columns {
			t.features = append(t.features, t.newFeature(column))
		}
		return err
	}
	o := &t.o.Table
	if o.Like != nil {
		return t.chooseLike(o.Like)
	}
	ordinal, orders := make([]string, len(o.Ordinal)), map[int][]string{}
	for i, text := range o.Ordinal {
		name, order, ordered := strings.Cut(text, "=")
		ordinal[i] = name
		if columns, _ := t.find([]string{name}); ordered && len(columns) == 1 { // an error is reported below
			orders[columns[0]] = strings.Split(order, ":")
		}
	}
	find := func(references []string) []int {
		columns, findErr := t.find(references)
		err = errors.Join(err, findErr)
		return columns
	}
	chosen, dropped, kept, oneHot, ordinals := find(o.Features), find(o.Drop), find(o.Keep), find(o.OneHot), find(ordinal)
	explicit := slices.Concat(chosen, kept, oneHot, ordinals)
	if err == nil {
		err = t.chooseLabels(slices.Concat(explicit, dropped))
	}
	if err != nil {
		return err
	}
	isLabel, isExplicit, isDropped := t.setOf(t.labels), t.setOf(explicit), t.setOf(dropped)
	if both := slices.IndexFunc(explicit, func(c int) bool { return isLabel[c] }); both >= 0 {
		return fmt.Errorf("%s has the labels, so it cannot be a feature too", t.describe(explicit[both]))
	}
	if chosen == nil {
		chosen = t.columnsWhere(func(c int) bool { return !isLabel[c] && (!t.isBlank(c) || isExplicit[c]) })
		t.blank = t.columnsWhere(func(c int) bool { return t.isBlank(c) && !isExplicit[c] && !isDropped[c] && !isLabel[c] })
	}
	for _, column := range slices.DeleteFunc(chosen, func(c int) bool { return isDropped[c] }) {
		f := t.newFeature(column)
		f.explicit, f.OneHot = isExplicit[column], slices.Contains(oneHot, column)
		if f.OneHot || slices.Contains(ordinals, column) {
			f.setCategories(orders[column])
		}
		t.features = append(t.features, f)
	}
	if len(t.features) == 0 {
		return errors.New("no column is left for the features")
	}
	return t.dropIdentifiers()
}

func (t *Table) newFeature(column int) *feature {
	return &feature{Feature: Feature{Name: t.name(column), Number: column + 1}, column: column}
}

func (f *feature) setCategories(names []string) {
	f.Categories, f.categories, f.fixed = names, map[string]int{}, names != nil
	for i, name := range names {
		f.categories[name] = i
	}
}

func (t *Table) chooseLabels(taken []int) error {
	if t.o.Table.Unlabelled {
		return nil
	}
	if err := t.findNamedLabels(taken); err != nil || t.labels != nil {
		return err
	}
	return t.guessLabel(taken)
}

// chooseLike finds the features of another table in this one: by name if both have a header, and otherwise by position.
func (t *Table) chooseLike(features []Feature) error {
	var taken []int
	filled := t.columnsWhere(func(c int) bool { return !t.isBlank(c) })
	for i, like := range features {
		reference := strconv.Itoa(like.Number)
		if t.header != nil && like.Name != "" {
			reference = like.Name
			if same := t.named(like.Name); len(same) > 1 && slices.Contains(same, like.Number-1) {
				reference = strconv.Itoa(like.Number)
			}
		} else if t.o.Table.Unlabelled && len(filled) == len(features) {
			reference = strconv.Itoa(filled[i] + 1) // it has nothing but the features
		}
		columns, err := t.find([]string{reference})
		if err != nil {
			return err
		}
		f := t.newFeature(columns[0])
		f.explicit, f.OneHot = true, like.OneHot
		if like.Categories != nil {
			f.setCategories(like.Categories)
		}
		t.features, taken = append(t.features, f), append(taken, f.column)
	}
	err := t.chooseLabels(taken)
	isUsed, unused := t.setOf(taken, t.labels), []string(nil)
	for _, column := range filled {
		if !isUsed[column] {
			unused = append(unused, t.reference(column))
		}
	}
	if unused != nil && !t.o.Table.Unlabelled {
		t.info.Source.note("the model was not trained on the columns %s, so they are left out", quoteSome(unused))
	}
	return err
}

// dropIdentifiers deals with columns whose names say that they identify the rows. They are left out
// if the model has room for exactly the other features.
func (t *Table) dropIdentifiers() error {
	isIdentifier := func(f *feature) bool {
		cells := cellsOf(t.sample, f.column)
		named := rowNumberName.MatchString(f.Name) || (identifierName.MatchString(f.Name) || f.Name == "X" && f.column == 0) && distinct(cells) == len(cells)
		return !f.explicit && named && t.couldBeClasses(f.column)
	}
	first := slices.IndexFunc(t.features, isIdentifier)
	if first < 0 {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(t.features), isIdentifier)
	if len(others) != knownLen(t.o.input().Shape) || slices.ContainsFunc(others, func(f *feature) bool { return f.OneHot }) {
		t.features[first].explicit = true // one warning is enough
		return t.rowNumbersDoubt(t.features[first].column)
	}
	for _, f := range t.features {
		if isIdentifier(f) {
			t.info.Source.note("%s identifies the rows, and is left out", t.describe(f.column))
		}
	}
	t.features = others
	return nil
}

func (t *Table) rowNumbersDoubt(column int) error {
	return t.o.doubt(fmt.Errorf("%s seems to number the rows: leave it out with --drop %s, or make it a feature with --keep %[2]s", t.describe(column), t.argument(column)))
}
