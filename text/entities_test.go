package text

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/tokenizer"
)

func TestTokensAreGroupedByTheirLabels(t *testing.T) {
	labels := strings.Fields("O B-PER I-PER I-LOC DATE")
	e, logits := new(tokenizer.Encoding), []float32(nil)
	for i, label := range strings.Fields("B-PER B-PER I-PER B-PER I-LOC I-LOC O I-LOC DATE DATE") {
		e.Special, e.Offsets = append(e.Special, i == 0), append(e.Offsets, tokenizer.Span{Start: int32(i), End: int32(i + 1)})
		row := make([]float32, len(labels))
		row[slices.Index(labels, label)] = 100
		logits = append(logits, row...)
	}
	entities := groupTokens(e, logits, labels)
	if got, want := fmt.Sprint(entities), "[{PER  1 3 1} {PER  3 4 1} {LOC  4 6 1} {LOC  7 8 1} {DATE  8 10 1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	entities = dropOverlaps(append(entities, Entity{"LOC", "", 5, 8, 0.5}, Entity{"PER", "", 8, 10, 0.5}))
	if got, want := fmt.Sprint(entities), "[{PER  1 3 1} {PER  3 4 1} {LOC  5 8 0.5} {DATE  8 10 1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
