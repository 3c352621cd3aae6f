package tokenizer

import (
	"bytes"
	"cmp"
)

// AppendBytes appends the bytes that a token adds in the middle of a text, which may be only part of a character.
// A special token adds its own text, and an id that no token has adds nothing.
func (t *Tokenizer) AppendBytes(data []byte, id int32) []byte {
	t.tablesInUse.RLock()
	defer t.tablesInUse.RUnlock()
	if t.closed {
		return data
	}
	s, text := &t.spelling, t.vocabulary.text(id)
	i, added := t.added.indexOf(id)
	if added {
		text = t.added.contents.text(int32(i))
	}
	switch {
	case len(text) == 0 || added && (s.byteLevel || t.added.tokens[i].special):
		return append(data, text...)
	case s.byteLevel:
		return appendTokenBytes(data, string(text))
	case s.byteTokens && len(text) == len("<0xE2>"):
		if b, ok := parseByteToken(string(text)); ok {
			return append(data, b)
		}
	case s.spaced:
		if rest, continues := bytes.CutPrefix(text, s.continues); continues && len(s.continues) > 0 {
			return append(data, rest...)
		}
		data = append(data, ' ')
	}
	for len(s.space) > 0 {
		before, after, found := bytes.Cut(text, s.space)
		if !found {
			break
		}
		data, text = append(append(data, before...), ' '), after
	}
	return append(data, text...)
}

// A spelling is how a vocabulary writes its tokens, as far as the decoder tells.
type spelling struct {
	byteLevel  bool
	byteTokens bool   // such as <0xE2>
	space      []byte // stands for a space
	spaced     bool   // a space comes before each token that does not start with continues
	continues  []byte
}

func newSpelling(decoder Step) (s spelling, err error) {
	s.spaced = decoder == nil
	steps, err := decoder.flatten("decoders")
	for _, step := range steps {
		settings := struct {
			Prefix, Suffix, Content, Replacement string
			Pattern                              patternSetting
		}{Prefix: "##", Suffix: "</w>"}
		err = cmp.Or(err, step.read(&settings))
		switch step["type"] {
		case "ByteLevel":
			s.byteLevel = true
		case "ByteFallback":
			s.byteTokens = true
		case "Metaspace":
			s.space = []byte(cmp.Or(settings.Replacement, "▁"))
		case "BPEDecoder":
			s.space = []byte(settings.Suffix)
		case "WordPiece":
			s.spaced, s.continues = true, []byte(settings.Prefix)
		case "Replace":
			if settings.Content == " " {
				s.space = []byte(settings.Pattern.String)
			}
		}
	}
	return s, err
}
