package tokenizer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/mem"
)

const wordPieceFile = `{
	"added_tokens": [{"id": 1, "content": "[CLS]", "special": true}, {"id": 2, "content": "[SEP]", "special": true},
		{"id": 11, "content": "New York", "normalized": true, "single_word": true}],
	"normalizer": {"type": "BertNormalizer", "lowercase": true}, "pre_tokenizer": {"type": "BertPreTokenizer"},
	"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}, "decoder": {"type": "WordPiece"},
	"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
		"vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "cafe": 3, "##s": 4, "a": 5, "b": 6, "c": 7, "!": 8, "海": 9, "##a": 10}}}`

const unigramFile = `{
	"normalizer": {"type": "NFKC"}, "pre_tokenizer": {"type": "Metaspace"}, "decoder": {"type": "Metaspace"},
	"model": {"type": "Unigram", "unk_id": 0,
		"vocab": [["<unk>", 0], ["▁", -2], ["a", -3], ["b", -3], ["c", -3], ["ab", -4.5], ["bc", -3.5], ["fi", -1e0], ["é", -2]]}}`

const byteFallbackFile = `{
	"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
	"decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
		{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
	"model": {"merges": [["b", "c"], "a b", "▁ a", "a a"], "type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
		"vocab": {"<unk>": 0, "▁": 1, "a": 2, "b": 3, "c": 4, "bc": 5, "ab": 6, "▁a": 7, "<0xC3>": 8, "<0xA9>": 9, "aa": 10}}}`

const qwenPattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

func fromJSON(file string) *Tokenizer { return ebbtest.Must(Read(strings.NewReader(file), nil)) }

// byteLevel builds a tokenizer from parts, in which the id of a single byte is its value.
func byteLevel(preTokenizer Step) *Tokenizer {
	merges := [][2]string{{"Ġ", "a"}, {"a", "a"}, {"aa", "aa"}, {"'", "s"}}
	return ebbtest.Must(New(Parts{
		Model: Model{Type: "BPE"},
		Tokens: func(add func(int32, []byte, float64) error) (err error) {
			for b, r := range byteToRune {
				err = errors.Join(err, add(int32(b), []byte(string(r)), 0))
			}
			for i, m := range merges {
				err = errors.Join(err, add(int32(256+i), []byte(m[0]+m[1]), 0))
			}
			return err
		},
		Merges: func(add func(left, right []byte) error) (err error) {
			for _, m := range merges {
				err = errors.Join(err, add([]byte(m[0]), []byte(m[1])))
			}
			return err
		},
		Added:        []AddedToken{{ID: 260, Content: "<mask>", StripLeft: true, Special: true}},
		PreTokenizer: preTokenizer, PostProcessor: Step{"type": "ByteLevel", "add_prefix_space": false}, Decoder: Step{"type": "ByteLevel"},
	}, nil))
}

func smallTokenizers() map[string]*Tokenizer {
	return map[string]*Tokenizer{
		"WordPiece": fromJSON(wordPieceFile), "Unigram": fromJSON(unigramFile), "ByteFallback": fromJSON(byteFallbackFile),
		"ByteLevel": byteLevel(Step{"type": "ByteLevel", "add_prefix_space": false}),
		"Regex": byteLevel(Step{"type": "Sequence", "pretokenizers": []Step{
			{"type": "Split", "pattern": Step{"Regex": qwenPattern}}, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
		}}),
	}
}

