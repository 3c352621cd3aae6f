package tokenizer

import (
	"fmt"
	"strings"
)

type decoder struct{}

func newDecoders(s Step) ([]decoder, error) {
	if s != nil && s["type"] != "WordPiece" {
		return nil, unsupported(s["type"])
	}
	return nil, nil
}

// Decode returns the text of ids, without the special tokens if skipSpecial is set.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) (string, error) {
	var text strings.Builder
	d := t.NewDecoder(skipSpecial)
	for _, id := range ids {
		part, err := d.Next(id)
		if err != nil {
			return "", err
		}
		text.WriteString(part)
	}
	return text.String() + d.Flush(), nil
}

// A Decoder decodes ids one at a time. It is for one goroutine.
type Decoder struct {
	t                    *Tokenizer
	skipSpecial, started bool
}

// NewDecoder starts a stream, which leaves out the special tokens if skipSpecial is set.
func (t *Tokenizer) NewDecoder(skipSpecial bool) *Decoder {
	return &Decoder{t: t, skipSpecial: skipSpecial}
}

// Next returns the text that id completes, which may be empty and never ends inside a character.
func (d *Decoder) Next(id int32) (string, error) {
	text, ok := d.t.Token(id)
	if !ok {
		return "", fmt.Errorf("no token has the id %d", id)
	}
	if d.skipSpecial && d.t.IsSpecial(id) {
		return "", nil
	}
	if d.started {
		text = strings.TrimPrefix(" "+text, " ##")
	}
	d.started = true
	return text, nil
}

// Flush ends the stream and returns the text that was held back.
func (d *Decoder) Flush() string {
	d.started = false
	return ""
}
