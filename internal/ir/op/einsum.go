package op

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { define(decomposed(Arity{1, many}, "equation:s!", decomposeEinsum), "Einsum") }

// A labelled value has a label for each axis, which is usually its letter in the equation. The axes of an
// ellipsis get numbers below any letter, counted from the end of the ellipsis.
type labelled struct {
	value
	labels []rune
}

// labelsOf parses one term of an equation, in which an ellipsis stands for ellipsisAxes axes.
func labelsOf(term string, ellipsisAxes int) []rune {
	before, after, found := strings.Cut(term, "...")
	if strings.TrimFunc(before, unicode.IsLetter)+strings.TrimFunc(after, unicode.IsLetter) != "" {
		rejectf("its equation has the term %q", term)
	}
	labels := []rune(before)
	for ; found && ellipsisAxes > 0; ellipsisAxes-- {
		labels = append(labels, -rune(ellipsisAxes))
	}
	return append(labels, []rune(after)...)
}

func decomposeEinsum(s decomposer, n *graph.Node) value {
	left, right, explicit := strings.Cut(strings.ReplaceAll(n.Attrs.Text("equation", ""), " ", ""), "->")
	terms := strings.Split(left, ",")
	if len(terms) != len(n.Inputs) {
		rejectf("its equation has %d terms for %d inputs", len(terms), len(n.Inputs))
	}
	operands, uses, ellipsisAxes := make([]labelled, len(terms)), map[rune]int{}, 0
	for i, term := range terms {
		x := n.Inputs[i]
		termEllipsisAxes := len(x.Shape) - len(labelsOf(term, 0))
		operands[i], ellipsisAxes = (labelled{x, labelsOf(term, termEllipsisAxes)}), max(ellipsisAxes, termEllipsisAxes)
		if len(operands[i].labels) != len(x.Shape) {
			rejectf("the term %q does not suit shape %v", term, x.Shape)
		}
		for _, label := range operands[i].labels {
			uses[label]++
		}
	}
	result := labelsOf(right, ellipsisAxes)
	if !explicit {
		result = slices.DeleteFunc(slices.Sorted(maps.Keys(uses)), func(label rune) bool { return label > 0 && uses[label] > 1 })
	}
	out := s.diagonal(operands[0])
	for i := 1; i < len(operands); i++ {
		next, later := s.diagonal(operands[i]), slices.Clone(result)
		for _, x := range operands[i+1:] {
			later = append(later, x.labels...)
		}
		out = s.contract(s.sumAllBut(out, slices.Concat(later, next.labels)), s.sumAllBut(next, slices.Concat(later, out.labels)), later)
	}
	return s.arrange(s.sumAllBut(out, result), result).value
}

func (s decomposer) arrange(x labelled, labels []rune) labelled {
	order := make([]int, len(labels))
	for i, label := range labels {
		order[i] = slices.Index(x.labels, label)
		if order[i] < 0 {
			rejectf("its result has an axis %q that no input has", label)
		}
	}
	return labelled{s.transpose(x.value, order...), labels}
}

// diagonal takes the diagonal of axes that have the same label, so that each label is left once.
func (s decomposer) diagonal(x labelled) labelled {
	for j, label := range x.labels {
		i := slices.Index(x.labels, label)
		if i == j {
			continue
		}
		side, both := x.Shape[i], s.moveAxis(s.moveAxis(x.value, j, -1), i, -1)
		flat := Reshape(s, both, append(slices.Clone(both.Shape[:len(both.Shape)-2]), side*side)...)
		labels := append(slices.Delete(slices.Delete(slices.Clone(x.labels), j, j+1), i, i+1), label)
		return s.diagonal(labelled{s.do("Slice", flat, []int{0}, []int{side * side}, []int{-1}, []int{side + 1}), labels})
	}
	return x
}

// partition splits labels into those that are in list and those that are not.
func partition(labels, list []rune) (in, out []rune) {
	for _, label := range labels {
		if slices.Contains(list, label) {
			in = append(in, label)
		} else {
			out = append(out, label)
		}
	}
	return in, out
}

func (s decomposer) sumAllBut(x labelled, wanted []rune) labelled {
	kept, summed := partition(x.labels, wanted)
	if summed == nil {
		return x
	}
	x = s.arrange(x, slices.Concat(kept, summed))
	return labelled{s.do("ReduceSum", graph.Of("keepdims", 0), x.value, tensor.Axes(len(x.labels))[len(kept):]), kept}
}

// contract multiplies two operands as stacks of matrices.
func (s decomposer) contract(x, y labelled, wanted []rune) labelled {
	shared, rows := partition(x.labels, y.labels)
	_, cols := partition(y.labels, x.labels)
	batch, summed := partition(shared, wanted)
	x, y = s.arrange(x, slices.Concat(batch, rows, summed)), s.arrange(y, slices.Concat(batch, cols, summed))
	depth := broadcast(x.Shape[len(batch)+len(rows):], y.Shape[len(batch)+len(cols):])
	stack := func(v labelled, axes int) (value, tensor.Shape) {
		sizes := v.Shape[len(batch):][:axes]
		return Reshape(s, s.do("Expand", v.value, []int(depth)), append(slices.Clone(v.Shape[:len(batch)]), sizes.Len(), depth.Len())...), sizes
	}
	a, down := stack(x, len(rows))
	b, across := stack(y, len(cols))
	product := s.do("MatMul", a, s.moveAxis(b, -1, -2))
	return labelled{Reshape(s, product, slices.Concat(product.Shape[:len(batch)], down, across)...), slices.Concat(batch, rows, cols)}
}