func tokensOf(tok *Tokenizer, e *Encoding) string {
	var tokens []string
	for _, id := range e.IDs {
		token, _ := tok.Token(id)
		tokens = append(tokens, token)
	}
	return strings.Join(tokens, " ")
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestTokensOffsetsAndDecoding(t *testing.T) {
	tokenizers := smallTokenizers()
	for _, c := range []struct{ tokenizer, text, tokens, sources, decoded string }{
		{"WordPiece", "CAFÉs!海x", "[CLS] cafe ##s ! 海 [UNK] [SEP]", "|CAFÉ|s|!|海|x|", "cafes! 海 [UNK]"},
		{"WordPiece", "a\x00a[SEP]NEW YORK new yorks", "[CLS] a ##a [SEP] New York [UNK] [UNK] [SEP]", "|a|a|[SEP]|NEW YORK|new|yorks|", "aa New York [UNK] [UNK]"},
		{"WordPiece", strings.Repeat("a", 101), "[CLS] [UNK] [SEP]", "|" + strings.Repeat("a", 101) + "|", "[UNK]"},
		{"WordPiece", "", "[CLS] [SEP]", "|", ""},
		{"Unigram", "abc ﬁxye\u0301", "▁ a bc ▁ fi <unk> é", "a|a|bc| |ﬁ|xy|e", "abc fi<unk>é"},
		{"ByteFallback", "abc é aaa", "▁a bc ▁ <0xC3> <0xA9> ▁a aa", "a|bc| |é|é| a|aa", "abc é aaa"},
		{"ByteFallback", "xyb", "▁ <unk> b", "x|xy|b", "<unk>b"},
		{"ByteLevel", "aaaaa's  aé  <mask>", "aaaa a 's Ġ Ġa Ã © <mask>", "aaaa|a|'s||a|é|é|<mask>", "aaaaa's  aé"},
		{"Regex", "海 a\n", "æ µ · Ġa Ċ", "海|海|海|a|\n", "海 a\n"},
	} {
		tok := tokenizers[c.tokenizer]
		e := ebbtest.Must(tok.Encode(c.text, Options{}))
		var sources []string
		for _, span := range e.Offsets {
			sources = append(sources, c.text[span.Start:span.End])
		}
		equal(t, "tokens of "+c.text, tokensOf(tok, e), c.tokens)
		equal(t, "offsets of "+c.text, strings.Join(sources, "|"), c.sources)
		equal(t, "decoding of "+c.text, ebbtest.Must(tok.Decode(e.IDs, true)), c.decoded)
	}
}

func TestPair(t *testing.T) {
	equal(t, "encoding", ebbtest.Must(fromJSON(wordPieceFile).EncodePair("cafes a", " b", Options{})), &Encoding{
		IDs: []int32{1, 3, 4, 5, 2, 6, 2}, TypeIDs: []int32{0, 0, 0, 0, 0, 1, 1},
		Offsets: []Span{{}, {0, 4}, {4, 5}, {6, 7}, {}, {1, 2}, {}}, Special: []bool{true, false, false, false, true, false, true},
		Words: []int32{-1, 0, 0, 1, -1, 0, -1}, Sequences: []int8{-1, 0, 0, 0, -1, 1, -1},
	})
}

func TestOptions(t *testing.T) {
	tok := fromJSON(wordPieceFile)
	for _, c := range []struct {
		texts   []string
		options Options
		want    string
	}{
		{[]string{"a b c"}, Options{MaxLength: 5}, "[CLS] a b c [SEP] false"},
		{[]string{"a b c"}, Options{MaxLength: 4}, "[CLS] a b [SEP] true"},
		{[]string{"a b c"}, Options{MaxLength: 2, OmitSpecial: true}, "a b true"},
		{[]string{"a b c"}, Options{MaxLength: 1}, "the 2 special tokens do not fit in a length of 1"},
		{[]string{"a [SEP]"}, Options{SpecialAsText: true}, "[CLS] a [UNK] [UNK] [UNK] [SEP] false"},
		{[]string{"a", "b b b b"}, Options{MaxLength: 6}, "[CLS] a [SEP] b b [SEP] true"},
		{[]string{"a a a a a a", "b b b b b"}, Options{MaxLength: 6}, "[CLS] a a [SEP] b [SEP] true"},
		{[]string{"a a a a a", "b b b b b"}, Options{MaxLength: 6}, "[CLS] a [SEP] b b [SEP] true"},
		{[]string{"a a a", "b b b"}, Options{MaxLength: 7, KeepFirst: true}, "[CLS] a a a [SEP] b [SEP] true"},
		{[]string{"a a a", "b"}, Options{MaxLength: 6, KeepFirst: true}, "the first text leaves the second none of the 3 tokens"},
		{[]string{"a", "é\xff"}, Options{}, "invalid UTF-8 at byte 2 of the text"},
	} {
		e, err := encodeTexts(tok, c.texts, c.options)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(tokensOf(tok, e), " ", e.Truncated)
		}
		equal(t, fmt.Sprintf("%q with %+v", c.texts, c.options), got, c.want)
	}
}

