package jinja

import (
	"cmp"
	"slices"
	"strings"
)

// A Text is a string that knows which of its bytes the template wrote.
type Text struct {
	String string
	// Trusted is in order. In the result of a rendering, no two spans touch.
	Trusted []Span

	// from, if set, started with this text. While nothing more has been added to it, it can be extended in
	// place, so that a template which builds its result piece by piece takes linear time.
	from *builder
}

// A Span is the bytes String[Start:End].
type Span struct{ Start, End int }

// Trust returns a text that counts as the template's own.
func Trust(s string) Text {
	if s == "" {
		return Text{}
	}
	return Text{String: s, Trusted: []Span{{0, len(s)}}}
}

func plain(s string) Text { return Text{String: s} }

func (t Text) merged() Text {
	var spans []Span
	for _, span := range t.Trusted {
		if last := len(spans) - 1; last >= 0 && spans[last].End == span.Start {
			spans[last].End = span.End
		} else {
			spans = append(spans, span)
		}
	}
	return Text{String: t.String, Trusted: spans}
}

const spanBytes = 16

func (s *state) cut(t Text, start, end int) Text {
	if start == 0 && end == len(t.String) {
		return t
	}
	part := plain(t.String[start:end])
	first, _ := slices.BinarySearchFunc(t.Trusted, start+1, func(span Span, at int) int { return cmp.Compare(span.End, at) })
	for _, span := range t.Trusted[first:] {
		if span.Start >= end || start == end {
			break
		}
		s.allocate(2, spanBytes)
		part.Trusted = append(part.Trusted, Span{max(span.Start, start) - start, min(span.End, end) - start})
	}
	return part
}

// mapped returns a text after a change that may move its bytes, so it is trusted only if all of it was.
func (s *state) mapped(t Text, change func(string) string) Text {
	s.allocate(len(t.String), 2)
	s.work(len(t.Trusted))
	if slices.Equal(t.merged().Trusted, []Span{{0, len(t.String)}}) {
		return Trust(change(t.String))
	}
	return plain(change(t.String))
}

type builder struct {
	bytes   strings.Builder
	trusted []Span
}

func (b *builder) add(s *state, texts ...Text) {
	for _, t := range texts {
		s.work(1)
		s.allocate(len(t.String)+spanBytes*len(t.Trusted), 1)
		for _, span := range t.Trusted {
			b.trusted = append(b.trusted, Span{b.bytes.Len() + span.Start, b.bytes.Len() + span.End})
		}
		b.bytes.WriteString(t.String)
	}
}

func (b *builder) write(s *state, parts ...string) {
	for _, part := range parts {
		b.add(s, plain(part))
	}
}

func (b *builder) text() Text { return Text{b.bytes.String(), b.trusted, b} }

func (s *state) concatenate(left, right Text) Text {
	b := left.from
	if b == nil || b.bytes.Len() != len(left.String) {
		b = &builder{}
		b.add(s, left)
	}
	b.add(s, right)
	return b.text()
}
