package tokenizer

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func corpus() []string {
	return strings.Split(strings.TrimSpace(string(ebbtest.Must(os.ReadFile("testdata/corpus.txt")))), "\n")
}

// randomText mixes words of the corpus with the characters that tokenizers disagree about, and with any others.
func randomText(random *rand.Rand, words []string) string {
	blocks := [][2]rune{
		{0, 0x7F}, {0, 0x24F}, {0x300, 0x36F}, {0x300, 0x1FFF}, {0x1100, 0x11FF}, {0x2000, 0x33FF}, {0xA000, 0xD7FF},
		{0xF900, 0xFFFF}, {0x10000, 0x1FFFF}, {0x1F300, 0x1FAFF}, {0x20000, 0x33FFF}, {0xE0000, 0xE01FF}, {0, utf8.MaxRune},
	}
	awkward := []string{" ", " ", " ", "  ", "     ", "\n", "\r\n", "\t", "\u00A0", "\u3000", "\u200D", "▁", "Ġ", "'s", "'LL", "##", "<mask>", "[MASK]", "</s>", "the"}
	var text strings.Builder
	for range random.IntN(24) {
		switch random.IntN(5) {
		case 0:
			text.WriteString(words[random.IntN(len(words))])
		case 1:
			text.WriteString(awkward[random.IntN(len(awkward))])
		case 2:
			text.WriteString(strings.Repeat(string(rune(' '+random.IntN(95))), 1+random.IntN(9)))
		default:
			block := blocks[random.IntN(len(blocks))]
			for range 1 + random.IntN(3) {
				text.WriteRune(block[0] + random.Int32N(block[1]-block[0]+1))
			}
		}
	}
	return text.String()
}

type peerCase struct {
	Texts   []string
	Options Options
}

func peerCases() (cases []peerCase) {
	lines := corpus()
	all := strings.Join(lines, "\n")
	for _, text := range append(lines, "", " ", all, strings.Repeat("x", 101), "a"+strings.Repeat("\u0301\u0323", 40)) {
		cases = append(cases, peerCase{Texts: []string{text}})
	}
	cases = append(cases, peerCase{[]string{strings.Repeat(all, 6)}, Options{MaxLength: 200}})
	random, words := rand.New(rand.NewPCG(1, 2)), strings.Fields(all)
	for i := range 600 {
		c := peerCase{Texts: []string{randomText(random, words)}}
		if i%3 == 0 {
			c.Options = Options{MaxLength: random.IntN(2) * (8 + random.IntN(40)), OmitSpecial: random.IntN(4) == 0, SpecialAsText: random.IntN(2) == 0}
		}
		if i%6 == 0 {
			c.Texts = append(c.Texts, randomText(random, words))
		}
		cases = append(cases, c)
	}
	return cases
}

func encodeTexts(tok *Tokenizer, texts []string, options Options) (*Encoding, error) {
	if len(texts) == 2 {
		return tok.EncodePair(texts[0], texts[1], options)
	}
	return tok.Encode(texts[0], options)
}

func TestAgainstHuggingFace(t *testing.T) {
	if os.Getenv("EBB_TOKENIZERS") == "" {
		t.Skip("EBB_TOKENIZERS is not set; the test downloads published tokenizers")
	}
	root, cases := t.TempDir(), peerCases()
	ebbtest.Write(t, filepath.Join(root, "cases.json"), ebbtest.Must(json.Marshal(cases)))
	if out, err := exec.Command(ebbtest.Python(t), "testdata/peer.py", root).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	files := ebbtest.Must(filepath.Glob(filepath.Join(root, "*", "answers.json")))
	if len(files) == 0 {
		t.Fatal("the script wrote no answers")
	}
	for _, file := range files {
		folder := filepath.Dir(file)
		var answers []peerAnswer
		ebbtest.Check(t, json.Unmarshal(ebbtest.Must(os.ReadFile(file)), &answers))
		others := slices.Concat(ebbtest.Must(filepath.Glob(filepath.Join(folder, "plain"))), ebbtest.Must(filepath.Glob(filepath.Join(folder, "*.gguf"))))
		for _, path := range append(others, folder) {
			t.Run(path[len(root)+1:], func(t *testing.T) { compareWithPeer(t, path, cases, answers) })
		}
	}
}

type peerAnswer struct {
	Encoding
	Decoded [2]string // with the special tokens and without
}

func compareWithPeer(t *testing.T, path string, cases []peerCase, answers []peerAnswer) {
	tok, err := Load(path, nil)
	ebbtest.Check(t, err)
	wrong := 0
	for i, c := range cases {
		if len(c.Texts) == 2 && filepath.Ext(path) == ".gguf" { // which does not say how to join a pair
			continue
		}
		got, err := encodeTexts(tok, c.Texts, c.Options)
		ebbtest.Check(t, err)
		want := answers[i]
		same := func(what string, got, want any) {
			if reflect.DeepEqual(got, want) {
				return
			}
			wrong++
			if wrong <= 2 {
				t.Errorf("%s of %+.300q with %+v:\n got %+v\nwant %+v", what, c.Texts, c.Options, got, want)
			}
		}
		same("ids", got.IDs, want.IDs)
		same("type ids", got.TypeIDs, want.TypeIDs)
		same("offsets", got.Offsets, want.Offsets)
		same("special tokens", got.Special, want.Special)
		same("words", got.Words, want.Words)
		same("sequences", got.Sequences, want.Sequences)
		same("decoding", [2]string{ebbtest.Must(tok.Decode(want.IDs, false)), ebbtest.Must(tok.Decode(want.IDs, true))}, want.Decoded)
		if !got.Truncated { // which can end a run of byte tokens inside a character, where a stream keeps more
			same("stream", streamed(t, tok, want.IDs), want.Decoded[0])
		}
		c.Options.IDsOnly = true
		same("ids alone", ebbtest.Must(encodeTexts(tok, c.Texts, c.Options)).IDs, want.IDs)
	}
	if wrong > 0 {
		t.Errorf("%d differences in %d cases", wrong, len(cases))
	}
}

// streamed decodes an id at a time.
func streamed(t *testing.T, tok *Tokenizer, ids []int32) string {
	var text strings.Builder
	d := tok.NewDecoder(false)
	for _, id := range ids {
		part, err := d.Next(id)
		if err != nil || !utf8.ValidString(part) {
			t.Fatalf("id %d of %v gave %q, %v", id, ids, part, err)
		}
		text.WriteString(part)
	}
	return text.String() + d.Flush()
}
