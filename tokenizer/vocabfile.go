package tokenizer

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// A family is a tokenizer class of transformers that can be stored without a tokenizer.json.
type family struct {
	byteLevel bool              // it has vocab.json and merges.txt, not vocab.txt
	processor string            // the type of its post-processor
	special   map[string]string // its special tokens, unless the folder names others
}

var (
	bertFamily = family{false, "BertProcessing", map[string]string{
		"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]",
	}}
	mpnetFamily = family{false, "RobertaProcessing", map[string]string{
		"unk_token": "[UNK]", "sep_token": "</s>", "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>",
	}}
	robertaFamily = family{true, "RobertaProcessing", map[string]string{
		"unk_token": "<unk>", "sep_token": "</s>", "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>",
	}}
	gpt2Family = family{true, "ByteLevel", map[string]string{"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}}

	// families is keyed by config.json's model_type, which is also the class's name in lower case, without "Tokenizer".
	families = map[string]family{
		"bert": bertFamily, "distilbert": bertFamily, "electra": bertFamily, "mobilebert": bertFamily, "mpnet": mpnetFamily,
		"roberta": robertaFamily, "bart": robertaFamily, "longformer": robertaFamily, "gpt2": gpt2Family,
	}

	specialRoles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
)

// folderSettings is what the JSON files in a vocabulary's folder say.
type folderSettings struct {
	Class        string               `json:"tokenizer_class"`
	ModelType    string               `json:"model_type"`
	Lowercase    bool                 `json:"do_lower_case"`
	StripAccents *bool                `json:"strip_accents"`
	Chinese      bool                 `json:"tokenize_chinese_chars"`
	PrefixSpace  bool                 `json:"add_prefix_space"`
	TrimOffsets  bool                 `json:"trim_offsets"`
	AddBOS       bool                 `json:"add_bos_token"`
	AddedByID    map[int32]AddedToken `json:"added_tokens_decoder"`
	Additional   []json.RawMessage    `json:"additional_special_tokens"`

	fields map[string]json.RawMessage // for the special tokens, each a string or an AddedToken
	added  map[string]int32           // added_tokens.json
}

func readFolderSettings(folder string) (*folderSettings, error) {
	s := &folderSettings{Lowercase: true, Chinese: true, TrimOffsets: true}
	read := func(name string, into ...any) error {
		data, err := os.ReadFile(filepath.Join(folder, name))
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		for i := 0; i < len(into) && err == nil; i++ {
			err = json.Unmarshal(data, into[i])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
	return s, errors.Join(
		read("config.json", s), read("special_tokens_map.json", s, &s.fields),
		read("tokenizer_config.json", s, &s.fields), read("added_tokens.json", &s.added),
	)
}

// readVocabularyFile builds the tokenizer that transformers makes from a vocab.txt or a vocab.json.
func readVocabularyFile(file *os.File, allocate Allocator) (*Tokenizer, error) {
	folder, byteLevel := filepath.Dir(file.Name()), filepath.Ext(file.Name()) == ".json"
	s, err := readFolderSettings(folder)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(s.Class, s.ModelType, map[bool]string{false: "bert", true: "gpt2"}[byteLevel])
	f, ok := families[strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), "fast"), "tokenizer")]
	if !ok || f.byteLevel != byteLevel {
		return nil, unsupported(name + " without a tokenizer.json")
	}
	var parts Parts
	if byteLevel {
		merges, err := os.Open(filepath.Join(folder, "merges.txt"))
		if err != nil {
			return nil, err
		}
		defer merges.Close()
		step := Step{"type": "ByteLevel", "add_prefix_space": s.PrefixSpace}
		parts = Parts{Model: Model{Type: "BPE"}, Tokens: jsonTokens(file, 0), Merges: textMerges(merges), PreTokenizer: step, Decoder: step}
	} else {
		parts = Parts{
			Model: Model{Type: "WordPiece", Prefix: "##"}, Tokens: textTokens(file),
			Normalizer:   Step{"type": "BertNormalizer", "lowercase": s.Lowercase, "strip_accents": s.StripAccents, "handle_chinese_chars": s.Chinese},
			PreTokenizer: Step{"type": "BertPreTokenizer"}, Decoder: Step{"type": "WordPiece"},
		}
	}
	roles, err := s.addTokens(&parts, f)
	if err != nil {
		return nil, err
	}
	if !byteLevel {
		parts.Model.Unknown = roles["unk_token"].Content
	}
	parts.PostProcessor = s.postProcessor(f, roles)
	return New(parts, allocate)
}

func (s *folderSettings) postProcessor(f family, roles map[string]AddedToken) Step {
	cls, sep := roles["cls_token"], roles["sep_token"]
	switch {
	case f.processor != "ByteLevel":
		return Step{
			"type": f.processor, "cls": []any{cls.Content, cls.ID}, "sep": []any{sep.Content, sep.ID},
			"trim_offsets": s.TrimOffsets, "add_prefix_space": s.PrefixSpace,
		}
	case s.AddBOS:
		bos, a, b := Step{"SpecialToken": Step{"id": "bos"}}, Step{"Sequence": Step{"id": "A"}}, Step{"Sequence": Step{"id": "B", "type_id": 1}}
		return Step{
			"type": "TemplateProcessing", "single": []Step{bos, a}, "pair": []Step{bos, a, bos, b},
			"special_tokens": Step{"bos": Step{"ids": []int32{roles["bos_token"].ID}}},
		}
	}
	return nil
}

// addTokens fills in parts.Added, and returns the special tokens by their roles.
func (s *folderSettings) addTokens(parts *Parts, f family) (map[string]AddedToken, error) {
	special, err := s.specialTokens(f)
	if err != nil {
		return nil, err
	}
	const noID = -1
	byContent := map[string]AddedToken{}
	for content, id := range s.added {
		byContent[content] = AddedToken{ID: id, Content: content, Normalized: true}
	}
	for _, token := range special {
		token.ID = noID
		if listed, ok := byContent[token.Content]; ok {
			token.ID = listed.ID
		}
		byContent[token.Content] = token
	}
	for id, token := range s.AddedByID {
		token.ID, token.Special = id, token.Special || byContent[token.Content].Special
		byContent[token.Content] = token
	}
	delete(byContent, "")
	var nextID int32
	err = parts.Tokens(func(id int32, text []byte, _ float64) error {
		nextID = max(nextID, id+1)
		if token, ok := byContent[string(text)]; ok {
			token.ID = id
			byContent[token.Content] = token
		}
		return nil
	})
	for _, token := range byContent {
		nextID = max(nextID, token.ID+1)
	}
	roles := map[string]AddedToken{}
	for i, named := range special {
		token := byContent[named.Content]
		if token.ID == noID {
			token.ID, nextID = nextID, nextID+1
			byContent[token.Content] = token
		}
		if i < len(specialRoles) {
			roles[specialRoles[i]] = token
		}
	}
	parts.Added = slices.Collect(maps.Values(byContent))
	return roles, err
}

// specialTokens returns a token, which may be empty, for each of specialRoles, and then the additional ones.
func (s *folderSettings) specialTokens(f family) (tokens []AddedToken, err error) {
	var values []json.RawMessage
	for _, role := range specialRoles {
		values = append(values, s.fields[role])
		tokens = append(tokens, AddedToken{Content: f.special[role], StripLeft: role == "mask_token" && f.processor == "RobertaProcessing"})
	}
	tokens = append(tokens, make([]AddedToken, len(s.Additional))...)
	for i, value := range append(values, s.Additional...) {
		if bytes.HasPrefix(value, []byte("{")) {
			err = json.Unmarshal(value, &tokens[i])
		} else if value != nil {
			err = json.Unmarshal(value, &tokens[i].Content)
		}
		if err != nil {
			return nil, fmt.Errorf("the special token %s: %w", value, err)
		}
		tokens[i].Special = true
	}
	return tokens, nil
}

func eachLine(file io.ReaderAt, read func(index int32, line []byte) error) error {
	lines := bufio.NewScanner(from(file, 0))
	for i := int32(0); lines.Scan(); i++ {
		if err := read(i, lines.Bytes()); err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return lines.Err()
}

// textTokens reads a token from each line.
func textTokens(file io.ReaderAt) func(func(int32, []byte, float64) error) error {
	return func(add func(int32, []byte, float64) error) error {
		return eachLine(file, func(id int32, line []byte) error { return add(id, bytes.TrimRightFunc(line, unicode.IsSpace), 0) })
	}
}

// textMerges reads a merge from each line.
func textMerges(file io.ReaderAt) func(func(left, right []byte) error) error {
	return func(add func(left, right []byte) error) error {
		return eachLine(file, func(_ int32, line []byte) error {
			if len(line) == 0 {
				return nil
			}
			return addMergeLine(line, add)
		})
	}
}
