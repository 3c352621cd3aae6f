package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endOfTemplate tokenKind = iota
	literalText
	nameToken
	stringToken
	numberToken
	signToken // an operator, a bracket, or the start or end of a tag
)

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	tagStart = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart = regexp.MustCompile(`^\s*raw\s*(?:-%\}\s*|%\})`)
	rawEnd   = regexp.MustCompile(`(\{%[-+]?)\s*endraw\s*([-+]?%\})`)
	// word has a group for each kind of token from nameToken on.
	word = regexp.MustCompile(`^(?:([A-Za-z_]\w*)|(?s:('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))|` +
		`(\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?)|(\*\*|//|[=!<>]=|[-+*/%~<>=|.,:()\[\]{}]))`)
)

// A lexer has the settings trim_blocks and lstrip_blocks, as in transformers.
type lexer struct {
	source string
	at     int
	line   *int
	tokens []token
}

func lex(source string, line *int) []token {
	if !utf8.ValidString(source) {
		fail("it is not UTF-8")
	}
	l := &lexer{source: strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n"), line: line}
	*line = 1
	for {
		found := tagStart.FindStringIndex(l.rest())
		if found == nil {
			l.emit(literalText, l.take(len(l.rest())))
			l.emit(endOfTemplate, "")
			return l.tokens
		}
		opening := l.rest()[found[0]:found[1]]
		l.textBefore(found[0], opening)
		l.take(len(opening))
		switch {
		case opening[1] == '#':
			l.comment()
		case opening[1] == '{':
			l.tag("{{", "}}")
		case rawStart.MatchString(l.rest()):
			l.raw()
		default:
			l.tag("{%", "%}")
		}
	}
}

func (l *lexer) rest() string { return l.source[l.at:] }

func (l *lexer) take(length int) string {
	taken := l.rest()[:length]
	l.at += length
	*l.line += strings.Count(taken, "\n")
	return taken
}

func (l *lexer) skipSpace() { l.take(len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isSpace))) }

func (l *lexer) emit(kind tokenKind, text string) {
	if len(l.tokens) == maxTokens {
		fail("it has more words and signs than the limit of %d", maxTokens)
	}
	if kind != literalText || text != "" {
		l.tokens = append(l.tokens, token{kind, text, *l.line})
	}
}

// textBefore emits the text before a tag, without the white space that the tag removes.
func (l *lexer) textBefore(length int, opening string) {
	startsLine := l.at == 0 || l.source[l.at-1] == '\n'
	text := l.take(length)
	lastLine := strings.LastIndexByte(text, '\n') + 1
	switch {
	case strings.HasSuffix(opening, "-"):
		text = strings.TrimRightFunc(text, isSpace)
	case strings.HasSuffix(opening, "+") || opening == "{{":
	case (lastLine > 0 || startsLine) && strings.TrimFunc(text[lastLine:], isSpace) == "":
		text = text[:lastLine]
	}
	l.emit(literalText, text)
}

// after skips the white space that the end of a tag removes.
func (l *lexer) after(closing string) {
	if closing[0] == '-' {
		l.skipSpace()
	} else if closing[0] != '+' && closing != "}}" && strings.HasPrefix(l.rest(), "\n") {
		l.take(1)
	}
}

func (l *lexer) comment() {
	end := strings.Index(l.rest(), "#}")
	if end < 0 {
		fail("a comment has no end")
	}
	comment := l.take(end + 2)
	l.after(comment[max(len(comment)-3, 0):])
}

func (l *lexer) raw() {
	l.take(len(rawStart.FindString(l.rest())))
	found := rawEnd.FindStringSubmatchIndex(l.rest())
	if found == nil {
		fail("raw has no endraw")
	}
	opening, closing := l.rest()[found[2]:found[3]], l.rest()[found[4]:found[5]]
	l.textBefore(found[0], opening)
	l.take(found[1] - found[0])
	l.after(closing)
}

func (l *lexer) tag(opening, closing string) {
	l.emit(signToken, opening)
	for braces := 0; ; {
		l.skipSpace()
		for _, end := range []string{closing, "-" + closing, "+" + closing} {
			if braces == 0 && strings.HasPrefix(l.rest(), end) {
				l.emit(signToken, closing)
				l.after(l.take(len(end)))
				return
			}
		}
		found := word.FindStringSubmatch(l.rest())
		if found == nil {
			fail("expected %s, and found %.20q", closing, l.rest())
		}
		kind := nameToken
		for found[kind-nameToken+1] == "" {
			kind++
		}
		l.emit(kind, found[0])
		switch l.take(len(found[0])) {
		case "{":
			braces++
		case "}":
			braces--
		}
	}
}

// unquote reads a string with Python's escapes, in which an unknown one stands for itself.
func unquote(quoted string) string {
	var out strings.Builder
	for rest := quoted[1 : len(quoted)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, 0)
		switch {
		case err == nil:
			out.WriteRune(r)
		case rest[1] == '\'' || rest[1] == '"':
			out.WriteByte(rest[1])
			tail = rest[2:]
		case rest[1] == '\n':
			tail = rest[2:]
		default:
			out.WriteByte('\\')
			tail = rest[1:]
		}
		rest = tail
	}
	return out.String()
}
