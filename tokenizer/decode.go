package tokenizer

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb/mem"
)

// Decode returns the text of ids, without the special tokens if skipSpecial is set.
// Bytes that do not form a character become U+FFFD, and an id that no token has is an error.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) (string, error) {
	return t.NewDecoder(skipSpecial).decode(ids, true)
}

// A Decoder decodes ids one at a time, as a language model writes them. It is for one goroutine.
type Decoder struct {
	tokenizer   *Tokenizer
	skipSpecial bool
	steps       []decodeStep // nil between streams
}

// NewDecoder starts a stream, which leaves out the special tokens if skipSpecial is set.
func (t *Tokenizer) NewDecoder(skipSpecial bool) *Decoder {
	return &Decoder{tokenizer: t, skipSpecial: skipSpecial}
}

// Next returns the text that id completes, which may be empty and never ends inside a character.
func (d *Decoder) Next(id int32) (string, error) { return d.decode([]int32{id}, false) }

// Flush ends the stream and returns the text that was held back. The decoder can then start another.
func (d *Decoder) Flush() string { return d.run(nil, true) }

func (d *Decoder) decode(ids []int32, last bool) (string, error) {
	tokens, err := d.lookUp(ids)
	if err != nil {
		return "", err
	}
	return d.run(tokens, last), nil
}

func (d *Decoder) lookUp(ids []int32) ([]string, error) {
	t := d.tokenizer
	t.tablesInUse.RLock()
	defer t.tablesInUse.RUnlock()
	if t.closed {
		return nil, mem.ErrClosed
	}
	tokens := make([]string, 0, len(ids))
	for _, id := range ids {
		text, ok := t.textOf(id)
		if !ok {
			return nil, fmt.Errorf("no token has the id %d", id)
		}
		if !d.skipSpecial || !t.IsSpecial(id) {
			tokens = append(tokens, text)
		}
	}
	return tokens, nil
}

func (d *Decoder) run(tokens []string, last bool) string {
	if d.steps == nil {
		for _, start := range d.tokenizer.decoders {
			d.steps = append(d.steps, start())
		}
	}
	for _, step := range d.steps {
		tokens = step(tokens, last)
	}
	if last {
		d.steps = nil
	}
	return strings.Join(tokens, "")
}
