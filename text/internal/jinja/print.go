package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// text is Python's str.
func (s *state) text(v value) Text {
	switch v := v.(type) {
	case Text:
		return v
	case undefined:
		return Text{}
	case int:
		return Trust(strconv.Itoa(v))
	}
	p := &printer{state: s, comma: ", ", colon: ": "}
	p.print(v, 0)
	return p.out.text()
}

// toJSON is the filter of transformers, which has the arguments of Python's json.dumps.
func (s *state) toJSON(v value, a arguments) Text {
	p := &printer{state: s, json: true, comma: ", ", colon: ": "}
	p.ascii, p.sorted = truthy(a.get(0, "ensure_ascii", false)), truthy(a.get(3, "sort_keys", false))
	if indent := a.get(1, "indent", nil); indent != nil {
		p.comma, p.indent, p.multiline = ",", s.indentation(indent).String, true
	}
	if separators := a.get(2, "separators", nil); separators != nil {
		p.comma, p.colon = asText(s.item(separators, 0)).String, asText(s.item(separators, 1)).String
	}
	p.print(v, 0)
	return p.out.text()
}

// indentation takes a string, or a number of spaces.
func (s *state) indentation(v value) Text {
	if !is[Text](v) {
		v = s.repeat(Trust(" "), asInt(v))
	}
	return asText(v)
}

// A printer writes values as JSON, or as Python's repr does.
type printer struct {
	*state
	out                            builder
	json, ascii, sorted, multiline bool
	comma, colon, indent           string
}

// either writes one of two spellings.
func (p *printer) either(python, json string) {
	if p.json {
		python = json
	}
	p.write(python)
}

func (p *printer) write(text string) { p.out.write(p.state, text) }

func (p *printer) print(v value, level int) {
	p.enter()
	defer p.leave()
	switch v := v.(type) {
	case nil:
		p.either("None", "null")
	case bool:
		p.either(capitalize(strconv.FormatBool(v)), strconv.FormatBool(v))
	case int:
		p.write(strconv.Itoa(v))
	case float64:
		p.write(formatFloat(v))
	case Text:
		p.quote(v.String)
	case *list:
		opening, closing := "[", "]"
		if v.kind == tupleKind && !p.json {
			opening, closing = "(", map[bool]string{true: ",)", false: ")"}[len(v.items) == 1]
		}
		p.members(opening, closing, v.items, level, func(item value) { p.print(item, level+1) })
	case *mapping:
		keys := v.keys
		if p.sorted {
			keys = slices.SortedFunc(slices.Values(keys), p.compare)
		}
		p.members("{", "}", keys, level, func(key value) {
			if p.json && !is[Text](key) {
				p.print(p.toJSON(key, arguments{}), level)
			} else {
				p.print(key, level)
			}
			p.write(p.colon)
			p.print(p.item(v, key), level+1)
		})
	default:
		wrongType(v, "a value that can be written")
	}
}

func (p *printer) members(opening, closing string, items []value, level int, member func(value)) {
	newLine := func(level int) {
		if !p.multiline || len(items) == 0 {
			return
		}
		p.write("\n")
		for range level {
			p.write(p.indent)
		}
	}
	p.write(opening)
	for i, item := range items {
		if i > 0 {
			p.write(p.comma)
		}
		newLine(level + 1)
		member(item)
	}
	newLine(level)
	p.write(closing)
}

func (p *printer) quote(text string) {
	quote := `"`
	if !p.json && (!strings.Contains(text, "'") || strings.Contains(text, `"`)) {
		quote = "'"
	}
	p.write(quote)
	written := 0
	for i, r := range text {
		if escaped := p.escape(r, rune(quote[0])); escaped != "" {
			p.out.write(p.state, text[written:i], escaped)
			_, size := utf8.DecodeRuneInString(text[i:])
			written = i + size
		}
	}
	p.out.write(p.state, text[written:], quote)
}

// escape returns "" for a character that stands for itself.
func (p *printer) escape(r, quote rune) string {
	switch {
	case r == quote || r == '\\':
		return `\` + string(r)
	case r >= ' ' && r <= '~':
		return ""
	case r == '\n' || r == '\r' || r == '\t' || p.json && (r == '\b' || r == '\f'):
		return strings.Trim(strconv.QuoteRune(r), "'")
	case p.json && r > ' ' && !p.ascii, !p.json && unicode.IsPrint(r):
		return ""
	case !p.json && r <= 0xFF:
		return fmt.Sprintf(`\x%02x`, r)
	case r <= 0xFFFF:
		return fmt.Sprintf(`\u%04x`, r)
	case p.json:
		high, low := utf16.EncodeRune(r)
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	}
	return fmt.Sprintf(`\U%08x`, r)
}

func formatFloat(f float64) string {
	if size := math.Abs(f); size >= 1e16 || size > 0 && size < 1e-4 || math.IsNaN(f) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// percentFormat is Python's format % values, for %s and %d.
func (s *state) percentFormat(format Text, values []value) Text {
	return s.substitute(format, percentField, func(field string) Text {
		if field == "%%" {
			return Trust("%")
		}
		if len(values) == 0 || field != "%s" && (field != "%d" || !is[int](values[0])) {
			fail("the format %q lacks its value or is not implemented", field)
		}
		v := values[0]
		values = values[1:]
		return s.text(v)
	})
}

// braceFormat is Python's format.format(a), without conversions and widths.
func (s *state) braceFormat(format Text, a arguments) Text {
	next := 0
	return s.substitute(format, braceField, func(field string) Text {
		if field == "{{" || field == "}}" {
			return Trust(field[:1])
		}
		name := field[1 : len(field)-1]
		position, err := strconv.ParseUint(name, 10, 16)
		if name == "" {
			position, next = uint64(next), next+1
		} else if err != nil {
			position = math.MaxInt32
		}
		s.work(len(a.names))
		v, given := a.find(int(position), name)
		if !given {
			fail("the format %.40q lacks its value or is not implemented", field)
		}
		return s.text(v)
	})
}
