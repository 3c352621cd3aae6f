package jinja

import (
	"slices"
	"strings"
)

// A statement runs, and says how the loop around it goes on.
type statement func(*state) flow

type flow uint8

const (
	proceed flow = iota
	breakLoop
	continueLoop
)

// block parses statements up to a tag that starts with one of the ends, and returns which. With no ends,
// it parses the rest of the template.
func (p *parser) block(ends ...string) (body statement, end string) {
	defer p.nest()()
	var list []statement
	var lines []int
	body = func(s *state) (f flow) {
		s.enter()
		for i := 0; i < len(list) && f == proceed; i++ {
			s.work(1)
			s.line = lines[i]
			f = list[i](s)
		}
		s.leave()
		return f
	}
	for {
		t := p.next()
		lines = append(lines, t.line)
		switch {
		case t.kind == endOfTemplate && ends == nil:
			return body, ""
		case t.kind == endOfTemplate:
			p.unexpected(strings.Join(ends, " or "))
		case t.kind == literalText:
			list = append(list, printing(constant(Trust(t.text))))
		case t.text == "{{":
			list = append(list, printing(p.tuple(p.expression)))
			p.expect("}}")
		case p.sees(ends...):
			return body, p.next().text
		default:
			list = append(list, p.statement())
			p.expect("%}")
		}
	}
}

// body parses the end of the tag that is open, and the block that follows it.
func (p *parser) body(ends ...string) (statement, string) {
	p.expect("%}")
	return p.block(ends...)
}

// capturedBody parses a block whose output becomes a value, so that it cannot end a loop around it.
func (p *parser) capturedBody(end string) expression {
	inLoop := p.inLoop
	p.inLoop = false
	body, _ := p.body(end)
	p.inLoop = inLoop
	return func(s *state) (v value) {
		s.within(s.scope, func() { v = s.capture(body) })
		return v
	}
}

func printing(e expression) statement {
	return func(s *state) flow {
		written := s.text(e(s))
		s.out.add(s, written)
		return proceed
	}
}

// statement parses all but the last "%}" of a statement.
func (p *parser) statement() statement {
	switch keyword := p.name(); keyword {
	case "if":
		return p.ifStatement()
	case "for":
		return p.forStatement()
	case "set":
		return p.setStatement()
	case "with":
		return p.withStatement()
	case "macro":
		name := p.name()
		macro := p.macro(name, "endmacro")
		return func(s *state) flow {
			s.set(name, macro(s))
			return proceed
		}
	case "filter":
		var body expression
		filtered := p.filters(p.filter(func(s *state) value { return body(s) }))
		body = p.capturedBody("endfilter")
		return printing(filtered)
	case "generation": // with which transformers marks the assistant's words for training
		return printing(p.capturedBody("endgeneration"))
	case "break", "continue":
		if !p.inLoop {
			fail("%s is outside a loop", keyword)
		}
		f := map[string]flow{"break": breakLoop, "continue": continueLoop}[keyword]
		return func(*state) flow { return f }
	default:
		fail("the tag %.40q is out of place or not implemented", keyword)
		return nil
	}
}

func (p *parser) ifStatement() statement {
	var conditions []expression
	var bodies []statement
	for end := "elif"; end != "endif"; {
		condition, ends := constant(true), []string{"endif"}
		if end == "elif" {
			condition, ends = p.tuple(p.or), []string{"elif", "else", "endif"}
		}
		var body statement
		body, end = p.body(ends...)
		conditions, bodies = append(conditions, condition), append(bodies, body)
	}
	return func(s *state) flow {
		for i, condition := range conditions {
			if truthy(condition(s)) {
				return bodies[i](s)
			}
		}
		return proceed
	}
}

// target parses what a loop or an assignment sets, and returns what sets it.
func (p *parser) target() func(*state, value) {
	bracketed := p.accept("(")
	names := []string{p.name()}
	if !bracketed && p.accept(".") {
		attribute := plain(p.name())
		return func(s *state, v value) {
			namespace, ok := s.lookUp(names[0]).(*namespace)
			if !ok {
				fail("%s is not a namespace, so its attributes cannot be set", names[0])
			}
			s.store(&namespace.mapping, attribute, v)
		}
	}
	for p.accept(",") {
		names = append(names, p.name())
	}
	if bracketed {
		p.expect(")")
	}
	return func(s *state, v value) {
		values := []value{v}
		if len(names) > 1 {
			values = s.elements(v)
		}
		if len(values) != len(names) {
			fail("%d values cannot be unpacked into %d names", len(values), len(names))
		}
		for i, name := range names {
			s.set(name, values[i])
		}
	}
}

func (p *parser) forStatement() statement {
	assign := p.target()
	p.expect("in")
	sequence := p.tuple(p.or)
	var condition expression
	if p.accept("if") {
		condition = p.expression()
	}
	inLoop := p.inLoop
	p.inLoop = true
	body, end := p.body("else", "endfor")
	p.inLoop = inLoop
	otherwise := func(*state) flow { return proceed }
	if end == "else" {
		otherwise, _ = p.body("endfor")
	}
	return func(s *state) (f flow) {
		l := &loop{items: s.elements(sequence(s))}
		if condition != nil {
			l.items = s.keep(l.items, func(item value) (passes bool) {
				s.within(s.scope, func() {
					assign(s, item)
					passes = truthy(condition(s))
				})
				return passes
			})
		}
		if len(l.items) == 0 {
			s.within(s.scope, func() { f = otherwise(s) })
			return f
		}
		for i := 0; i < len(l.items) && f != breakLoop; i++ {
			l.index = i
			s.within(s.scope, func() {
				assign(s, l.items[i])
				s.set("loop", l)
				f = body(s)
			})
		}
		return proceed
	}
}

func (p *parser) setStatement() statement {
	assign := p.target()
	var source expression
	if p.accept("=") {
		source = p.tuple(p.expression)
	} else {
		var body expression
		source = p.filters(func(s *state) value { return body(s) })
		body = p.capturedBody("endset")
	}
	return func(s *state) flow {
		assign(s, source(s))
		return proceed
	}
}

func (p *parser) withStatement() statement {
	assignments := p.argumentsUntil("%}")
	body, _ := p.block("endwith")
	return func(s *state) (f flow) {
		a := assignments(s)
		s.within(s.scope, func() {
			for i, name := range a.names {
				s.set(name, a.named[i])
			}
			f = body(s)
		})
		return f
	}
}

// macro parses a macro's parameters and body, and returns what makes the function.
func (p *parser) macro(name, end string) expression {
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.commaSeparated(")", func() {
		parameter := p.name()
		fallback := constant(undefined{parameter})
		if p.accept("=") {
			fallback = p.expression()
		}
		parameters, defaults = append(parameters, parameter), append(defaults, fallback)
	})
	body := p.capturedBody(end)
	return func(s *state) value {
		home := s.scope
		s.allocate(maxNesting, itemBytes) // for the scopes that it keeps
		return function(func(s *state, a arguments) (result value) {
			s.work(len(parameters) * len(a.names))
			unknown := slices.ContainsFunc(a.names, func(name string) bool { return !slices.Contains(parameters, name) })
			if unknown || len(a.positional) > len(parameters) {
				fail("the macro %s takes only the arguments %q", name, parameters)
			}
			s.within(home, func() {
				for i, parameter := range parameters {
					v, given := a.find(i, parameter)
					if !given {
						v = defaults[i](s)
					}
					s.set(parameter, v)
				}
				result = body(s)
			})
			return result
		})
	}
}
