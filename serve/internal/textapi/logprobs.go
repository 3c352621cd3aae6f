package textapi

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/tokenizer"
)

// A scoredToken is a token with its log-probability, and with the likeliest ones in its place.
type scoredToken struct {
	text.Alternative
	top []text.Alternative
	// offset is how many characters come before it, those of the prompt included.
	offset int
}

// score returns nothing for the token that ends an answer, which is no part of its text.
func score(tok *tokenizer.Tokenizer, t text.Token, offset int) []scoredToken {
	if t.Finish == text.FinishStop && tok.IsSpecial(t.ID) {
		return nil
	}
	return []scoredToken{{text.Alternative{ID: t.ID, Logprob: t.Logprob}, t.Top, offset}}
}

// spell returns a token's text, or OpenAI's notation for bytes that are not whole characters.
func spell(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	var spelled strings.Builder
	spelled.WriteString("bytes:")
	for _, b := range data {
		fmt.Fprintf(&spelled, `\x%02x`, b)
	}
	return spelled.String()
}

// finite returns a log-probability that JSON can hold.
func finite(logprob float64) any {
	if math.IsNaN(logprob) {
		return nil
	}
	return max(logprob, -9999)
}

func chatLogprobs(tok *tokenizer.Tokenizer, scored []scoredToken) object {
	describe := func(a text.Alternative) object {
		data := tok.AppendBytes(nil, a.ID)
		return object{{"token", spell(data)}, {"logprob", finite(a.Logprob)}, {"bytes", listOf(data, func(_ int, b byte) any { return b })}}
	}
	return object{{"refusal", nil}, {"content", listOf(scored, func(_ int, t scoredToken) any {
		return describe(t.Alternative).with(field{"top_logprobs", listOf(t.top, func(_ int, a text.Alternative) any { return describe(a) })})
	})}}
}

func completionLogprobs(tok *tokenizer.Tokenizer, scored []scoredToken) object {
	likeliest := func(_ int, t scoredToken) any {
		if math.IsNaN(t.Logprob) {
			return nil
		}
		top := object{}
		for _, a := range append(slices.Clip(t.top), t.Alternative) { // the token itself is always listed
			name := spell(tok.AppendBytes(nil, a.ID))
			if !slices.ContainsFunc(top, func(f field) bool { return f.name == name }) {
				top = append(top, field{name, finite(a.Logprob)})
			}
		}
		return top
	}
	return object{
		{"tokens", listOf(scored, func(_ int, t scoredToken) any { return spell(tok.AppendBytes(nil, t.ID)) })},
		{"token_logprobs", listOf(scored, func(_ int, t scoredToken) any { return finite(t.Logprob) })},
		{"top_logprobs", listOf(scored, likeliest)},
		{"text_offset", listOf(scored, func(_ int, t scoredToken) any { return t.offset })},
	}
}