func TestWindows(t *testing.T) {
	tok := fromJSON(wordPieceFile)
	show := func(windows []*Encoding, err error) (all []string) {
		ebbtest.Check(t, err)
		for _, w := range windows {
			all = append(all, fmt.Sprint(tokensOf(tok, w), w.Offsets[len(w.Offsets)-2]))
		}
		return all
	}
	equal(t, "one text", show(tok.Windows("a b c ! a b", 1, Options{MaxLength: 5})),
		[]string{"[CLS] a b c [SEP]{4 5}", "[CLS] c ! a [SEP]{8 9}", "[CLS] a b [SEP]{10 11}"})
	equal(t, "a pair", show(tok.PairWindows("!", "a b c", 1, Options{MaxLength: 6})),
		[]string{"[CLS] ! [SEP] a b [SEP]{2 3}", "[CLS] ! [SEP] b c [SEP]{4 5}"})
	equal(t, "no limit", show(tok.Windows("a b", 9, Options{})), []string{"[CLS] a b [SEP]{2 3}"})
	_, err := tok.Windows("a b c a", 3, Options{MaxLength: 5})
	ebbtest.Says(t, err, "cannot overlap the next by 3")
	_, err = tok.PairWindows("a a a", "", 0, Options{MaxLength: 4})
	ebbtest.Says(t, err, "holds 0 tokens")
}

// Truncation reads only the start of a long text, which must not show in the result.
func TestTruncationGivesTheStartOfTheWholeEncoding(t *testing.T) {
	random, words := rand.New(rand.NewPCG(3, 4)), strings.Fields(strings.Join(corpus(), " "))
	var mixed strings.Builder
	for mixed.Len() < 5*minPrefixBytes {
		mixed.WriteString(randomText(random, words))
	}
	tail := strings.Repeat(" b", 2*minPrefixBytes)
	for name, tok := range smallTokenizers() {
		for _, text := range []string{
			mixed.String(), strings.Repeat(" ", minPrefixBytes-3) + "<mask>" + tail, strings.Repeat(" ", minPrefixBytes-6) + "New York" + tail,
		} {
			whole := ebbtest.Must(tok.Encode(text, Options{OmitSpecial: true}))
			for _, n := range []int{1, 100, 1000} {
				got := ebbtest.Must(tok.Encode(text, Options{OmitSpecial: true, MaxLength: n}))
				equal(t, name, got.IDs, whole.IDs[:n])
				equal(t, name, got.Offsets, whole.Offsets[:n])
			}
		}
	}
	tok := fromJSON(wordPieceFile)
	e := ebbtest.Must(tok.tokenize([]string{strings.Repeat("a b ", 1<<18)}, 100, Options{}))
	equal(t, "bytes read of a megabyte", len(e.input.text), minPrefixBytes)
}

