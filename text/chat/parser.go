package chat

import (
	"slices"
	"strings"
	"unicode"
)

// A markPair stands around a model's reasoning.
type markPair struct{ start, end string }

// ending is the end with the white space that models put around it.
func (m markPair) ending() string { return "\n" + m.end + "\n\n" }

var thinkingMarks = []markPair{{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}}

var callStarts = []string{hermesStart, llamaStart, mistralStart}

// marks are the special tokens that mean something in a reply.
var marks = slices.Concat(callStarts, []string{hermesEnd, mistralID, mistralArgs})

// A Parser splits a reply into its parts while it is being written. It is for one goroutine and one reply.
//
// It knows reasoning between <think> and </think>, and tool calls in the forms of Hermes and Qwen, of Llama 3 and of
// Mistral. Calls come when the reply is complete. What looks like a call but is none is passed on as content.
type Parser struct {
	prompt *Prompt
	stage  stage
	// held is text that cannot be passed on until more is known. Its first checked bytes have no mark.
	held    []byte
	checked int
	// thinkingEnd is the mark that ends the reasoning.
	thinkingEnd string
	// trimming means that white space is dropped until something else comes.
	trimming          bool
	begun, hasThought bool
}

type stage uint8

const (
	starting stage = iota
	thinking
	answering
	calling
)

// NewParser returns a parser for a reply to the prompt.
func (p *Prompt) NewParser() *Parser {
	parser := &Parser{prompt: p, held: []byte(p.opening)}
	if p.Schema != nil {
		parser.stage = calling
	}
	return parser
}

// Add takes the next token with its text, which is empty for a special token, and returns the text that it settles.
func (p *Parser) Add(id int32, text string) Message {
	if !p.begun && strings.HasPrefix(text, " ") { // SentencePiece puts a space before a text, and takes it off again
		if alone, err := p.prompt.tokenizer.Decode([]int32{id}, false); err == nil && !strings.HasPrefix(alone, " ") {
			text = text[1:]
		}
	}
	p.held, p.begun = append(p.held, text...), true
	if p.prompt.tokenizer.IsSpecial(id) {
		token, _ := p.prompt.tokenizer.Token(id)
		if p.isMark(token) && !strings.HasSuffix(text, token) {
			p.held = append(p.held, token...)
		}
	}
	var settled Message
	for passedMark := true; passedMark; {
		passedMark = p.advance(&settled)
	}
	return settled
}

func (p *Parser) isMark(token string) bool {
	for _, m := range thinkingMarks {
		if p.stage == starting && token == m.start || p.stage == thinking && token == m.end {
			return true
		}
	}
	return p.prompt.tools != nil && slices.Contains(marks, token)
}

// Finish ends the reply, and returns the text that was held back and the tool calls.
func (p *Parser) Finish() Message {
	rest := string(p.held)
	p.held, p.checked = nil, 0
	switch p.stage {
	case thinking:
		return Message{Reasoning: strings.TrimRightFunc(rest, unicode.IsSpace)}
	case calling:
		return p.prompt.parseCalls(rest)
	}
	return Message{Content: rest}
}

// advance moves what is settled from held to a message, and reports whether the stage has changed.
func (p *Parser) advance(settled *Message) bool {
	if p.trimming {
		p.held = []byte(strings.TrimLeftFunc(string(p.held), unicode.IsSpace))
		p.trimming = len(p.held) == 0
	}
	switch {
	case p.stage == starting:
		return p.start()
	case p.stage == thinking:
		text, found := p.takeUntil([]string{p.thinkingEnd})
		settled.Reasoning += text
		if found {
			p.held, p.stage, p.trimming = p.held[strings.Index(string(p.held), p.thinkingEnd)+len(p.thinkingEnd):], starting, true
		}
		return found
	case p.stage == answering && p.prompt.tools == nil:
		settled.Content, p.held = string(p.held), p.held[:0]
	case p.stage == answering:
		text, found := p.takeUntil(callStarts)
		settled.Content = text
		if found {
			p.stage = calling
		}
	}
	return false
}

// start decides what the reply, or its part after the reasoning, starts with.
func (p *Parser) start() (decided bool) {
	mayThink := p.prompt.thinks && !p.hasThought
	text := strings.TrimLeftFunc(string(p.held[p.checked:]), unicode.IsSpace)
	p.checked = len(p.held) - len(text)
	if text == "" && (mayThink || p.prompt.tools != nil) {
		return false
	}
	for _, m := range thinkingMarks {
		if rest, found := strings.CutPrefix(text, m.start); found && mayThink {
			p.held, p.checked, p.stage, p.thinkingEnd, p.trimming, p.hasThought = []byte(rest), 0, thinking, m.end, true, true
			return true
		}
		if mayThink && strings.HasPrefix(m.start, text) {
			return false
		}
	}
	p.stage, p.checked = answering, 0
	if p.prompt.tools != nil && strings.HasPrefix(text, "{") { // Llama 3 writes a call with no mark
		p.stage = calling
	}
	return true
}

// takeUntil takes the text before the first of some marks. It leaves the white space before a mark,
// and an end that may yet become one.
func (p *Parser) takeUntil(marks []string) (text string, found bool) {
	fresh := string(p.held[p.checked:])
	end := 0
	for ; end < len(fresh); end++ {
		rest := fresh[end:]
		found = slices.ContainsFunc(marks, func(mark string) bool { return strings.HasPrefix(rest, mark) })
		if found || slices.ContainsFunc(marks, func(mark string) bool { return strings.HasPrefix(mark, rest) }) {
			break
		}
	}
	taken := len(strings.TrimRightFunc(fresh[:end], unicode.IsSpace))
	if taken > 0 {
		taken += p.checked
	}
	text, p.held, p.checked = string(p.held[:taken]), p.held[taken:], p.checked+end-taken
	if found {
		p.checked = 0
	}
	return text, found
}
