package forest

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

const pageElements = 4096

// A reader reads the lists of a node a page at a time. It keeps its first error, so callers check only once.
type reader struct {
	weights    map[string]*weight.Weight
	intLists   map[string]*list[int64]
	floatLists map[string]*list[float64]
	err        error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) failf(format string, args ...any) { r.fail(fmt.Errorf(format, args...)) }

func (r *reader) length(name string) int {
	if r.weights[name] == nil {
		return 0
	}
	return r.weights[name].Shape.Len()
}

func (r *reader) elements() (total int) {
	for name := range r.weights {
		total += r.length(name)
	}
	return total
}

func (r *reader) sameLength(first string, others ...string) {
	for _, name := range others {
		if r.length(name) != r.length(first) {
			r.failf("its list %s has %d elements, and %s has %d", name, r.length(name), first, r.length(first))
		}
	}
}

func (r *reader) ints(name string) *list[int64]     { return open(r, r.intLists, name) }
func (r *reader) floats(name string) *list[float64] { return open(r, r.floatLists, name) }

// dropPages forgets all but the current page of each list.
func (r *reader) dropPages() {
	for _, l := range r.intLists {
		l.dropPages()
	}
	for _, l := range r.floatLists {
		l.dropPages()
	}
}

// A list gives random access to one attribute. One that the node lacks is empty.
type list[T int64 | float64] struct {
	reader  *reader
	name    string
	len     int
	weight  *weight.Weight
	pages   map[int][]T
	spare   [][]T
	current []T
	start   int // the index of the first element of current
}

func open[T int64 | float64](r *reader, opened map[string]*list[T], name string) *list[T] {
	if opened[name] == nil {
		opened[name] = &list[T]{reader: r, name: name, len: r.length(name), pages: map[int][]T{}}
		if w := r.weights[name]; w != nil {
			opened[name].weight = w.Cast(tensor.TypeOf[T]())
		}
	}
	return opened[name]
}

func (l *list[T]) at(i int) T {
	if uint(i-l.start) < uint(len(l.current)) {
		return l.current[i-l.start]
	}
	if i < 0 || i >= l.len {
		l.reader.failf("it refers to element %d of %s, which has %d", i, l.name, l.len)
		return 0
	}
	l.start = i - i%pageElements
	l.current = l.pages[l.start]
	if l.current == nil {
		if len(l.spare) == 0 {
			l.spare = append(l.spare, make([]T, min(pageElements, l.len)))
		}
		last := len(l.spare) - 1
		l.current, l.spare = l.spare[last][:min(pageElements, l.len-l.start)], l.spare[:last]
		l.pages[l.start] = l.current
		l.reader.fail(l.weight.Read(tensor.Raw(l.current), l.start))
	}
	return l.current[i-l.start]
}

// scan is like at, for one pass over the whole list. It keeps no earlier pages.
func (l *list[T]) scan(i int) T {
	if i%pageElements == 0 {
		l.dropPages()
	}
	return l.at(i)
}

func (l *list[T]) dropPages() {
	for start, page := range l.pages {
		if start != l.start {
			l.spare = append(l.spare, page)
			delete(l.pages, start)
		}
	}
}
