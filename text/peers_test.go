package text_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

// A peerCase is a model with Python's answers, of which it has one kind.
type peerCase struct {
	Folder   string
	Vectors  [][]float32
	Logits   []float32
	Labels   [][]text.Label
	Overlap  int
	Entities [][]text.Entity
}

func TestPeers(t *testing.T) {
	if os.Getenv("EBB_TEXT_PEERS") == "" {
		t.Skip("set EBB_TEXT_PEERS=1 to compare with sentence-transformers and transformers, which needs the hub")
	}
	out := t.TempDir()
	if log, err := exec.Command(ebbtest.Python(t), "testdata/peers.py", out).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	var all struct {
		Query string
		Texts []string
		Cases []peerCase
	}
	ebbtest.Check(t, json.Unmarshal(ebbtest.Must(os.ReadFile(filepath.Join(out, "cases.json"))), &all))
	if len(all.Cases) == 0 {
		t.Fatal("there are no cases")
	}
	for _, c := range all.Cases {
		name, _, _ := strings.Cut(c.Folder, "/snapshots/")
		t.Run(filepath.Base(name), func(t *testing.T) { c.check(t, load(t, c.Folder, 64<<20), all.Query, all.Texts) })
	}
}

func (c *peerCase) check(t *testing.T, m *text.Model, query string, texts []string) {
	switch {
	case c.Vectors != nil:
		for i, e := range ebbtest.Must(m.Embed(t.Context(), texts)) {
			if similarity := cosine(e.Vector, c.Vectors[i]); !(similarity >= 0.99999) {
				t.Errorf("text %d: the cosine is %v", i, similarity)
			}
			ebbtest.Near(t, fmt.Sprint("text ", i), e.Vector, c.Vectors[i], 1e-4)
		}
	case c.Logits != nil:
		logits := make([]float32, len(texts))
		for _, r := range ebbtest.Must(m.Rerank(t.Context(), query, texts)) {
			logits[r.Index] = r.Logit
		}
		ebbtest.Near(t, "logits", logits, c.Logits, 1e-4)
	case c.Labels != nil:
		for i, result := range ebbtest.Must(m.Classify(t.Context(), texts)) {
			for j, want := range c.Labels[i] {
				if got := result.Labels[j]; got.Name != want.Name || !near(got.Score, want.Score) {
					t.Errorf("text %d: got %v, want %v", i, got, want)
				}
			}
		}
	default:
		var options []text.Option
		if c.Overlap > 0 {
			options = append(options, text.WithWindows(c.Overlap))
		}
		for i, result := range ebbtest.Must(m.Entities(t.Context(), texts, options...)) {
			if !slices.EqualFunc(result.Entities, c.Entities[i], func(a, b text.Entity) bool {
				return a.Label == b.Label && a.Start == b.Start && a.End == b.End && near(a.Score, b.Score)
			}) {
				t.Errorf("text %d: got %v, want %v", i, result.Entities, c.Entities[i])
			}
		}
	}
}

func near(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-4 }

func cosine(a, b []float32) float64 {
	var ab, aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		ab, aa, bb = ab+x*y, aa+x*x, bb+y*y
	}
	return ab / math.Sqrt(aa*bb)
}
