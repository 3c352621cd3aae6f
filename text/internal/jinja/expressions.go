package jinja

import (
	"slices"
	"strconv"
	"strings"
)

type expression func(*state) value

func constant(v value) expression {
	return func(s *state) value {
		s.work(1)
		return v
	}
}

// counted makes an expression that contains others count towards the limits.
func counted(e expression) expression {
	return func(s *state) value {
		s.enter()
		v := e(s)
		s.leave()
		return v
	}
}

// tuple parses an item, or several with commas between them.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.sees(",") {
		return items[0]
	}
	for p.accept(",") && !p.sees(")", "%}", "}}") {
		items = append(items, item())
	}
	return listing(tupleKind, items)
}

func listing(kind listKind, items []expression) expression {
	return counted(func(s *state) value {
		values := s.makeItems(len(items))
		for i, item := range items {
			values[i] = item(s)
		}
		return &list{kind: kind, items: values}
	})
}

func (p *parser) expression() expression {
	defer p.nest()()
	e := p.or()
	for p.accept("if") {
		then, condition, otherwise := e, p.or(), constant(undefined{"the missing else"})
		if p.accept("else") {
			otherwise = p.expression()
		}
		e = counted(func(s *state) value {
			if truthy(condition(s)) {
				return then(s)
			}
			return otherwise(s)
		})
	}
	return e
}

func (p *parser) or() expression {
	return p.logical("or", func() expression { return p.logical("and", p.not) })
}

func (p *parser) logical(word string, operand func() expression) expression {
	e := operand()
	for p.accept(word) {
		left, right := e, operand()
		e = counted(func(s *state) value {
			if v := left(s); truthy(v) == (word == "or") {
				return v
			}
			return right(s)
		})
	}
	return e
}

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	return negated(p.not())
}

func negated(e expression) expression {
	return counted(func(s *state) value { return !truthy(e(s)) })
}

// comparison parses a chain such as a < b <= c.
func (p *parser) comparison() expression {
	first := p.binary(0)
	var operators []string
	var operands []expression
	for p.sees("==", "!=", "<", "<=", ">", ">=", "in") || p.seesPair("not", "in") {
		operator := p.next().text
		if operator == "not" {
			operator += " " + p.next().text
		}
		operators, operands = append(operators, operator), append(operands, p.binary(0))
	}
	if operators == nil {
		return first
	}
	return counted(func(s *state) value {
		left := first(s)
		for i, operator := range operators {
			right := operands[i](s)
			if !s.holds(operator, left, right) {
				return false
			}
			left = right
		}
		return true
	})
}

// precedence lists the binary operators from those that bind least.
var precedence = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expression {
	if level == len(precedence) {
		return p.filters(p.unary())
	}
	e := p.binary(level + 1)
	for p.sees(precedence[level]...) {
		left, operator, right := e, p.next().text, p.binary(level+1)
		e = counted(func(s *state) value { return s.operate(operator, left(s), right(s)) })
	}
	return e
}

func (p *parser) unary() expression {
	if !p.sees("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.nest()()
	operator, operand := p.next().text, p.unary()
	return counted(func(s *state) value { return s.operate(operator, 0, operand(s)) })
}

var keywords = map[string]value{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	switch t := p.peek(); {
	case t.kind == nameToken:
		name := p.name()
		if v, found := keywords[name]; found {
			return constant(v)
		}
		p.names[name] = true
		return func(s *state) value { return s.lookUp(name) }
	case t.kind == stringToken:
		var joined strings.Builder
		for p.peek().kind == stringToken {
			joined.WriteString(unquote(p.next().text))
		}
		return constant(Trust(joined.String()))
	case t.kind == numberToken:
		return constant(parseNumber(strings.ReplaceAll(p.next().text, "_", "")))
	case p.accept("("):
		if p.accept(")") {
			return listing(tupleKind, nil)
		}
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		var items []expression
		p.commaSeparated("]", func() { items = append(items, p.expression()) })
		return listing(plainList, items)
	case p.accept("{"):
		return p.mapping()
	}
	p.unexpected("a value")
	return nil
}

func parseNumber(text string) value {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	f, _ := strconv.ParseFloat(text, 64) // what is out of range becomes infinite, as in Python
	return f
}

func (p *parser) mapping() expression {
	var keys, values []expression
	p.commaSeparated("}", func() {
		keys = append(keys, p.expression())
		p.expect(":")
		values = append(values, p.expression())
	})
	return counted(func(s *state) value {
		m := &mapping{}
		for i, key := range keys {
			s.store(m, key(s), values[i](s))
		}
		return m
	})
}

// postfix parses the attributes, subscripts and calls that follow a value.
func (p *parser) postfix(e expression) expression {
	for {
		object := e
		switch {
		case p.accept("["):
			e = p.subscript(object)
		case p.accept("("):
			arguments := p.argumentsUntil(")")
			e = func(s *state) value { return s.call(object(s), arguments(s)) }
		case !p.accept("."):
			return e
		case p.peek().kind == numberToken:
			index := p.primary()
			e = func(s *state) value { return s.item(object(s), index(s)) }
		default:
			name := p.name()
			e = func(s *state) value { return s.attribute(object(s), name) }
		}
		e = counted(e)
	}
}

func (p *parser) subscript(object expression) expression {
	bounds := slices.Repeat([]expression{constant(nil)}, 3)
	colons := 0
	for ; ; colons++ {
		if !p.sees(":", "]") {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return func(s *state) value { return s.item(object(s), bounds[0](s)) }
	}
	return func(s *state) value { return s.slice(object(s), bounds[0](s), bounds[1](s), bounds[2](s)) }
}

func (p *parser) argumentsUntil(closing string) func(*state) arguments {
	var positional, named []expression
	var names []string
	p.commaSeparated(closing, func() {
		if p.peek().kind == nameToken && p.seesPair(p.peek().text, "=") {
			names = append(names, p.name())
			p.expect("=")
			named = append(named, p.expression())
		} else {
			positional = append(positional, p.expression())
		}
	})
	all := slices.Concat(positional, named)
	return func(s *state) arguments {
		s.allocate(len(all), itemBytes)
		values := make([]value, len(all))
		for i, e := range all {
			values[i] = e(s)
		}
		if len(all) <= 8 { // so few cannot add up, even in the deepest recursion
			s.bytes -= len(all) * itemBytes
		}
		return arguments{values[:len(positional)], names, values[len(positional):]}
	}
}

func noArguments(*state) arguments { return arguments{} }

// filters parses the filters and tests that follow a value.
func (p *parser) filters(e expression) expression {
	for {
		switch {
		case p.accept("|"):
			e = p.filter(e)
		case p.accept("is"):
			e = p.test(e)
		default:
			return e
		}
	}
}

// filter leaves it to the rendering to refuse an unknown name, since that may be in a branch that is never taken.
func (p *parser) filter(operand expression) expression {
	name, given := p.name(), noArguments
	if p.accept("(") {
		given = p.argumentsUntil(")")
	}
	return counted(func(s *state) value { return s.filter(name, operand(s), given(s)) })
}

func (p *parser) test(operand expression) expression {
	negate := p.accept("not")
	name, given := p.name(), noArguments
	if p.accept("(") {
		given = p.argumentsUntil(")")
	} else if p.sees("[", "{") || p.peek().kind != signToken && !p.sees("else", "or", "and", "if", "is") {
		argument := p.postfix(p.primary())
		given = func(s *state) arguments { return arguments{positional: []value{argument(s)}} }
	}
	return counted(func(s *state) value { return s.test(name, operand(s), given(s)) != negate })
}
