package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// Parts describes a tokenizer, wherever it was stored.
type Parts struct {
	Model Model
	// Tokens calls add for each token of the vocabulary, and stops at the first error. It runs twice, to size
	// the tables and to fill them, so that nothing has to be held in between. Unigram and ScoredBPE use the scores.
	Tokens func(add func(id int32, text []byte, score float64) error) error
	// Merges lists BPE's merges in the same way, from the first to be applied to the last.
	Merges func(add func(left, right []byte) error) error
	Added  []AddedToken
	// Any of the steps may be nil.
	Normalizer, PreTokenizer, PostProcessor, Decoder Step
}

// A Step has the type and the settings that tokenizer.json would give it, such as
// Step{"type": "ByteLevel", "add_prefix_space": false}.
type Step map[string]any

// Model says how a word is divided into tokens.
type Model struct {
	Type         string `json:"type"`                      // WordPiece, BPE, Unigram, WordLevel, or ScoredBPE, which is SentencePiece's BPE
	Unknown      string `json:"unk_token"`                 // stands for what the vocabulary lacks
	UnknownID    *int32 `json:"unk_id"`                    // the same, for Unigram
	Prefix       string `json:"continuing_subword_prefix"` // marks a token that continues a word
	Suffix       string `json:"end_of_word_suffix"`        // BPE: marks a token that ends a word
	MaxWordChars int    `json:"max_input_chars_per_word"`  // WordPiece: a longer word is unknown; 0 means 100
	FuseUnknown  bool   `json:"fuse_unk"`                  // BPE: adjacent unknown characters are one token
	ByteFallback bool   `json:"byte_fallback"`             // an unknown character becomes tokens such as <0xE2>
	IgnoreMerges bool   `json:"ignore_merges"`             // BPE: a word that is in the vocabulary is one token
}

// An AddedToken is looked for in the text before the text is divided into words.
type AddedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // it does not match inside a word
	StripLeft  bool   `json:"lstrip"`      // it takes in the white space before it
	StripRight bool   `json:"rstrip"`      // it takes in the white space after it
	Normalized bool   `json:"normalized"`  // it is looked for in the normalized text
	Special    bool   `json:"special"`
}

// New builds a tokenizer. A step or a model that is not implemented is refused by name.
func New(parts Parts, allocate Allocator) (*Tokenizer, error) {
	return newTokenizer(parts, census{}, allocate)
}

// newTokenizer counts the tokens itself if the census is empty.
func newTokenizer(parts Parts, c census, allocate Allocator) (*Tokenizer, error) {
	fillBasicPlane()
	t := &Tokenizer{tablesMemory: memory{allocate: allocate}}
	if err := t.build(parts, c); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tokenizer) build(parts Parts, c census) (err error) {
	m := &t.tablesMemory
	if t.normalizers, err = newNormalizers(parts.Normalizer, m); err != nil {
		return fmt.Errorf("normalizer: %w", err)
	}
	if t.splitters, err = newSplitters(parts.PreTokenizer); err != nil {
		return fmt.Errorf("pre-tokenizer: %w", err)
	}
	if t.post, err = newPostProcessor(parts.PostProcessor); err != nil {
		return fmt.Errorf("post-processor: %w", err)
	}
	if t.decoders, err = newDecoders(parts.Decoder); err != nil {
		return fmt.Errorf("decoder: %w", err)
	}
	if t.spelling, err = newSpelling(parts.Decoder); err != nil {
		return fmt.Errorf("decoder: %w", err)
	}
	newModel, ok := models[parts.Model.Type]
	if !ok {
		return fmt.Errorf("model: %w", unsupported(parts.Model.Type))
	}
	var scores []byte
	if t.vocabulary, scores, err = readVocabulary(parts, c, m); err != nil {
		return fmt.Errorf("vocabulary: %w", err)
	}
	if t.model, err = newModel(modelParts{parts, t.vocabulary, scores, m}); err != nil {
		return fmt.Errorf("%s: %w", parts.Model.Type, err)
	}
	if err := t.addTokens(parts.Added); err != nil {
		return fmt.Errorf("added tokens: %w", err)
	}
	for _, item := range slices.Concat(t.post.single, t.post.pair) {
		if _, ok := t.textOf(item.id); !ok && item.sequence < 0 {
			return fmt.Errorf("post-processor: no token has the id %d", item.id)
		}
	}
	return nil
}

