package tokenizer

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// Time is linear if both sizes have the same speed.
func BenchmarkNoSpaces(b *testing.B) {
	tokenizers := smallTokenizers()
	if path := os.Getenv("EBB_TOKENIZER"); path != "" {
		tokenizers = map[string]*Tokenizer{"File": ebbtest.Must(Load(path, nil))}
	}
	for name, tok := range tokenizers {
		for kind, unit := range map[string]string{"letters": "aaabc", "marks": "\u0301\u0323", "mixed": strings.Join(strings.Fields(strings.Join(corpus(), "")), "")} {
			for _, size := range []int{1 << 17, 1 << 20} {
				text := strings.Repeat(unit, size/len(unit))
				b.Run(fmt.Sprintf("%s/%s/%dKiB", name, kind, size>>10), func(b *testing.B) {
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						ebbtest.Must(tok.Encode(text, Options{IDsOnly: true}))
					}
				})
			}
		}
	}
}

func namedTokenizer(b *testing.B) string {
	path := os.Getenv("EBB_TOKENIZER")
	if path == "" {
		b.Skip("EBB_TOKENIZER does not name a tokenizer's file or folder")
	}
	return path
}

func BenchmarkLoad(b *testing.B) {
	path := namedTokenizer(b)
	b.ReportAllocs()
	var size int64
	for b.Loop() {
		size = ebbtest.Must(Load(path, nil)).TableBytes()
	}
	b.ReportMetric(float64(size), "table-bytes")
}

func BenchmarkCorpus(b *testing.B) {
	tok, lines := ebbtest.Must(Load(namedTokenizer(b), nil)), corpus()
	for _, options := range []Options{{}, {IDsOnly: true}} {
		b.Run(fmt.Sprint("IDsOnly=", options.IDsOnly), func(b *testing.B) {
			b.SetBytes(int64(len(strings.Join(lines, ""))))
			b.ReportAllocs()
			for b.Loop() {
				for _, line := range lines {
					ebbtest.Must(tok.Encode(line, options))
				}
			}
		})
	}
}
