package jinja

import "slices"

// A parser turns tokens straight into the functions that run them.
type parser struct {
	tokens  []token
	line    int
	nesting int
	inLoop  bool
	names   map[string]bool
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.peek()
	p.line = t.line
	if t.kind != endOfTemplate {
		p.tokens = p.tokens[1:]
	}
	return t
}

// sees reports whether the next token is one of some signs or keywords.
func (p *parser) sees(words ...string) bool {
	t := p.peek()
	return (t.kind == signToken || t.kind == nameToken) && slices.Contains(words, t.text)
}

// seesPair is like sees for the next two tokens.
func (p *parser) seesPair(first, second string) bool {
	return p.sees(first) && p.tokens[1].kind != literalText && p.tokens[1].text == second
}

func (p *parser) accept(word string) bool {
	if !p.sees(word) {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		p.unexpected(word)
	}
}

func (p *parser) unexpected(wanted string) {
	t := p.next()
	if t.kind == endOfTemplate {
		fail("expected %s, but the template ends", wanted)
	}
	fail("expected %s, and found %.20q", wanted, t.text)
}

func (p *parser) name() string {
	if p.peek().kind != nameToken {
		p.unexpected("a name")
	}
	return p.next().text
}

// commaSeparated calls item for each item up to a closing sign, which it consumes.
func (p *parser) commaSeparated(closing string, item func()) {
	for !p.accept(closing) {
		item()
		if !p.sees(closing) {
			p.expect(",")
		}
	}
}

// nest counts a level of recursion, and returns what ends it.
func (p *parser) nest() (unnest func()) {
	p.nesting++
	if p.nesting > maxNesting {
		fail("it is nested over %d levels deep", maxNesting)
	}
	return func() { p.nesting-- }
}