var errChanged = errors.New("it changed while it was being read")

// maxUnusedIDs bounds the gaps between ids, so that a small file cannot ask for a large table.
const maxUnusedIDs = 1 << 18

// A census has the sizes of a vocabulary's table: its tokens, one more than their highest id, and at least their bytes.
type census struct{ count, size, textBytes int }

func (c *census) add(id int32, textBytes int) {
	c.count, c.size, c.textBytes = c.count+1, max(c.size, int(id)+1), c.textBytes+textBytes
}

func checkToken(id int32, text []byte) error {
	if id < 0 || !utf8.Valid(text) {
		return fmt.Errorf("token %.100q with id %d: it must be UTF-8, and its id cannot be negative", text, id)
	}
	return nil
}

func readVocabulary(parts Parts, c census, m *memory) (vocabulary *table, scores float64s, err error) {
	if c.count == 0 && parts.Tokens != nil {
		err = parts.Tokens(func(id int32, text []byte, _ float64) error {
			c.add(id, len(text))
			return checkToken(id, text)
		})
	}
	count, size, textBytes := c.count, c.size, c.textBytes
	switch {
	case err != nil:
		return nil, nil, err
	case count == 0:
		return nil, nil, errors.New("it has no tokens")
	case size > count+maxUnusedIDs:
		return nil, nil, fmt.Errorf("the id %d is too high for %d tokens", size-1, count)
	}
	if vocabulary, err = newTable(m, count, size, textBytes); err != nil {
		return nil, nil, err
	}
	if parts.Model.Type == "Unigram" || parts.Model.Type == scoredBPE {
		allocated, err := m.zeroed(8 * size)
		if err != nil {
			return nil, nil, err
		}
		scores = allocated[0]
	}
	return vocabulary, scores, parts.Tokens(func(id int32, text []byte, score float64) error {
		count, textBytes = count-1, textBytes-len(text)
		if count < 0 || textBytes < 0 || id < 0 || int(id) >= size {
			return errChanged
		}
		if vocabulary.has(id) {
			return fmt.Errorf("%q and %q both have the id %d", vocabulary.text(id), text, id)
		}
		vocabulary.insert(text, id)
		if scores != nil {
			scores.set(int(id), score)
		}
		return nil
	})
}

// read copies the step's settings into a struct, whose other fields keep their defaults.
func (s Step) read(settings any) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, settings)
}

// flatten lists the steps of a Sequence, whose members are under key, or else the step itself.
func (s Step) flatten(key string) (steps []Step, err error) {
	if s == nil {
		return nil, nil
	}
	if s["type"] != "Sequence" {
		return []Step{s}, nil
	}
	var members struct{ Steps []Step }
	if err := (Step{"steps": s[key]}).read(&members); err != nil {
		return nil, err
	}
	for _, member := range members.Steps {
		inner, err := member.flatten(key)
		if err != nil {
			return nil, err
		}
		steps = append(steps, inner...)
	}
	return steps, nil
}

// buildSteps builds each step of a Sequence, or the one step, and joins the results.
func buildSteps[T any](s Step, key string, build func(Step) ([]T, error)) (all []T, err error) {
	steps, err := s.flatten(key)
	for _, step := range steps {
		built, err := build(step)
		if err != nil {
			return nil, err
		}
		all = append(all, built...)
	}
	return all, err
}

func unsupported(name any) error {
	if name == nil || name == "" {
		return errors.New("it has no type")
	}
	return fmt.Errorf("%w: %v", errors.ErrUnsupported, name)
}
