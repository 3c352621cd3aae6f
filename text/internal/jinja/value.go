package jinja

import (
	"slices"
	"unicode/utf8"
)

// A value is nil (Python's None), a bool, an int, a float64, a [Text], or one of the types in this file.
// Only a namespace can be changed.
type value = any

// undefined is a variable, an attribute or an item that does not exist.
type undefined struct{ name string }

type list struct {
	kind  listKind
	items []value
	// extended means that another list has taken the spare capacity of items. Until then, + appends in place.
	extended bool
}

type listKind uint8

const (
	plainList listKind = iota
	tupleKind
	generatorKind // the result of a filter such as select, which is true even when it is empty
)

// A mapping keeps its keys in the order in which they were added.
type mapping struct {
	keys, values []value
	index        map[any]int // made once there are too many keys to search
	indexed      int         // how many keys index has
}

type namespace struct{ mapping }

// A loop is the variable of that name.
type loop struct {
	items []value
	index int
}

type function func(*state, arguments) value

type arguments struct {
	positional []value
	names      []string
	named      []value
}

// find returns the argument that has a position or a name.
func (a arguments) find(position int, name string) (v value, given bool) {
	if position < len(a.positional) {
		return a.positional[position], true
	}
	if i := slices.Index(a.names, name); i >= 0 {
		return a.named[i], true
	}
	return nil, false
}

func (a arguments) get(position int, name string, fallback value) value {
	if v, given := a.find(position, name); given {
		return v
	}
	return fallback
}

// after returns the arguments without the first few.
func (a arguments) after(count int) arguments {
	a.positional = a.positional[min(count, len(a.positional)):]
	return a
}

func (s *state) call(callee value, a arguments) value {
	f, ok := callee.(function)
	if !ok {
		wrongType(callee, "a function")
	}
	return f(s, a)
}

func typeName(v value) string {
	switch v.(type) {
	case nil:
		return "none"
	case bool:
		return "a boolean"
	case int, float64:
		return "a number"
	case Text:
		return "a string"
	case *list:
		return "a list"
	case *mapping:
		return "a mapping"
	}
	return "an object"
}

func requireDefined(v value) {
	if u, missing := v.(undefined); missing {
		fail("%.40q is undefined", u.name)
	}
}

func wrongType(v value, wanted string) {
	requireDefined(v)
	fail("expected %s, and got %s", wanted, typeName(v))
}

func is[T any](v value) bool {
	_, ok := v.(T)
	return ok
}

func asText(v value) Text {
	t, ok := v.(Text)
	if !ok {
		wrongType(v, "a string")
	}
	return t
}

func asMapping(v value) *mapping {
	m, ok := v.(*mapping)
	if !ok {
		wrongType(v, "a mapping")
	}
	return m
}

func asInt(v value) int {
	n, ok := integer(v)
	if !ok {
		wrongType(v, "an integer")
	}
	return n
}

// integer counts a boolean as 0 or 1, as Python does.
func integer(v value) (int, bool) {
	if b, ok := v.(bool); ok && b {
		return 1, true
	}
	n, ok := v.(int)
	return n, ok || is[bool](v)
}

func number(v value) (float64, bool) {
	if n, ok := integer(v); ok {
		return float64(n), true
	}
	f, ok := v.(float64)
	return f, ok
}

func truthy(v value) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case Text:
		return v.String != ""
	case *list:
		return len(v.items) > 0 || v.kind == generatorKind
	case *mapping:
		return len(v.keys) > 0
	}
	f, isNumber := number(v)
	return f != 0 || !isNumber
}

func (s *state) makeItems(count int) []value {
	s.allocate(count, itemBytes)
	return make([]value, count)
}

// elements returns what a loop over v gives. The caller must not change it.
func (s *state) elements(v value) []value {
	switch v := v.(type) {
	case undefined:
		return nil
	case *list:
		return v.items
	case *mapping:
		return v.keys
	case Text:
		characters := s.makeItems(utf8.RuneCountInString(v.String))
		for i, at := 0, 0; i < len(characters); i++ {
			_, size := utf8.DecodeRuneInString(v.String[at:])
			characters[i] = s.cut(v, at, at+size)
			at += size
		}
		return characters
	}
	wrongType(v, "something to loop over")
	return nil
}

func (s *state) length(v value) int {
	if t, ok := v.(Text); ok {
		s.scan(len(t.String))
		return utf8.RuneCountInString(t.String)
	}
	return len(s.elements(v))
}

// keep returns the items that pass.
func (s *state) keep(items []value, passes func(value) bool) (kept []value) {
	for _, item := range items {
		s.work(1)
		if passes(item) {
			s.allocate(1, itemBytes/2)
			kept = append(kept, item)
		}
	}
	return kept
}

// hashable returns what identifies a key.
func (s *state) hashable(key value) any {
	switch key := key.(type) {
	case Text:
		s.scan(len(key.String))
		return key.String
	case nil, undefined, bool, int, float64:
		return key
	}
	wrongType(key, "a string or a number as a key")
	return nil
}

const maxSearchedKeys = 8

func (s *state) position(m *mapping, key value) int {
	wanted := s.hashable(key)
	if len(m.keys) <= maxSearchedKeys {
		return slices.IndexFunc(m.keys, func(other value) bool {
			if t, ok := other.(Text); ok {
				return wanted == t.String
			}
			return other == wanted
		})
	}
	if m.index == nil {
		m.index = map[any]int{}
	}
	for ; m.indexed < len(m.keys); m.indexed++ {
		m.index[s.hashable(m.keys[m.indexed])] = m.indexed
	}
	if i, found := m.index[wanted]; found {
		return i
	}
	return -1
}

func (s *state) load(m *mapping, key value) (value, bool) {
	if i := s.position(m, key); i >= 0 {
		return m.values[i], true
	}
	return nil, false
}

func (s *state) store(m *mapping, key, v value) {
	if i := s.position(m, key); i >= 0 {
		m.values[i] = v
		return
	}
	s.allocate(2, itemBytes)
	m.keys, m.values = append(m.keys, key), append(m.values, v)
}

// pairs returns a mapping's keys and values as tuples.
func (s *state) pairs(m *mapping) []value {
	s.allocate(len(m.keys), itemBytes)
	pairs := s.makeItems(len(m.keys))
	for i, key := range m.keys {
		pairs[i] = &list{kind: tupleKind, items: []value{key, m.values[i]}}
	}
	return pairs
}
