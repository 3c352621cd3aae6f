package textapi

import (
	"cmp"
	"fmt"

	"github.com/ebb/ebb/tokenizer"
)

// workingBytes is how much of Go's heap the tokenizer may take for each byte of the text that it is reading.
const workingBytes = 128

// A token is an item of /tokenize. Its offsets are in bytes, and null for a token that was put around the text.
type token struct {
	ID      int32  `json:"id"`
	Text    string `json:"text"`
	Special bool   `json:"special"`
	Start   *int32 `json:"start"`
	Stop    *int32 `json:"stop"`
}

func (c *teiCall) tokenize() (*Reply, error) {
	all, _, err := c.inputs()
	if err != nil {
		return nil, err
	}
	prompt := ""
	if c.PromptName != nil {
		var known bool
		prompt, known = c.model.Prompts()[*c.PromptName]
		if !known {
			return nil, fmt.Errorf("the model has no prompt %.40q", *c.PromptName)
		}
	}
	longest := 0
	for _, text := range all {
		longest = max(longest, len(prompt)+len(text))
	}
	bytes := tokenBytes*(len(c.Inputs)+len(all)*len(prompt)) + workingBytes*longest // a byte may be a token
	if err := c.expect(len(all), bytes/max(len(all), 1)); err != nil {
		return nil, err
	}
	t, encodings := c.model.Tokenizer(), make([]*tokenizer.Encoding, len(all))
	for i := range all {
		all[i] = prompt + all[i]
		encodings[i], err = t.Encode(all[i], tokenizer.Options{SpecialAsText: c.SpecialAsText, OmitSpecial: !*cmp.Or(c.AddSpecial, new(true))})
		if err != nil {
			return nil, err
		}
	}
	return listOf(encodings, func(i int, e *tokenizer.Encoding) any {
		return &Reply{length: len(e.IDs), item: func(k int) any {
			if e.Special[k] {
				name, _ := t.Token(e.IDs[k])
				return token{ID: e.IDs[k], Text: name, Special: true}
			}
			at := &e.Offsets[k]
			return token{ID: e.IDs[k], Text: all[i][at.Start:at.End], Start: &at.Start, Stop: &at.End}
		}}
	}), nil
}
