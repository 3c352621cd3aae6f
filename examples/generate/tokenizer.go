package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A tokenizer merges pairs of bytes, as GPT-2's does.
type tokenizer struct {
	ids   map[string]int64
	texts map[int64]string // without the special tokens
	ranks map[[2]string]int
}

// bytesOf decodes a vocabulary entry. GPT-2's vocabulary writes each unprintable byte as a
// character from U+0100 up.
func bytesOf(entry string) string {
	var raw []byte
	for _, r := range entry {
		switch {
		case r == 256+67:
			r = 173
		case r > 256+32:
			r += 127 - (256 + 33)
		}
		raw = append(raw, byte(r))
	}
	return string(raw)
}

func loadTokenizer(file string) (*tokenizer, error) {
	var saved struct {
		Added   []struct{ ID int64 } `json:"added_tokens"`
		Decoder struct{ Type string }
		Model   struct {
			Vocab  map[string]int64
			Merges []any // each "a b" or ["a", "b"]
		}
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &saved); err != nil || saved.Decoder.Type != "ByteLevel" {
		return nil, errors.Join(fmt.Errorf("%s is not a byte-level BPE tokenizer", file), err)
	}
	t := &tokenizer{map[string]int64{}, map[int64]string{}, map[[2]string]int{}}
	for entry, id := range saved.Model.Vocab {
		t.ids[bytesOf(entry)], t.texts[id] = id, bytesOf(entry)
	}
	for _, special := range saved.Added {
		delete(t.texts, special.ID)
	}
	for rank, merge := range saved.Model.Merges {
		pair, isText := merge.(string)
		if list, _ := merge.([]any); !isText && len(list) == 2 {
			pair = fmt.Sprint(list[0], " ", list[1])
		}
		left, right, _ := strings.Cut(pair, " ")
		t.ranks[[2]string{bytesOf(left), bytesOf(right)}] = rank
	}
	return t, nil
}

var word = regexp.MustCompile(`^(?:'(?:[sdmt]|ll|ve|re)| ?\pL+| ?\pN+| ?[^\s\pL\pN]+|\s+)`)

func (t *tokenizer) encode(text string) (ids []int64) {
	for text != "" {
		next := word.FindString(text)
		if last, size := utf8.DecodeLastRuneInString(next); unicode.IsSpace(last) && size < len(next) && len(next) < len(text) {
			next = next[:len(next)-size] // a word keeps the space before it
		}
		var parts []string
		for i := range len(next) {
			parts = append(parts, next[i:i+1])
		}
		text = text[len(next):]
		for { // merge the pair of the lowest rank, until no pair can be merged
			best, lowest := -1, len(t.ranks)
			for i := range len(parts) - 1 {
				if rank, merges := t.ranks[[2]string(parts[i:])]; merges && rank < lowest {
					best, lowest = i, rank
				}
			}
			if best < 0 {
				break
			}
			parts = slices.Replace(parts, best, best+2, parts[best]+parts[best+1])
		}
		for _, part := range parts {
			ids = append(ids, t.ids[part])
		}
	}
	return ids
}
