package feed

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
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
		if s.Name == "" && in.declared == 1 {
			s.Name = in.ports[0].Name
		}
		if err := in.describe(s.Name, Spec{Shape: s.Sizes}); err != nil {
			return err
		}
	}
	for _, p := range in.ports[:in.declared] {
		if _, given := in.Specs[p.Name]; !given && p.Shape != nil && !slices.Contains(p.Shape, -1) {
			in.Specs[p.Name] = Spec{Shape: p.Shape}
		}
	}
	return nil
}

// Generate adds made-up values for the inputs that [Inputs.Assume] gave a shape, to the tensors that were read.
// Floats are spread from 0 to 1 and are the same in every run. Integers are 1 and truth values are true,
// which suits indices, lengths and masks alike.
func Generate[T Tensor](in *Inputs, alloc Allocator[T], tensors map[string]T) (err error) {
	for _, p := range in.ports {
		spec, described := in.Specs[p.Name]
		if _, read := tensors[p.Name]; read || !described {
			continue
		}
		if !tensor.Convertible(p.Type) {
			return fmt.Errorf("input %q has type %v, whose values cannot be made up: give it with -i", p.Name, p.Type)
		}
		random, values := rand.New(rand.NewPCG(1, 1)), make([]float32, 1<<12)
		for i := range values {
			values[i] = 1
			if tensor.IsFloat(p.Type) {
				values[i] = random.Float32()
			}
		}
		pattern := tensor.Vector(values...).To(p.Type).Data
		tensors[p.Name], err = alloc.Make(p.Type, spec.Shape, func(data []byte) error {
			for len(data) > 0 {
				data = data[copy(data, pattern):]
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("input %q: %w", p.Name, err)
		}
	}
	return nil
}
