package tokenizer

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestFolders(t *testing.T) {
	type files map[string]string
	const words = "[UNK]\r\n[CLS]\n[SEP]\ncafe\nCafé\n##s\n<s>\n</s>\n"
	const pieces, merges = `{"<s>": 0, "</s>": 1, "a": 2, "Ġ": 3, "Ġa": 4}`, "#version: 0.2\nĠ a\n"
	for _, c := range []struct {
		files      files
		text, want string
	}{
		{files{"vocab.txt": words}, "Cafés [MASK]", "[CLS] cafe ##s [MASK] [SEP]"},
		{files{"vocab.txt": words, "tokenizer_config.json": `{"do_lower_case": false, "sep_token": {"content": "</s>"}}`}, "Cafés", "[CLS] Café ##s </s>"},
		{files{"vocab.txt": words, "config.json": `{"model_type": "mpnet"}`, "added_tokens.json": `{"tea": 8}`}, "TEA x", "<s> tea [UNK] </s>"},
		{files{"vocab.txt": words, "tokenizer.json": unigramFile}, "ab", "▁ ab"},
		{files{"vocab.json": pieces, "merges.txt": merges}, "a a<|endoftext|>", "a Ġa <|endoftext|>"},
		{files{"vocab.json": pieces, "merges.txt": merges, "tokenizer_config.json": `{"add_bos_token": true, "bos_token": "<s>"}`}, "a", "<s> a"},
		{files{"vocab.json": pieces, "merges.txt": merges, "tokenizer_config.json": `{"tokenizer_class": "RobertaTokenizerFast", "add_prefix_space": true}`}, "a", "<s> Ġa </s>"},
	} {
		folder := t.TempDir()
		for name, content := range c.files {
			ebbtest.Write(t, filepath.Join(folder, name), content)
		}
		tok, err := Load(folder, nil)
		ebbtest.Check(t, err)
		equal(t, c.text, tokensOf(tok, ebbtest.Must(tok.Encode(c.text, Options{}))), c.want)
	}
	for want, files := range map[string]files{
		"has no tokenizer.json":                          {},
		"merges.txt":                                     {"vocab.json": pieces},
		`line 1: the merge "a" is not two tokens`:        {"vocab.json": pieces, "merges.txt": "a"},
		"tokenizer_config.json: unexpected end":          {"vocab.txt": words, "tokenizer_config.json": "{"},
		"BertJapaneseTokenizer without a tokenizer.json": {"vocab.txt": words, "tokenizer_config.json": `{"tokenizer_class": "BertJapaneseTokenizer"}`},
		`lacks the unknown token "[UNK]"`:                {"vocab.txt": "a\n"},
	} {
		folder := t.TempDir()
		for name, content := range files {
			ebbtest.Write(t, filepath.Join(folder, name), content)
		}
		_, err := Load(folder, nil)
		ebbtest.Says(t, err, want)
	}
}

var malformedFiles = []struct{ file, old, new, want string }{
	{wordPieceFile, "BertNormalizer", "Shout", "normalizer: unsupported operation: Shout"},
	{wordPieceFile, "BertPreTokenizer", "Shout", "pre-tokenizer: unsupported operation: Shout"},
	{wordPieceFile, "BertProcessing", "Shout", "post-processor: unsupported operation: Shout"},
	{wordPieceFile, `{"type": "WordPiece"}`, `{"type": "Shout"}`, "decoder: unsupported operation: Shout"},
	{unigramFile, "Unigram", "Shout", "model: unsupported operation: Shout"},
	{wordPieceFile, `"b": 6`, `"b": 5`, `"a" and "b" both have the id 5`},
	{wordPieceFile, `"b": 6`, `"b": -1`, "cannot be negative"},
	{wordPieceFile, `"b": 6`, `"b": 6.5`, "cannot have the id 6.5"},
	{wordPieceFile, `"b": 6`, `"b": 2000000000`, "too high"},
	{wordPieceFile, `"b": 6`, `"b": "6"`, "expected a number"},
	{wordPieceFile, `"b": 6`, "\"\xff\": 6", "invalid UTF-8"},
	{wordPieceFile, `["[SEP]", 2]`, `["[SEP]", 77]`, "no token has the id 77"},
	{wordPieceFile, `"model"`, `"other"`, "not a tokenizer.json"},
	{wordPieceFile, "}}}", "}", "unexpected EOF"},
	{wordPieceFile, "}}}", "}}} 1", "something follows"},
	{unigramFile, `"unk_id": 0`, `"unk_id": 50`, "lacks the unknown token's id 50"},
	{unigramFile, `"NFKC"`, `"Precompiled", "precompiled_charsmap": "/////wAAAAA="`, "cut short"},
	{byteFallbackFile, `"a b"`, `"a z"`, `"a" and "z"`},
	{byteFallbackFile, `"fuse_unk": true`, `"dropout": 0.1`, "dropout"},
	{byteFallbackFile, `{"String": " "}`, `{"Regex": "("}`, `the pattern "("`},
	{byteFallbackFile, `{"String": " "}`, `{"Regex": "[a&&b]"}`, "&& inside a character class"},
}

func TestMalformedFiles(t *testing.T) {
	for _, c := range malformedFiles {
		_, err := Read(strings.NewReader(strings.Replace(c.file, c.old, c.new, 1)), nil)
		ebbtest.Says(t, err, c.want)
	}
}

// precompiledFile has a character map that turns x into bc.
func precompiledFile() string {
	const units = 256
	data := make(uint32s, 4+4*units)
	data.set(0, 4*units)
	data.set(1+'x', 1<<10|1<<8|'x') // its value is at the offset 1
	data.set(1+('x'^1), 1<<31)
	encoded := base64.StdEncoding.EncodeToString(append(data, "bc\x00"...))
	return strings.Replace(unigramFile, `"NFKC"`, `"Precompiled", "precompiled_charsmap": "`+encoded+`"`, 1)
}

func TestCharacterMap(t *testing.T) {
	tok := fromJSON(precompiledFile())
	e := ebbtest.Must(tok.Encode("éxa", Options{}))
	equal(t, "tokens", tokensOf(tok, e), "▁ é bc a")
	equal(t, "offsets", e.Offsets, []Span{{0, 2}, {0, 2}, {2, 3}, {3, 4}})
}

// Any file either is refused or gives offsets within the text, the same ids without them, and ids that decode.
func FuzzRead(f *testing.F) {
	for _, file := range []string{wordPieceFile, unigramFile, byteFallbackFile, precompiledFile()} {
		for _, text := range append(corpus(), "", "\xff", "\u0301\x00 ") {
			f.Add(file, text)
		}
		for end := 0; end < len(file); end += 37 {
			f.Add(file[:end], "a")
		}
	}
	for _, c := range malformedFiles {
		f.Add(strings.Replace(c.file, c.old, c.new, 1), "a b")
	}
	f.Fuzz(func(t *testing.T, file, text string) {
		tok, err := Read(strings.NewReader(file), nil)
		if err != nil {
			return
		}
		e, err := tok.Encode(text, Options{})
		if err != nil {
			return
		}
		for _, s := range e.Offsets {
			if s.Start < 0 || s.Start > s.End || int(s.End) > len(text) || !utf8.ValidString(text[s.Start:s.End]) {
				t.Fatalf("the offsets %v are not characters of %q", s, text)
			}
		}
		equal(t, "ids alone", ebbtest.Must(tok.Encode(text, Options{IDsOnly: true})).IDs, e.IDs)
		streamed(t, tok, e.IDs)
	})
}
