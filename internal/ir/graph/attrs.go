package graph

import "slices"

// Attr is a node's attribute. One that comes from a file holds an int, a float32, a string, a
// slice of one of those, a constant *Value or a *Graph. Rewrites may store other types.
type Attr struct {
	Name  string
	Value any
}

// Attrs is a node's attributes. Nodes share them, so they are never changed in place.
type Attrs []Attr

// Get returns an attribute, or fallback if there is none of that name and type.
func Get[T any](attrs Attrs, name string, fallback T) T {
	for _, a := range attrs {
		if a.Name == name {
			if v, ok := a.Value.(T); ok {
				return v
			}
		}
	}
	return fallback
}

// Has reports whether the attribute is set.
func (a Attrs) Has(name string) bool {
	return slices.ContainsFunc(a, func(attr Attr) bool { return attr.Name == name })
}

// Int returns an integer attribute.
func (a Attrs) Int(name string, fallback int) int { return Get(a, name, fallback) }

// Flag reports whether an integer attribute is set and not zero.
func (a Attrs) Flag(name string) bool { return Get(a, name, 0) != 0 }

// Float returns a floating-point attribute.
func (a Attrs) Float(name string, fallback float32) float32 { return Get(a, name, fallback) }

// Text returns a string attribute.
func (a Attrs) Text(name, fallback string) string { return Get(a, name, fallback) }

// Ints returns a list of integers, or nil.
func (a Attrs) Ints(name string) []int { return Get[[]int](a, name, nil) }

// Graph returns a subgraph, or nil.
func (a Attrs) Graph(name string) *Graph { return Get[*Graph](a, name, nil) }

// With returns a copy with one attribute set.
func (a Attrs) With(name string, value any) Attrs { return append(a.Without(name), Attr{name, value}) }

// Without returns a copy that lacks one attribute.
func (a Attrs) Without(name string) Attrs {
	out := make(Attrs, 0, len(a)+1)
	for _, attr := range a {
		if attr.Name != name {
			out = append(out, attr)
		}
	}
	return out
}

// Of builds attributes from alternating names and values.
func Of(pairs ...any) Attrs {
	attrs := make(Attrs, 0, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		attrs = append(attrs, Attr{pairs[i].(string), pairs[i+1]})
	}
	return attrs
}
