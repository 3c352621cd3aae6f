package jinja

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// attribute is object.name, which prefers a method to an item.
func (s *state) attribute(object value, name string) value {
	if m := s.method(object, name); m != nil {
		return m
	}
	return s.item(object, plain(name))
}

// item is object[key], which prefers an item to a method.
func (s *state) item(object, key value) value {
	requireDefined(object)
	name, named := key.(Text)
	index, indexed := integer(key)
	switch object := object.(type) {
	case *namespace:
		return s.item(&object.mapping, key)
	case *mapping:
		if v, found := s.load(object, key); found {
			return v
		}
	case *loop:
		return object.attribute(name.String)
	case *list, Text:
		if !indexed {
			break
		}
		length := s.length(object)
		if index < 0 {
			index += length
		}
		if index < 0 || index >= length {
			return undefined{"an item beyond the end"}
		}
		if l, ok := object.(*list); ok {
			return l.items[index]
		}
		return s.slice(object, index, index+1, nil)
	}
	if m := s.method(object, name.String); named && m != nil {
		return m
	}
	return undefined{name.String}
}

// path follows the attribute argument of a filter, such as "function.name".
func (s *state) path(object, attribute value) value {
	names, ok := attribute.(Text)
	if attribute == nil {
		return object
	} else if !ok {
		return s.item(object, attribute)
	}
	s.scan(len(names.String))
	for name := range strings.SplitSeq(names.String, ".") {
		if index, err := strconv.Atoi(name); err == nil {
			object = s.item(object, index)
		} else {
			object = s.item(object, plain(name))
		}
	}
	return object
}

func (l *loop) attribute(name string) value {
	i, n := l.index, len(l.items)
	switch {
	case name == "index0":
		return i
	case name == "index":
		return i + 1
	case name == "revindex0":
		return n - i - 1
	case name == "revindex":
		return n - i
	case name == "first":
		return i == 0
	case name == "last":
		return i == n-1
	case name == "length":
		return n
	case name == "previtem" && i > 0:
		return l.items[i-1]
	case name == "nextitem" && i < n-1:
		return l.items[i+1]
	case name == "cycle":
		return function(func(_ *state, a arguments) value { return a.get(i%max(len(a.positional), 1), "", nil) })
	}
	return undefined{"loop." + name[:min(len(name), 20)]}
}

// slice is object[from:to:by], where any bound may be nil.
func (s *state) slice(object, from, to, by value) value {
	if !is[Text](object) && !is[*list](object) {
		wrongType(object, "a string or a list to slice")
	}
	length, step := s.length(object), 1
	if by != nil {
		step = min(max(asInt(by), -length-1), length+1)
	}
	if step == 0 {
		fail("the step of a slice cannot be 0")
	}
	low, high := 0, length
	if step < 0 {
		low, high = -1, length-1
	}
	bound := func(v value, isStart bool) int {
		switch {
		case v != nil && asInt(v) < 0:
			return max(asInt(v)+length, low)
		case v != nil:
			return min(asInt(v), high)
		case isStart == (step > 0):
			return low
		}
		return high
	}
	start := bound(from, true)
	count := rangeLength(start, bound(to, false), step)
	t, isText := object.(Text)
	if isText && step == 1 {
		first := runeOffset(t.String, start)
		return s.cut(t, first, first+runeOffset(t.String[first:], count))
	}
	items := s.elements(object)
	if step == 1 {
		return &list{kind: object.(*list).kind, items: items[start : start+count : start+count]}
	}
	s.allocate(count, itemBytes/4) // the values are shared
	picked := make([]value, count)
	for i := range picked {
		picked[i] = items[start+i*step]
	}
	if isText {
		return s.join(picked, Text{})
	}
	return &list{kind: object.(*list).kind, items: picked}
}

// rangeLength is len(range(start, stop, step)), for numbers that are far from overflow.
func rangeLength(start, stop, step int) int {
	if step < 0 {
		start, stop, step = stop, start, -step
	}
	return max(stop-start+step-1, 0) / step
}

func runeOffset(text string, runes int) (offset int) {
	for range runes {
		_, size := utf8.DecodeRuneInString(text[offset:])
		offset += size
	}
	return offset
}
