package feed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Shape is the shape of a named input. The name may be empty if the model has only one input.
type Shape struct {
	Name  string
	Sizes []int
}

// ParseShape parses text such as x=1x3x960x960.
func ParseShape(text string) (Shape, error) {
	at := strings.LastIndex(text, "=")
	s := Shape{Name: text[:max(at, 0)], Sizes: []int{}}
	sizes := strings.NewReplacer("X", "x", ",", "x", "×", "x", " ", "").Replace(strings.Trim(text[at+1:], "[]()"))
	if sizes == "" {
		return s, nil
	}
	for size := range strings.SplitSeq(sizes, "x") {
		d, err := strconv.Atoi(size)
		if err != nil || d < 0 {
			return s, fmt.Errorf("%q is not a shape such as x=1x3x224x224", text)
		}
		s.Sizes = append(s.Sizes, d)
	}
	return s, nil
}

// Assume adds Specs for inputs that have no file. It uses the given shapes first, and then
// the shapes that the model declares, where those are fixed.
func (in *Inputs) Assume(shapes []Shape) error {
	for _, s := range shapes {
		if s.Name == "" && len(in.ports) == 1 {
			s.Name = in.ports[0].Name
		}
		if err := in.describe(s.Name, Spec{Shape: s.Sizes}); err != nil {
			return err
		}
	}
	for _, p := range in.ports {
		if _, given := in.Specs[p.Name]; !given && p.Shape != nil && !slices.Contains(p.Shape, -1) {
			in.Specs[p.Name] = Spec{Shape: p.Shape}
		}
	}
	return nil
}
