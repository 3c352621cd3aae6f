package jinja

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// operate applies a binary operator that is no comparison.
func (s *state) operate(operator string, left, right value) value {
	if operator == "~" {
		return s.concatenate(s.text(left), s.text(right))
	}
	requireDefined(left)
	requireDefined(right)
	x, leftIsNumber := number(left)
	y, rightIsNumber := number(right)
	switch {
	case leftIsNumber && rightIsNumber:
		return arithmetic(operator, x, y, !is[float64](left) && !is[float64](right))
	case operator == "+" && is[Text](left) && is[Text](right):
		return s.concatenate(left.(Text), right.(Text))
	case operator == "+" && is[*list](left) && is[*list](right):
		return s.extend(left.(*list), right.(*list).items)
	case operator == "*" && rightIsNumber:
		return s.repeat(left, max(asInt(right), 0))
	case operator == "*" && leftIsNumber:
		return s.repeat(right, max(asInt(left), 0))
	case operator == "%" && is[Text](left):
		if tuple, ok := right.(*list); ok && tuple.kind == tupleKind {
			return s.percentFormat(left.(Text), tuple.items)
		}
		return s.percentFormat(left.(Text), []value{right})
	}
	fail("%s cannot be applied to %s and %s", operator, typeName(left), typeName(right))
	return nil
}

// arithmetic computes with integers as floats, and so refuses a result that those do not hold exactly.
func arithmetic(operator string, x, y float64, integers bool) value {
	if y == 0 && (operator == "/" || operator == "//" || operator == "%") {
		fail("division by zero")
	}
	var z float64
	switch operator {
	case "+":
		z = x + y
	case "-":
		z = x - y
	case "*":
		z = x * y
	case "/":
		return x / y
	case "//":
		z = math.Floor(x / y)
	case "%":
		z = x - float64(y*math.Floor(x/y))
	default:
		z, integers = math.Pow(x, y), integers && y >= 0
	}
	if !integers {
		return z
	}
	return toInteger(z)
}

func toInteger(f float64) int {
	if math.IsNaN(f) || math.Abs(f) >= 1<<53 {
		fail("an integer is beyond the limit of 2^53")
	}
	return int(f)
}

func (s *state) extend(l *list, more []value) *list {
	items := l.items
	if l.extended || len(items)+len(more) > cap(items) {
		s.allocate(2*(len(items)+len(more)), itemBytes/4)
		items = append(make([]value, 0, 2*(len(items)+len(more))), items...)
	}
	s.work(len(more))
	l.extended = true
	return &list{kind: l.kind, items: append(items, more...)}
}

func (s *state) repeat(v value, count int) value {
	if l, ok := v.(*list); ok {
		s.allocate(count, max(len(l.items), 1)*itemBytes)
		return &list{kind: l.kind, items: slices.Repeat(l.items, count)}
	}
	t, repeated := asText(v), &builder{}
	for range count {
		repeated.add(s, t)
	}
	return repeated.text()
}

// holds applies a comparison.
func (s *state) holds(operator string, left, right value) bool {
	switch operator {
	case "==":
		return s.equal(left, right)
	case "!=":
		return !s.equal(left, right)
	case "in":
		return s.contains(right, left)
	case "not in":
		return !s.contains(right, left)
	case "<":
		return s.compare(left, right) < 0
	case "<=":
		return s.compare(left, right) <= 0
	case ">":
		return s.compare(left, right) > 0
	}
	return s.compare(left, right) >= 0
}

func (s *state) equal(a, b value) bool {
	s.enter()
	defer s.leave()
	switch a := a.(type) {
	case nil:
		return b == nil
	case undefined:
		return is[undefined](b)
	case Text:
		other, ok := b.(Text)
		s.scan(min(len(a.String), len(other.String)) / 8)
		return ok && a.String == other.String
	case *list:
		other, ok := b.(*list)
		return ok && a.kind == other.kind && slices.EqualFunc(a.items, other.items, s.equal)
	case *mapping:
		other, same := b.(*mapping)
		same = same && len(a.keys) == len(other.keys)
		for i := 0; same && a != other && i < len(a.keys); i++ {
			v, found := s.load(other, a.keys[i])
			same = found && s.equal(a.values[i], v)
		}
		return same
	case *namespace:
		return b == a
	}
	x, aIsNumber := number(a)
	y, bIsNumber := number(b)
	return aIsNumber && bIsNumber && x == y
}

func (s *state) compare(a, b value) int {
	s.enter()
	defer s.leave()
	x, aIsNumber := number(a)
	y, bIsNumber := number(b)
	switch {
	case aIsNumber && bIsNumber:
		return cmp.Compare(x, y)
	case is[Text](a) && is[Text](b):
		s.scan(len(a.(Text).String))
		return strings.Compare(a.(Text).String, b.(Text).String)
	case is[*list](a) && is[*list](b):
		return slices.CompareFunc(a.(*list).items, b.(*list).items, s.compare)
	}
	requireDefined(a)
	requireDefined(b)
	fail("%s and %s have no order", typeName(a), typeName(b))
	return 0
}

func (s *state) contains(container, item value) bool {
	switch container := container.(type) {
	case Text:
		s.scan(len(container.String))
		return strings.Contains(container.String, asText(item).String)
	case *mapping:
		return s.position(container, item) >= 0
	}
	return slices.ContainsFunc(s.elements(container), func(v value) bool { return s.equal(v, item) })
}

var comparisonTests = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=", "gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

// test is "v is name(a)".
func (s *state) test(name string, v value, a arguments) bool {
	other := a.get(0, "", undefined{"the argument of a test"})
	if operator, found := comparisonTests[name]; found {
		return s.holds(operator, v, other)
	}
	switch name {
	case "defined":
		return !is[undefined](v)
	case "undefined":
		return is[undefined](v)
	case "none":
		return v == nil
	case "boolean":
		return is[bool](v)
	case "true", "false":
		return is[bool](v) && truthy(v) == (name == "true")
	case "integer":
		return is[int](v)
	case "float":
		return is[float64](v)
	case "number":
		_, isNumber := number(v)
		return isNumber
	case "string":
		return is[Text](v)
	case "mapping":
		return is[*mapping](v)
	case "iterable", "sequence":
		return is[Text](v) || is[*list](v) || is[*mapping](v) || is[undefined](v)
	case "callable":
		return is[function](v)
	case "even", "odd":
		return truthy(s.operate("%", v, 2)) == (name == "odd")
	case "divisibleby":
		return !truthy(s.operate("%", v, other))
	case "sameas":
		return typeName(v) == typeName(other) && s.equal(v, other)
	}
	fail("the test %.40q is not implemented", name)
	return false
}
