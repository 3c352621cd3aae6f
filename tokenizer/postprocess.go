package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// A postProcessor says which special tokens go around the texts, and whether offsets leave out white space.
type postProcessor struct {
	single, pair []templateItem
	trim         bool
	keepsPrefix  bool // one space before the first token is not trimmed, as the pre-tokenizer may have added it
}

// A templateItem is the tokens of a text, or one special token if sequence is -1.
type templateItem struct {
	sequence   int8
	id, typeID int32
}

func (p *postProcessor) template(pair bool) []templateItem {
	if pair {
		return p.pair
	}
	return p.single
}

func newPostProcessor(s Step) (postProcessor, error) {
	first, second := templateItem{}, templateItem{sequence: 1, typeID: 1}
	p := postProcessor{single: []templateItem{first}, pair: []templateItem{first, second}}
	steps, err := s.flatten("processors")
	templates := 0
	for _, step := range steps {
		settings := struct {
			Cls, Sep    [2]any
			Trim        bool `json:"trim_offsets"`
			PrefixSpace bool `json:"add_prefix_space"`
		}{Trim: true, PrefixSpace: true}
		if err := step.read(&settings); err != nil {
			return p, err
		}
		switch step["type"] {
		case "BertProcessing", "RobertaProcessing":
			clsID, hasCls := settings.Cls[1].(float64)
			sepID, hasSep := settings.Sep[1].(float64)
			if !hasCls || !hasSep || clsID < 0 || sepID < 0 {
				return p, errors.New("cls and sep must each be a token and its id")
			}
			cls, sep := templateItem{-1, int32(clsID), 0}, templateItem{-1, int32(sepID), 0}
			p.single, p.pair = []templateItem{cls, first, sep}, []templateItem{cls, first, sep, second, {-1, sep.id, 1}}
			if step["type"] == "RobertaProcessing" {
				p.pair = []templateItem{cls, first, sep, sep, {sequence: 1}, sep}
				p.trim, p.keepsPrefix = settings.Trim, settings.PrefixSpace
			}
			templates++
		case "TemplateProcessing":
			if err := p.readTemplates(step); err != nil {
				return p, err
			}
			templates++
		case "ByteLevel":
			if settings.Trim {
				p.trim, p.keepsPrefix = true, settings.PrefixSpace
			}
		default:
			return p, unsupported(step["type"])
		}
	}
	if templates > 1 {
		return p, unsupported("a Sequence that adds special tokens twice")
	}
	return p, err
}

func (p *postProcessor) readTemplates(step Step) error {
	type reference struct {
		ID     string
		TypeID int32 `json:"type_id"`
	}
	type entry struct{ Sequence, SpecialToken *reference }
	var settings struct {
		Single, Pair []entry
		Special      map[string]struct{ IDs []uint32 } `json:"special_tokens"`
	}
	if err := step.read(&settings); err != nil {
		return err
	}
	var templates [2][]templateItem
	for i, entries := range [][]entry{settings.Single, settings.Pair} {
		for _, e := range entries {
			switch {
			case e.Sequence != nil && (e.Sequence.ID == "A" || e.Sequence.ID == "B" && i == 1):
				templates[i] = append(templates[i], templateItem{int8(e.Sequence.ID[0] - 'A'), 0, e.Sequence.TypeID})
			case e.SpecialToken != nil:
				special, ok := settings.Special[e.SpecialToken.ID]
				if !ok {
					return fmt.Errorf("the template's token %q has no id", e.SpecialToken.ID)
				}
				for _, id := range special.IDs {
					templates[i] = append(templates[i], templateItem{-1, int32(id), e.SpecialToken.TypeID})
				}
			default:
				return errors.New("a template may hold only special tokens, the sequence A and, for a pair, B")
			}
		}
	}
	if len(templates[0]) == 0 {
		return errors.New("there is no template for a single text")
	}
	p.single = templates[0]
	if len(templates[1]) > 0 {
		p.pair = templates[1]
	}
	return nil
}

// assemble fills in the template with tokens of the texts.
func (e *encoder) assemble(first, second []token) *Encoding {
	template := e.post.template(len(e.texts) == 2)
	n := len(first) + len(second) + len(template)
	out := &Encoding{IDs: make([]int32, 0, n), TypeIDs: make([]int32, 0, n)}
	if !e.options.IDsOnly {
		out.Offsets, out.Special, out.Words, out.Sequences = make([]Span, 0, n), make([]bool, 0, n), make([]int32, 0, n), make([]int8, 0, n)
	}
	for _, item := range template {
		if item.sequence < 0 && e.options.OmitSpecial {
			continue
		}
		for i, t := range [][]token{{{id: item.id, word: -1}}, first, second}[item.sequence+1] {
			out.IDs, out.TypeIDs = append(out.IDs, t.id), append(out.TypeIDs, item.typeID)
			if e.options.IDsOnly {
				continue
			}
			if t.leading == 1 && e.post.keepsPrefix && (i == 0 || t.Start == 0) {
				t.leading = 0
			}
			if t.leading+t.trailing > 0 {
				t.Span = t.trimmed(e.texts[item.sequence])
			}
			out.Offsets, out.Special = append(out.Offsets, t.Span), append(out.Special, item.sequence < 0)
			out.Words, out.Sequences = append(out.Words, t.word), append(out.Sequences, item.sequence)
		}
	}
	return out
}

func isWrittenSpace(r rune) bool { return r == byteLevelSpace || unicode.IsSpace(r) }

// spacesAround counts the characters of white space at each end of a token.
func spacesAround(text []byte) (leading, trailing int32) {
	start, end := len(text)-len(bytes.TrimLeftFunc(text, isWrittenSpace)), len(bytes.TrimRightFunc(text, isWrittenSpace))
	return int32(utf8.RuneCount(text[:start])), int32(utf8.RuneCount(text[end:]))
}

// trimmed returns the token's span in text without its leading and trailing characters.
func (t token) trimmed(text string) Span {
	for ; t.leading > 0 && t.Start < t.End; t.leading-- {
		_, size := utf8.DecodeRuneInString(text[t.Start:])
		t.Start += int32(size)
	}
	for ; t.trailing > 0 && t.Start < t.End; t.trailing-- {
		_, size := utf8.DecodeLastRuneInString(text[:t.End])
		t.End -= int32(size)
	}
	return t.Span
}
