package tokenizer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/ebb/ebb/internal/format/gguf"
)

const (
	ggufPrefix = "tokenizer.ggml."
	// These bound what is held on Go's heap while the tables are built.
	maxGGUFTokens, maxGGUFAdded, maxGGUFAddedBytes = 1 << 20, 1 << 15, 1 << 20
)

// The types of GGUF's tokens.
const (
	ggufNormal = iota + 1
	ggufUnknown
	ggufControl
	ggufUserDefined
	ggufUnused // pads the vocabulary to the size of the model's output
	ggufByte
)

// A ggufReader turns a file's metadata into the parts of the tokenizer that it was converted from.
type ggufReader struct {
	gguf.Metadata
	types []uint8
	parts Parts
	err   error // the first of the settings' errors
}

func loadGGUF(path string, allocate Allocator) (*Tokenizer, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := (&ggufReader{Metadata: file.Metadata}).build(allocate)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func (r *ggufReader) build(allocate Allocator) (*Tokenizer, error) {
	model, err := r.String(ggufPrefix + "model")
	if err != nil {
		return nil, fmt.Errorf("it has no tokenizer: %w", err)
	}
	if model != "gpt2" && model != "llama" {
		return nil, unsupported(fmt.Sprintf("the tokenizer model %.40q", model))
	}
	c, err := r.readTokens()
	if err != nil {
		return nil, err
	}
	addBOS := true
	if model == "gpt2" {
		addBOS, err = r.describeByteLevel()
	} else {
		err = r.describeSentencePiece()
	}
	r.describePostProcessor(addBOS)
	if err := cmp.Or(err, r.err); err != nil {
		return nil, err
	}
	return newTokenizer(r.parts, c, allocate)
}

// setting returns the value of an optional key.
func setting[T any](r *ggufReader, read func(key string) (T, error), key string, fallback T) T {
	value, err := read(key)
	if errors.Is(err, gguf.ErrMissing) {
		return fallback
	}
	r.err = cmp.Or(r.err, err)
	return value
}

// eachNumber reads an array that has a number for each token, if there is one.
func (r *ggufReader) eachNumber(name string, use func(id int, number float64)) error {
	if !r.Has(ggufPrefix + name) {
		return nil
	}
	if r.Len(ggufPrefix+name) != len(r.types) {
		return fmt.Errorf("it has %d tokens, but %d entries in %s", len(r.types), r.Len(ggufPrefix+name), ggufPrefix+name)
	}
	return r.EachNumber(ggufPrefix+name, func(id int, number float64) error {
		use(id, number)
		return nil
	})
}

// readTokens reads the types and the added tokens, and takes the census.
func (r *ggufReader) readTokens() (c census, err error) {
	count := r.Len(ggufPrefix + "tokens")
	if count > maxGGUFTokens {
		return c, fmt.Errorf("it has %d tokens, and the limit is %d", count, maxGGUFTokens)
	}
	r.types = bytes.Repeat([]byte{ggufNormal}, count)
	if err := r.eachNumber("token_type", func(id int, kind float64) { r.types[id] = uint8(int(kind)) }); err != nil {
		return c, err
	}
	addedBytes := 0
	err = r.eachToken(func(id int32, text []byte) error {
		c.add(id, len(text))
		kind := r.types[id]
		if kind == ggufUnknown && r.parts.Model.Unknown == "" {
			r.parts.Model.Unknown = string(text)
		}
		if kind == ggufUnknown || kind == ggufControl || kind == ggufUserDefined {
			addedBytes += len(text)
			r.parts.Added = append(r.parts.Added, AddedToken{ID: id, Content: string(text), Special: kind != ggufUserDefined})
		}
		if len(r.parts.Added) > maxGGUFAdded || addedBytes > maxGGUFAddedBytes {
			return fmt.Errorf("it has more control and user-defined tokens than the limit of %d in %d bytes", maxGGUFAdded, maxGGUFAddedBytes)
		}
		return checkToken(id, text)
	})
	return c, err
}

func (r *ggufReader) eachToken(use func(id int32, text []byte) error) error {
	return r.EachString(ggufPrefix+"tokens", func(id int, text []byte) error {
		if r.types[id] == ggufUnused {
			return nil
		}
		return use(int32(id), text)
	})
}

// describeByteLevel returns whether the family starts a text with its BOS token.
func (r *ggufReader) describeByteLevel() (addBOS bool, err error) {
	name := setting(r, r.String, ggufPrefix+"pre", "")
	if name == "" { // the file is older than that key
		name = cmp.Or(preTokenizerOfArchitecture[setting(r, r.String, "general.architecture", "")], "default")
	}
	pre, known := ggufPreTokenizer(name)
	if !known {
		return false, unsupported(fmt.Sprintf("the pre-tokenizer %.40q", name))
	}
	r.parts.Model = Model{Type: "BPE", IgnoreMerges: pre.wholeWords}
	r.parts.PreTokenizer, r.parts.Decoder = pre.step(), Step{"type": "ByteLevel"}
	if pre.composes {
		r.parts.Normalizer = Step{"type": "NFC"}
	}
	r.parts.Tokens = func(add func(int32, []byte, float64) error) error {
		return r.eachToken(func(id int32, text []byte) error { return add(id, text, 0) })
	}
	r.parts.Merges = func(add func(left, right []byte) error) error {
		return r.EachString(ggufPrefix+"merges", func(_ int, line []byte) error { return addMergeLine(line, add) })
	}
	return pre.addsBOS, nil
}

func (r *ggufReader) describeSentencePiece() error {
	scores := make([]float32, len(r.types))
	r.parts.Tokens = func(add func(int32, []byte, float64) error) error {
		return r.eachToken(func(id int32, text []byte) error {
			if kind := r.types[id]; kind != ggufNormal && kind != ggufUserDefined {
				return add(id, text, math.Inf(-1))
			}
			return add(id, text, float64(scores[id]))
		})
	}
	r.parts.Model.Type, r.parts.Model.ByteFallback, r.parts.Model.FuseUnknown = scoredBPE, true, true
	normalizers := []Step{{"type": "Replace", "pattern": Step{"String": " "}, "content": "▁"}}
	decoders := []Step{{"type": "Replace", "pattern": Step{"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}}
	if setting(r, r.Bool, ggufPrefix+"add_space_prefix", true) {
		normalizers = append(normalizers, Step{"type": "Prepend", "prepend": "▁"})
		decoders = append(decoders, Step{"type": "Strip", "content": " ", "start": 1})
	}
	r.parts.Normalizer, r.parts.Decoder = Step{"type": "Sequence", "normalizers": normalizers}, Step{"type": "Sequence", "decoders": decoders}
	return r.eachNumber("scores", func(id int, score float64) { scores[id] = float32(score) })
}

func (r *ggufReader) describePostProcessor(addBOS bool) {
	special := Step{}
	around := func(role string, byDefault bool) []Step {
		key := ggufPrefix + role + "_token_id"
		if !setting(r, r.Bool, ggufPrefix+"add_"+role+"_token", byDefault && r.Has(key)) {
			return nil
		}
		id, err := r.Int(key)
		if err == nil && (id < 0 || id >= len(r.types)) {
			err = fmt.Errorf("%s is %d, but there are %d tokens", key, id, len(r.types))
		}
		r.err, special[role] = cmp.Or(r.err, err), Step{"ids": []int{id}}
		return []Step{{"SpecialToken": Step{"id": role}}}
	}
	single := append(append(around("bos", addBOS), Step{"Sequence": Step{"id": "A"}}), around("eos", false)...)
	r.parts.PostProcessor = Step{"type": "TemplateProcessing", "single": single, "special_tokens": special}
}
