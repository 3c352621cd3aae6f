package feed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb"
)

// Shape is an input's name, or "" for a model's only one, and its sizes.
type Shape struct {
	Name  string
	Sizes []int
}

// ParseShape reads the like of x=1x3x960x960.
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

// Assume describes inputs that have no file: by a given shape, or else by the model's, if that is fixed.
func (in *Inputs) Assume(shapes []Shape) error {
	for _, s := range shapes {
		if s.Name == "" && len(in.ports) == 1 {
			s.Name = in.ports[0].Name
		}
		if err := in.describe(s.Name, ebb.Spec{Shape: s.Sizes}); err != nil {
			return err
		}
	}
	for _, p := range in.ports {
		if _, given := in.Specs[p.Name]; !given && p.Shape != nil && !slices.Contains(p.Shape, -1) {
			in.Specs[p.Name] = ebb.Spec{Shape: p.Shape}
		}
	}
	return nil
}
