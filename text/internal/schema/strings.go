package schema

import (
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

const (
	// February stops at the 28th, since leap years would need more than they are worth.
	datePattern = `[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`
	timePattern = `([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)`
	hostPattern = `([a-z0-9]{1,30}(-[a-z0-9]{1,30})?\.){1,3}[a-z]{2,12}`
)

// formats has a pattern for the usual values of each format. An empty one restricts nothing.
var formats = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": datePattern + "T" + timePattern,
	"duration":  `P(\d{1,6}[YMWD]|(\d{1,6}D)?T(\d{1,6}H(\d{1,6}M)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))`,
	"email":     `[\w+-]{1,30}(\.[\w+-]{1,15}){0,2}@` + hostPattern,
	"hostname":  hostPattern,
	"uri":       `https?://` + hostPattern + `(/[\w/.~=&?+-]{0,200})?`,
	"ipv4":      `((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`,
	"ipv6":      `([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}`,
	"uuid":      `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
	"password":  "", "binary": "", "int32": "", "int64": "", "float": "", "double": "",
}

var everyRune = []rune{0, unicode.MaxRune}

func (c *compiler) string(o *object) *rule {
	low, high := c.count(o, "minLength", 0), c.count(o, "maxLength", unbounded)
	pattern, _ := o.values["pattern"].(string)
	if format, _ := o.values["format"].(string); format != "" {
		usual, known := formats[format]
		switch {
		case !known:
			return c.fail("the format %q is not implemented", format)
		case usual != "" && pattern != "":
			return c.fail(`"format" beside "pattern" is not implemented`)
		case usual != "":
			pattern = "^(" + usual + ")$"
		}
	}
	content := repeat(c.anyChar, low, high)
	if pattern != "" {
		parsed, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil {
			return c.fail("the pattern is not in Go's syntax: %v", err)
		}
		content = c.search(parsed, low, high)
	}
	return all(literal(`"`), content, literal(`"`))
}

// search matches the strings, of low to high characters, in which a pattern is found.
func (c *compiler) search(pattern *syntax.Regexp, low, high int) *rule {
	if pattern.Op == syntax.OpAlternate || pattern.Op == syntax.OpCapture {
		r := either()
		for _, sub := range pattern.Sub {
			r.parts = append(r.parts, c.search(sub, low, high))
		}
		return r
	}
	parts := []*syntax.Regexp{pattern}
	if pattern.Op == syntax.OpConcat {
		parts = slices.Clone(pattern.Sub)
	}
	anything := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
	if parts[0].Op == syntax.OpBeginText {
		parts = parts[1:]
	} else {
		parts = slices.Insert(parts, 0, anything)
	}
	if last := len(parts) - 1; last >= 0 && parts[last].Op == syntax.OpEndText {
		parts = parts[:last]
	} else {
		parts = append(parts, anything)
	}
	whole := &syntax.Regexp{Op: syntax.OpConcat, Sub: parts}
	if !fitLength(whole, low, high) {
		return c.fail(`"minLength" or "maxLength" beside this pattern is not implemented; put the length in the pattern`)
	}
	return c.regexp(whole)
}

// counts returns how often a pattern repeats its part, if that is what it does.
func counts(pattern *syntax.Regexp) (low, high int, repeats bool) {
	switch pattern.Op {
	case syntax.OpStar:
		return 0, unbounded, true
	case syntax.OpPlus:
		return 1, unbounded, true
	case syntax.OpQuest:
		return 0, 1, true
	}
	return pattern.Min, pattern.Max, pattern.Op == syntax.OpRepeat
}

const endless = 1 << 31

// lengths returns the fewest and most characters that a pattern matches.
func lengths(pattern *syntax.Regexp) (shortest, longest int) {
	switch pattern.Op {
	case syntax.OpLiteral:
		return len(pattern.Rune), len(pattern.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return 1, 1
	}
	for i, sub := range pattern.Sub {
		low, high := lengths(sub)
		if pattern.Op == syntax.OpAlternate && i > 0 {
			shortest, longest = min(shortest, low), max(longest, high)
		} else {
			shortest, longest = shortest+low, longest+high
		}
	}
	if low, high, repeats := counts(pattern); repeats && high == unbounded {
		return shortest * low, endless
	} else if repeats {
		return shortest * low, min(longest*high, endless)
	}
	return shortest, longest
}

// fitLength reports whether all of a concatenation's matches have low to high characters. If they do not,
// it tries to make them, by bounding the last part that repeats one character.
func fitLength(whole *syntax.Regexp, low, high int) bool {
	fits := func() bool {
		shortest, longest := lengths(whole)
		return shortest >= low && (high == unbounded || longest <= high)
	}
	for i, part := range slices.Backward(whole.Sub) {
		if fits() {
			break
		}
		least, most, repeats := counts(part)
		if !repeats {
			continue
		}
		if shortest, longest := lengths(part.Sub[0]); shortest != 1 || longest != 1 {
			continue
		}
		whole.Sub[i] = &syntax.Regexp{Op: syntax.OpEmptyMatch}
		shortest, longest := lengths(whole)
		least = max(least, low-shortest)
		if room := high - longest; high != unbounded && (most == unbounded || most > room) {
			most = max(room, 0)
		}
		if most != unbounded && most < least {
			return false
		}
		whole.Sub[i] = &syntax.Regexp{Op: syntax.OpRepeat, Sub: part.Sub, Min: least, Max: most}
	}
	return fits()
}

func (c *compiler) regexp(pattern *syntax.Regexp) *rule {
	if !c.spend(1) {
		return either()
	}
	var parts []*rule
	for _, sub := range pattern.Sub {
		parts = append(parts, c.regexp(sub))
	}
	if low, high, repeats := counts(pattern); repeats {
		return repeat(parts[0], low, high)
	}
	switch pattern.Op {
	case syntax.OpConcat, syntax.OpCapture, syntax.OpEmptyMatch:
		return all(parts...)
	case syntax.OpAlternate, syntax.OpNoMatch:
		return either(parts...)
	case syntax.OpAnyChar:
		return c.anyChar
	case syntax.OpAnyCharNotNL: // JavaScript, whose patterns the standard uses, has three more line ends than Go
		return c.characters([]rune{0, '\n' - 1, '\n' + 1, '\r' - 1, '\r' + 1, 0x2027, 0x202a, unicode.MaxRune})
	case syntax.OpCharClass:
		return c.characters(pattern.Rune)
	case syntax.OpLiteral:
		for _, r := range pattern.Rune {
			cases := []rune{r, r}
			for other := unicode.SimpleFold(r); other != r && pattern.Flags&syntax.FoldCase != 0; other = unicode.SimpleFold(other) {
				cases = append(cases, other, other)
			}
			parts = append(parts, c.characters(cases))
		}
		return all(parts...)
	}
	return c.fail("%s is not implemented in the middle of a pattern", pattern)
}

// characters matches one character of a JSON string, from ranges that are given as pairs of first and last.
func (c *compiler) characters(ranges []rune) *rule {
	r := either()
	for bounds := range slices.Chunk(ranges, 2) {
		// These can stand for themselves, and within each all encodings are equally long.
		for _, plain := range [][2]rune{{' ', '!'}, {'#', '['}, {']', 0x7f}, {0x80, 0x7ff}, {0x800, 0xd7ff}, {0xe000, 0xffff}, {0x10000, unicode.MaxRune}} {
			if first, last := max(bounds[0], plain[0]), min(bounds[1], plain[1]); first <= last && c.spend(1) {
				r.parts = append(r.parts, encodings(utf8.AppendRune(nil, first), utf8.AppendRune(nil, last)))
			}
		}
		for i, escaped := range "\"\\\n\r\t\b\f" {
			if bounds[0] <= escaped && escaped <= bounds[1] {
				r.parts = append(r.parts, literal(`\`+`"\nrtbf`[i:i+1]))
			}
		}
	}
	if slices.Equal(ranges, everyRune) { // models that write ASCII need \u, but a lone surrogate is no character
		digit := between('0', '9')
		hex := either(digit, between('a', 'f'), between('A', 'F'))
		lead := either(all(either(digit, between('a', 'c'), between('e', 'f'), between('A', 'C'), between('E', 'F')), hex), all(either(literal("d"), literal("D")), between('0', '7')))
		r.parts = append(r.parts, all(literal(`\u`), lead, hex, hex))
	}
	return r
}

// encodings matches the UTF-8 sequences from first to last, which are equally long.
func encodings(first, last []byte) *rule {
	if len(first) == 1 {
		return between(first[0], last[0])
	}
	if first[0] == last[0] {
		return all(between(first[0], first[0]), encodings(first[1:], last[1:]))
	}
	lowest, highest := slices.Repeat([]byte{0x80}, len(first)-1), slices.Repeat([]byte{0xbf}, len(first)-1)
	r := either(all(between(first[0], first[0]), encodings(first[1:], highest)), all(between(last[0], last[0]), encodings(lowest, last[1:])))
	if first[0]+1 < last[0] {
		r.parts = append(r.parts, all(between(first[0]+1, last[0]-1), repeat(between(0x80, 0xbf), len(lowest), len(lowest))))
	}
	return r
}
