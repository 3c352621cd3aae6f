package tokenizer

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gguftest"
)

func sentencePieceMetadata() map[string]any {
	tokens := []string{"<unk>", "<s>", "</s>", "<tool>", "[PAD]", "▁", "a", "b", "c", "<", "s", ">", "ab", "bc", "▁a", "<s"}
	types := []int{ggufUnknown, ggufControl, ggufControl, ggufUserDefined, ggufUnused, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}
	scores := []float32{0, 0, 0, 0, 0, -9, -9, -9, -9, -9, -9, -9, -2, 0.5, -3, 0}
	for b := range 256 {
		tokens, types, scores = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(types, ggufByte), append(scores, 0)
	}
	return map[string]any{"model": "llama", "tokens": tokens, "token_type": types, "scores": scores, "bos_token_id": 1, "eos_token_id": 2}
}

func byteLevelMetadata() map[string]any {
	return map[string]any{
		"model": "gpt2", "pre": "llama-bpe", "bos_token_id": 0, "merges": []string{"1 2", "Ġ a"},
		"tokens": []string{"<|é|>", "1", "2", "12", "Ġ", "a", "Ġa", "Ã", "©"}, "token_type": []int{ggufControl, 1, 1, 1, 1, 1, 1, 1, 1},
	}
}

func encodeGGUF(metadata, changes map[string]any) []byte {
	maps.Copy(metadata, changes)
	prefixed := map[string]any{}
	for key, value := range metadata {
		if value != nil {
			prefixed[ggufPrefix+key] = value
		}
	}
	return gguftest.Encode(prefixed, nil)
}

func fromGGUF(t *testing.T, metadata, changes map[string]any) (*Tokenizer, error) {
	return Load(ebbtest.Write(t, filepath.Join(t.TempDir(), "m.gguf"), encodeGGUF(metadata, changes)), nil)
}

func spelled(tok *Tokenizer, ids []int32) string {
	var tokens []string
	for _, id := range ids {
		token, _ := tok.Token(id)
		tokens = append(tokens, token)
	}
	return strings.Join(tokens, " ")
}

func TestGGUFTokenizers(t *testing.T) {
	for _, c := range []struct {
		metadata, changes map[string]any
		text, want, bytes string
	}{
		{sentencePieceMetadata(), nil, "abc ab", "<s> ▁a bc ▁ ab", "<s> abc ab"},
		{sentencePieceMetadata(), nil, "é</s>a<tool>", "<s> ▁ <0xC3> <0xA9> </s> ▁a <tool>", "<s> é</s> a<tool>"},
		{sentencePieceMetadata(), map[string]any{"add_space_prefix": false, "add_bos_token": false, "add_eos_token": true}, "ab", "ab </s>", "ab</s>"},
		{byteLevelMetadata(), nil, "11121 aé", "<|é|> 1 1 1 2 1 Ġa Ã ©", "<|é|>11121 aé"},
		{byteLevelMetadata(), map[string]any{"pre": "gpt-2"}, "1112<|é|>", "1 1 12 <|é|>", "1112<|é|>"},
		{byteLevelMetadata(), map[string]any{"pre": "qwen2"}, "12e\u0301", "1 2 Ã ©", "12é"},
	} {
		tok := ebbtest.Must(fromGGUF(t, c.metadata, c.changes))
		ids := ebbtest.Must(tok.Encode(c.text, Options{})).IDs
		var data []byte
		for _, id := range append(ids, -1, 9999) {
			data = tok.AppendBytes(data, id)
		}
		if got := spelled(tok, ids); got != c.want || string(data) != c.bytes {
			t.Errorf("%q gave %q and %q, want %q and %q", c.text, got, data, c.want, c.bytes)
		}
	}
}

func TestABrokenGGUFTokenizerIsRefused(t *testing.T) {
	for words, changes := range map[string]map[string]any{
		`the pre-tokenizer "new"`:    {"pre": "new"},
		`the tokenizer model "rwkv"`: {"model": "rwkv"},
		"it has no tokenizer":        {"model": nil},
		`merges" is missing`:         {"merges": nil},
		"the vocabulary lacks":       {"merges": []string{"a a"}},
		"9 tokens, but 1 entries":    {"token_type": []int{1}},
		"bos_token_id is 9":          {"bos_token_id": 9},
		"must be UTF-8":              {"tokens": []string{"\xff"}, "token_type": nil},
		"must be numeric":            {"add_bos_token": "yes"},
	} {
		_, err := fromGGUF(t, byteLevelMetadata(), changes)
		ebbtest.Says(t, err, words)
	}
}

func TestAPromptHasSpecialTokensOnlyWhereItIsTrusted(t *testing.T) {
	tok := ebbtest.Must(fromGGUF(t, sentencePieceMetadata(), map[string]any{"add_space_prefix": false}))
	for want, trusted := range map[string][]Span{
		"<s > <s > <tool>": nil, "<s> <s > <tool>": {{0, 5}}, "<s > <s> <tool>": {{1, 2}, {3, 6}}, "<s> <s> <tool>": {{0, 12}},
	} {
		if got := spelled(tok, ebbtest.Must(tok.EncodePrompt("<s><s><tool>", trusted))); got != want {
			t.Errorf("%v gave %q, want %q", trusted, got, want)
		}
	}
	lowercasing := ebbtest.Must(New(Parts{
		Model: Model{Type: "WordLevel", Unknown: "?"}, Normalizer: Step{"type": "Lowercase"},
		Tokens: func(add func(int32, []byte, float64) error) error { return add(0, []byte("?"), 0) },
		Added:  []AddedToken{{ID: 1, Content: "<s>", Special: true, Normalized: true}},
	}, nil))
	if got := ebbtest.Must(lowercasing.EncodePrompt("İ<S><S>", []Span{{2, 5}})); !slices.Equal(got, []int32{0, 1, 0}) {
		t.Errorf("a normalized token gave %v", got)
	}
}

func FuzzGGUF(f *testing.F) {
	f.Add(encodeGGUF(sentencePieceMetadata(), nil))
	f.Add(encodeGGUF(byteLevelMetadata(), nil))
	path := filepath.Join(f.TempDir(), "m.gguf")
	f.Fuzz(func(t *testing.T, file []byte) {
		tok, err := Load(ebbtest.Write(t, path, file), nil)
		if err != nil {
			return
		}
		encoding, err := tok.Encode("abc 12 é<s>", Options{})
		if err != nil {
			return
		}
		_, err = tok.Decode(encoding.IDs, false)
		ebbtest.Check(t, err)
	})
}
