package text_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

// A tuningCase is what testdata/finetuning.py reads and writes.
type tuningCase struct {
	Name, Model string
	// Adapter and Merged are from ebb, and Python writes an adapter of its own to TheirAdapter. A classifier has none.
	Adapter, Merged, TheirAdapter string
	Examples                      []text.Encoded
	Rate                          float64
	Losses, TheirLosses           []float32
	MergedLoss                    float32
}

func TestFineTuningFollowsTransformersAndPEFT(t *testing.T) {
	if os.Getenv("EBB_TEXT_PEERS") == "" {
		t.Skip("set EBB_TEXT_PEERS=1 to compare with transformers and PEFT")
	}
	const steps, rate = 4, 0.1
	var cases []tuningCase
	for _, family := range families {
		f := newFixture(t, family, noHead, 24)
		f.configure(map[string]any{"classifier_pooling": "mean"})
		u := startClassifier(t, f.folder, ampleBudget, text.Classes{Names: []string{"ebb", "flood", "slack"}})
		if family == "bert" {
			u.examples[2] = ebbtest.Must(u.Encode(text.Example{Text: "a b", Second: new("c d e"), Class: 1}))
		}
		cases = append(cases, tuningCase{Name: family, Model: u.save(), Examples: u.examples, Rate: rate, Losses: u.train(steps, rate)})
	}
	for _, family := range decodertest.Families {
		l := newLanguage(t, family, severalPartsOfVocabulary)
		// For Gemma, transformers takes no whole number as the cap on logits, and ignores the older key for RoPE's type.
		config := strings.NewReplacer(`softcapping":8`, `softcapping":8.0`, `"type":`, `"rope_type":`).Replace(string(ebbtest.Must(json.Marshal(l.Config()))))
		ebbtest.Write(t, filepath.Join(l.folder, "config.json"), config)
		u := startLoRA(t, l.folder, text.LoRA{Rank: 3, Alpha: 5})
		u.train(1, rate)
		c := tuningCase{Name: family, Model: l.folder, Adapter: u.save(), Merged: t.TempDir(), TheirAdapter: t.TempDir(), Examples: u.examples, Rate: rate}
		c.Losses = u.train(steps, rate)
		ebbtest.Check(t, text.Merge(t.Context(), l.folder, c.Adapter, c.Merged))
		cases = append(cases, c)
	}

	python := exec.Command(ebbtest.Python(t), "testdata/finetuning.py", ebbtest.Write(t, filepath.Join(t.TempDir(), "cases.json"), ebbtest.Must(json.Marshal(cases))))
	var log strings.Builder
	python.Stderr = &log
	out, err := python.Output()
	var theirs []tuningCase
	if err != nil || json.Unmarshal(out, &theirs) != nil || len(theirs) != len(cases) {
		t.Fatalf("%v\n%s", err, &log)
	}
	for i, c := range cases {
		ebbtest.Near(t, c.Name, c.Losses, theirs[i].Losses, 1e-4)
		if c.Adapter != "" {
			ebbtest.Near(t, c.Name+" merged", c.Losses[:1], []float32{theirs[i].MergedLoss}, 1e-4)
			ebbtest.Near(t, c.Name+" from PEFT", startLoRA(t, c.Model, text.LoRA{From: c.TheirAdapter}).train(steps, rate), theirs[i].TheirLosses, 1e-4)
		}
	}
}