func TestByteLevelLosesNothing(t *testing.T) {
	tokenizers := smallTokenizers()
	gpt2 := byteLevel(Step{"type": "Sequence", "pretokenizers": []Step{
		{"type": "Split", "pattern": Step{"Regex": `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`}},
		{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
	}})
	var group sync.WaitGroup
	for seed := range uint64(4) {
		group.Go(func() {
			random, options := rand.New(rand.NewPCG(seed, 5)), Options{SpecialAsText: true}
			for range 100 {
				text := randomText(random, []string{"aaa", "it's"})
				e := ebbtest.Must(tokenizers["ByteLevel"].Encode(text, options))
				equal(t, "by hand and by regular expression", e, ebbtest.Must(gpt2.Encode(text, options)))
				equal(t, "decoding", ebbtest.Must(gpt2.Decode(e.IDs, false)), text)
			}
		})
	}
	group.Wait()
}

func TestStreamKeepsCharactersWhole(t *testing.T) {
	tokenizers := smallTokenizers()
	for _, c := range []struct {
		tokenizer string
		ids       []int32
		want      []string // from each id, and from Flush
	}{
		{"ByteLevel", []int32{'a', 0xE6, 0xB5, 0xB7, 0xFF, 0xE6, 0xB5}, []string{"a", "", "", "海", "\uFFFD", "", "", "\uFFFD"}},
		{"ByteFallback", []int32{7, 8, 9, 7, 8}, []string{"a", "", "é", " a", "", "\uFFFD"}},
		{"WordPiece", []int32{1, 3, 4, 5, 8}, []string{"", "cafe", "s", " a", "!", ""}},
	} {
		d := tokenizers[c.tokenizer].NewDecoder(true)
		for range 2 {
			var got []string
			for _, id := range c.ids {
				got = append(got, ebbtest.Must(d.Next(id)))
			}
			equal(t, c.tokenizer, append(got, d.Flush()), c.want)
		}
	}
	_, err := tokenizers["Unigram"].Decode([]int32{1, 99}, false)
	ebbtest.Says(t, err, "no token has the id 99")
}

func TestTablesThatTogetherExceedTheBudgetAreTooLarge(t *testing.T) {
	const budget = 1 << 20
	pool := ebbtest.Must(mem.New(mem.Config{Budget: budget}))
	defer pool.Close()
	allocate := InPool(t.Context(), pool)
	for range 2 { // a freed table no longer counts
		_, free, err := allocate(budget / 2)
		ebbtest.Check(t, err)
		_, _, err = allocate(budget/2 + 1)
		equal(t, "too large", errors.Is(err, mem.ErrTooLarge), true)
		_, freeRest, err := allocate(budget / 2)
		ebbtest.Check(t, err)
		free()
		freeRest()
	}
}

func TestTablesAreChargedAndFreed(t *testing.T) {
	pool := ebbtest.Must(mem.New(mem.Config{Budget: 1 << 20}))
	defer pool.Close()
	tok := ebbtest.Must(Read(strings.NewReader(wordPieceFile), InPool(t.Context(), pool)))
	equal(t, "bytes charged", pool.Stats().For(mem.Weights).Bytes >= tok.TableBytes() && tok.TableBytes() > 0, true)
	equal(t, "lookups", fmt.Sprint(tok.Size(), tok.IsSpecial(2), tok.IsSpecial(11), tok.Overhead(true)), "12 true false 3")
	equal(t, "added", fmt.Sprint(tok.ID("New York")), "11 true")
	equal(t, "missing", fmt.Sprint(tok.ID("caf")), "0 false")
	tok.Close()
	tok.Close()
	equal(t, "blocks after Close", pool.Stats().Blocks, 0)
	_, encodeErr := tok.Encode("a", Options{})
	_, decodeErr := tok.Decode([]int32{5}, false)
	equal(t, "errors after Close", []error{encodeErr, decodeErr}, []error{mem.ErrClosed, mem.ErrClosed})
	equal(t, "lookup after Close", fmt.Sprint(tok.ID("a")), "0 false")

	for allowed := 0; ; allowed++ {
		calls := 0
		tok, err := Read(strings.NewReader(byteFallbackFile), func(size int64) ([]byte, func(), error) {
			calls++
			if calls > allowed {
				return nil, nil, mem.ErrTooLarge
			}
			return InPool(t.Context(), pool)(size)
		})
		if err == nil {
			tok.Close()
			return
		}
		if !errors.Is(err, mem.ErrTooLarge) || pool.Stats().Blocks != 0 {
			t.Fatalf("refusing allocation %d gave %v and left %d blocks", allowed, err, pool.Stats().Blocks)
		}
	}
}
