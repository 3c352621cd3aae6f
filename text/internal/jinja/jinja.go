// Package jinja renders the Jinja templates that come with chat models, as the sandbox in transformers does.
//
// A template comes from whoever published a model, and the Go libraries for Jinja can neither stop one that loops
// nor survive one that recurses without end. This interpreter counts its steps, its memory and its depth. It also
// follows which bytes of the result the template wrote itself, and which came from its variables.
package jinja

import (
	"errors"
	"fmt"
	"time"
)

// The limits of a template's source, and of one rendering. The largest published templates use about a tenth of each.
const (
	maxSourceBytes = 256 << 10
	maxTokens      = 1 << 15
	maxNesting     = 100

	maxDepth = 1000
	// A rendering gets these, and more for each byte of its variables.
	baseSteps, stepsPerByte = 4 << 20, 64
	baseBytes, bytesPerByte = 2 << 20, 12
)

// ErrRaised is wrapped by the error for a template that has called raise_exception.
var ErrRaised = errors.New("the template refuses")

// A Template is safe for concurrent use.
type Template struct {
	body  statement
	names map[string]bool
}

// A failure is the panic that carries an error out of the parser or the interpreter.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func catch(line *int, err *error) {
	switch f := recover().(type) {
	case nil:
	case failure:
		*err = f.error
		if *line > 0 && !errors.Is(f.error, ErrRaised) {
			*err = fmt.Errorf("line %d: %w", *line, f.error)
		}
	default:
		panic(f)
	}
}

// Parse compiles a template.
func Parse(source string) (_ *Template, err error) {
	p := &parser{names: map[string]bool{}}
	defer catch(&p.line, &err)
	if len(source) > maxSourceBytes {
		fail("it has %d bytes, and the limit is %d", len(source), maxSourceBytes)
	}
	p.tokens = lex(source, &p.line)
	body, _ := p.block()
	return &Template{body, p.names}, nil
}

// Reads reports whether the template mentions a variable.
func (t *Template) Reads(name string) bool { return t.names[name] }

// Render runs the template. A variable is a string, a [Text], an [Object], a []any of such values, or anything that
// package json can encode. Now is the time that strftime_now writes.
func (t *Template) Render(variables Object, now time.Time) (_ Text, err error) {
	s := &state{now: now, scope: &scope{}, out: &builder{}}
	defer catch(&s.line, &err)
	in := &importer{}
	for _, v := range variables {
		s.scope.put(v.Name, in.value(v.Value))
	}
	s.maxSteps, s.maxBytes = baseSteps+stepsPerByte*in.size, baseBytes+bytesPerByte*in.size
	t.body(s)
	return s.out.text().merged(), nil
}
