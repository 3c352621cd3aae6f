package jinja

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	percentField = regexp.MustCompile(`%-?.?`)
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)
	wordOfTitle  = regexp.MustCompile(`\pL+`)
	lineBreak    = regexp.MustCompile("\r\n|[\n\r\v\f\x1c-\x1e\u0085\u2028\u2029]")
)

// method returns one of Python's methods of an object, or nil. The sandbox has none that change their object.
func (s *state) method(object value, name string) function {
	s.scan(len(name))
	switch object := object.(type) {
	case Text:
		if method, found := textMethods[name]; found {
			return func(s *state, a arguments) value {
				s.scan(len(object.String))
				return method(s, object, a)
			}
		}
	case *mapping:
		return mappingMethod(object, name)
	}
	return nil
}

func mappingMethod(m *mapping, name string) function {
	switch name {
	case "keys":
		return func(*state, arguments) value { return &list{items: slices.Clip(m.keys)} }
	case "values":
		return func(*state, arguments) value { return &list{items: slices.Clip(m.values)} }
	case "items":
		return func(s *state, _ arguments) value { return &list{items: s.pairs(m)} }
	case "get":
		return func(s *state, a arguments) value {
			if v, found := s.load(m, a.get(0, "key", nil)); found {
				return v
			}
			return a.get(1, "default", nil)
		}
	}
	return nil
}

type textMethod func(s *state, t Text, a arguments) value

var textMethods map[string]textMethod

func init() { // the methods lead back to this table, so it cannot be an initializer
	textMethods = map[string]textMethod{
		"strip": stripping(true, true), "lstrip": stripping(true, false), "rstrip": stripping(false, true),
		"upper": changing(strings.ToUpper), "lower": changing(strings.ToLower), "capitalize": changing(capitalize),
		"title":      changing(func(text string) string { return wordOfTitle.ReplaceAllStringFunc(text, capitalize) }),
		"startswith": hasAffix(strings.HasPrefix), "endswith": hasAffix(strings.HasSuffix),
		"find": finding(strings.Index), "rfind": finding(strings.LastIndex),
		"isdigit": consistsOf(unicode.IsDigit), "isalpha": consistsOf(unicode.IsLetter), "isspace": consistsOf(isSpace),
		"split": splitting(false), "rsplit": splitting(true), "replace": replace,
		"splitlines": func(s *state, t Text, _ arguments) value { return &list{items: s.lines(t)} },
		"count":      func(_ *state, t Text, a arguments) value { return strings.Count(t.String, firstText(a)) },
		"join":       func(s *state, t Text, a arguments) value { return s.join(s.elements(a.get(0, "", nil)), t) },
		"format":     func(s *state, t Text, a arguments) value { return s.braceFormat(t, a) },
		"removeprefix": func(s *state, t Text, a arguments) value {
			return s.cut(t, len(t.String)-len(strings.TrimPrefix(t.String, firstText(a))), len(t.String))
		},
		"removesuffix": func(s *state, t Text, a arguments) value {
			return s.cut(t, 0, len(strings.TrimSuffix(t.String, firstText(a))))
		},
	}
}

// firstText returns the one argument of a method whose optional ones are not implemented.
func firstText(a arguments) string {
	if len(a.positional) != 1 {
		fail("a string's method has %d arguments, and is implemented for 1", len(a.positional))
	}
	return asText(a.positional[0]).String
}

// isSpace is Python's, which also has four of ASCII's separators.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

func capitalize(text string) string {
	_, size := utf8.DecodeRuneInString(text)
	return strings.ToTitle(text[:size]) + strings.ToLower(text[size:])
}

func changing(change func(string) string) textMethod {
	return func(s *state, t Text, _ arguments) value { return s.mapped(t, change) }
}

func stripping(left, right bool) textMethod {
	return func(s *state, t Text, a arguments) value {
		strips := isSpace
		if characters := a.get(0, "chars", nil); characters != nil {
			strips = func(r rune) bool {
				s.scan(len(asText(characters).String))
				return strings.ContainsRune(asText(characters).String, r)
			}
		}
		start, end := 0, len(t.String)
		if left {
			start = end - len(strings.TrimLeftFunc(t.String, strips))
		}
		if right {
			end = start + len(strings.TrimRightFunc(t.String[start:], strips))
		}
		return s.cut(t, start, end)
	}
}

