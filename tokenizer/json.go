package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Read reads the contents of a tokenizer.json. It streams the vocabulary and the merges straight into their tables.
func Read(file io.ReaderAt, allocate Allocator) (*Tokenizer, error) {
	var parts Parts
	var c census
	fields := map[string]any{
		"added_tokens": &parts.Added, "normalizer": &parts.Normalizer, "pre_tokenizer": &parts.PreTokenizer,
		"post_processor": &parts.PostProcessor, "decoder": &parts.Decoder,
	}
	s := newStream(file, 0)
	err := s.members(func(name []byte) error {
		key := string(name)
		if key == "model" {
			return readModel(s, file, &parts, &c)
		}
		if fields[key] == nil {
			return s.SkipValue()
		}
		value, err := s.ReadValue()
		if err != nil {
			return err
		}
		if err := json.Unmarshal(value, fields[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if _, err := s.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("something follows the JSON object")
	}
	if parts.Tokens == nil {
		return nil, errors.New("it has no model with a vocabulary, so it is not a tokenizer.json")
	}
	return newTokenizer(parts, c, allocate)
}

// readModel reads the model's settings, and notes where its vocabulary and merges are. It takes the census
// of a vocabulary that is a list, which spares the largest files a pass.
func readModel(s *stream, file io.ReaderAt, parts *Parts, c *census) error {
	settings := Step{}
	listed := false
	err := s.members(func(name []byte) error {
		key := string(name)
		if key != "vocab" && key != "merges" {
			value, err := s.ReadValue()
			settings[key] = json.RawMessage(value.Clone())
			return err
		}
		kind := s.PeekKind()
		if kind != '{' && kind != '[' {
			return s.expected("an object or a list as the model's " + key)
		}
		if _, err := s.ReadToken(); err != nil {
			return err
		}
		start := s.InputOffset() - 1
		if key == "vocab" {
			parts.Tokens, listed, *c = jsonTokens(file, start), kind == '[', census{}
		} else {
			parts.Merges = jsonMerges(file, start)
		}
		for s.PeekKind() != kind+2 { // in ASCII, a closing bracket is two after the opening one
			value, err := s.ReadValue()
			if err != nil {
				return err
			}
			if key == "vocab" && listed { // escapes only make a token longer in the file
				c.add(int32(c.count), bytes.LastIndexByte(value, '"')-bytes.IndexByte(value, '"'))
			}
		}
		_, err := s.ReadToken()
		return err
	})
	if err != nil {
		return err
	}
	// Early files do not name the model's type.
	switch {
	case parts.Merges != nil:
		parts.Model.Type = "BPE"
	case listed:
		parts.Model.Type = "Unigram"
	case settings["continuing_subword_prefix"] != nil:
		parts.Model.Type = "WordPiece"
	}
	var training struct{ Dropout float64 }
	if err := errors.Join(settings.read(&parts.Model), settings.read(&training)); err != nil {
		return fmt.Errorf("model: %w", err)
	}
	if training.Dropout != 0 {
		return fmt.Errorf("model: %w", unsupported("dropout"))
	}
	return nil
}

// jsonTokens reads {"token": id, ...} or [["token", score], ...].
func jsonTokens(file io.ReaderAt, offset int64) func(func(int32, []byte, float64) error) error {
	return func(add func(int32, []byte, float64) error) error {
		s := newStream(file, offset)
		if s.PeekKind() == '{' {
			return s.members(func(text []byte) error {
				id, err := s.number()
				if err != nil {
					return err
				}
				if id != float64(int32(id)) {
					return fmt.Errorf("%q cannot have the id %v", text, id)
				}
				return add(int32(id), text, 0)
			})
		}
		var text []byte
		id := int32(-1)
		return s.elements(func() (err error) {
			if err := s.expect('['); err != nil {
				return err
			}
			if text, err = s.text(text); err != nil {
				return err
			}
			score, err := s.number()
			if err != nil {
				return err
			}
			if err := s.expect(']'); err != nil {
				return err
			}
			id++
			return add(id, text, score)
		})
	}
}

// jsonMerges reads ["left right", ...] or [["left", "right"], ...].
func jsonMerges(file io.ReaderAt, offset int64) func(func(left, right []byte) error) error {
	return func(add func(left, right []byte) error) error {
		s := newStream(file, offset)
		var left, right []byte
		return s.elements(func() (err error) {
			if s.PeekKind() == '"' {
				if left, err = s.text(left); err != nil {
					return err
				}
				return addMergeLine(left, add)
			}
			if err := s.expect('['); err != nil {
				return err
			}
			if left, err = s.text(left); err != nil {
				return err
			}
			if right, err = s.text(right); err != nil {
				return err
			}
			if err := s.expect(']'); err != nil {
				return err
			}
			return add(left, right)
		})
	}
}

func addMergeLine(line []byte, add func(left, right []byte) error) error {
	if bytes.HasPrefix(line, []byte("#version")) {
		return nil
	}
	left, right, ok := bytes.Cut(line, []byte(" "))
	if !ok {
		return fmt.Errorf("the merge %q is not two tokens", line)
	}
	return add(left, right)
}
