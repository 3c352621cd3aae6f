package jinja

import "time"

// A state is one rendering.
type state struct {
	scope *scope
	out   *builder
	now   time.Time
	line  int

	steps, maxSteps, bytes, maxBytes, depth int
}

// What is charged for an element of a list, an entry of a mapping or a variable, with the header of its value.
const itemBytes = 64

// work counts steps, each of which is about one operation on a small value.
func (s *state) work(steps int) {
	s.steps += steps
	if s.steps > s.maxSteps {
		fail("the template loops: it has not ended after %d steps", s.maxSteps)
	}
}

// scan counts reading some bytes.
func (s *state) scan(bytes int) { s.work(1 + bytes/8) }

// allocate counts memory before it is taken. Nothing is given back, so the count is above what is in use.
func (s *state) allocate(count, size int) {
	if size > 0 && count > (s.maxBytes-s.bytes)/size {
		fail("the template needs more memory than the limit of %d bytes", s.maxBytes)
	}
	s.bytes += count * size
}

// enter counts a step that recurses, and leave must follow it.
func (s *state) enter() {
	s.work(1)
	s.depth++
	if s.depth > maxDepth {
		fail("the template recurses: it is over %d levels deep", maxDepth)
	}
}

func (s *state) leave() { s.depth-- }

// A scope has the variables of the template, of one turn of a loop, or of one call of a macro.
type scope struct {
	parent    *scope
	variables map[string]value
}

func (c *scope) put(name string, v value) {
	if c.variables == nil {
		c.variables = map[string]value{}
	}
	c.variables[name] = v
}

func (s *state) set(name string, v value) {
	s.scan(len(name))
	if _, exists := s.scope.variables[name]; !exists {
		s.allocate(1, itemBytes)
	}
	s.scope.put(name, v)
}

func (s *state) lookUp(name string) value {
	for c := s.scope; c != nil; c = c.parent {
		s.scan(len(name))
		if v, found := c.variables[name]; found {
			return v
		}
	}
	if f, found := globals[name]; found {
		return f
	}
	return undefined{name}
}

// within runs body in a new scope inside parent.
func (s *state) within(parent *scope, body func()) {
	outer := s.scope
	s.work(4)
	s.scope = &scope{parent: parent}
	body()
	s.bytes -= itemBytes * len(s.scope.variables)
	s.scope.variables = nil // or a macro that was defined here would keep them
	s.scope = outer
}

// capture returns what body writes.
func (s *state) capture(body statement) Text {
	outer := s.out
	s.out = &builder{}
	body(s)
	written := s.out.text()
	s.out = outer
	return written
}