func hasAffix(has func(text, affix string) bool) textMethod {
	return func(s *state, t Text, a arguments) value {
		choices, several := a.get(0, "", nil).(*list)
		if !several {
			return has(t.String, firstText(a))
		}
		return slices.ContainsFunc(choices.items, func(affix value) bool {
			s.scan(len(asText(affix).String))
			return has(t.String, asText(affix).String)
		})
	}
}

func finding(index func(text, part string) int) textMethod {
	return func(_ *state, t Text, a arguments) value {
		if i := index(t.String, firstText(a)); i >= 0 {
			return utf8.RuneCountInString(t.String[:i])
		}
		return -1
	}
}

func consistsOf(class func(rune) bool) textMethod {
	return func(_ *state, t Text, _ arguments) value {
		return t.String != "" && strings.TrimLeftFunc(t.String, class) == ""
	}
}

func splitting(fromRight bool) textMethod {
	return func(s *state, t Text, a arguments) value {
		separator, limit := a.get(0, "sep", nil), asInt(a.get(1, "maxsplit", -1))
		switch {
		case separator == nil && fromRight && limit >= 0:
			fail("rsplit with a limit is implemented only with a separator")
		case separator == nil:
			return &list{items: s.fields(t, limit)}
		case asText(separator).String == "":
			fail("the separator is empty")
		}
		return &list{items: s.split(t, asText(separator).String, limit, fromRight)}
	}
}

// part returns some of a text as an element of a list.
func (s *state) part(t Text, start, end int) value {
	s.allocate(1, itemBytes)
	return s.cut(t, start, end)
}

// split cuts a text at up to limit separators, or at all of them if that is negative.
func (s *state) split(t Text, separator string, limit int, fromRight bool) (parts []value) {
	start, end := 0, len(t.String)
	for ; limit != 0 && strings.Contains(t.String[start:end], separator); limit-- {
		if fromRight {
			at := strings.LastIndex(t.String[:end], separator)
			parts, end = append(parts, s.part(t, at+len(separator), end)), at
		} else {
			at := start + strings.Index(t.String[start:], separator)
			parts, start = append(parts, s.part(t, start, at)), at+len(separator)
		}
	}
	parts = append(parts, s.part(t, start, end))
	if fromRight {
		slices.Reverse(parts)
	}
	return parts
}

// fields is like split for runs of white space.
func (s *state) fields(t Text, limit int) (parts []value) {
	for end := 0; ; limit-- {
		start := len(t.String) - len(strings.TrimLeftFunc(t.String[end:], isSpace))
		if start == len(t.String) {
			return parts
		}
		end = start + strings.IndexFunc(t.String[start:], isSpace)
		if end < start || limit == 0 {
			end = len(t.String)
		}
		parts = append(parts, s.part(t, start, end))
	}
}

func (s *state) lines(t Text) (lines []value) {
	s.work(len(t.String))
	for start := 0; start < len(t.String); {
		found := lineBreak.FindStringIndex(t.String[start:])
		if found == nil {
			return append(lines, s.part(t, start, len(t.String)))
		}
		lines, start = append(lines, s.part(t, start, start+found[0])), start+found[1]
	}
	return lines
}

func replace(s *state, t Text, a arguments) value {
	old, replacement := s.text(a.get(0, "old", nil)).String, s.text(a.get(1, "new", nil))
	if old == "" {
		fail("replacing the empty string is not implemented")
	}
	return s.join(s.split(t, old, asInt(a.get(2, "count", -1)), false), replacement)
}

func (s *state) join(items []value, separator Text) Text {
	if len(items) == 1 {
		return s.text(items[0])
	}
	joined := &builder{}
	for i, item := range items {
		if i > 0 {
			joined.add(s, separator)
		}
		joined.add(s, s.text(item))
	}
	return joined.text()
}

// substitute replaces each match of a pattern that matches nothing empty.
func (s *state) substitute(t Text, pattern *regexp.Regexp, replacement func(match string) Text) Text {
	s.work(len(t.String))
	out := &builder{}
	for start := 0; ; {
		found := pattern.FindStringIndex(t.String[start:])
		if found == nil {
			out.add(s, s.cut(t, start, len(t.String)))
			return out.text()
		}
		out.add(s, s.cut(t, start, start+found[0]), replacement(t.String[start+found[0]:start+found[1]]))
		start += found[1]
	}
}
