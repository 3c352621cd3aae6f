//go:build unix

package main

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/natstest"
)

func TestWorkersEmbedACorpusAsEmbedDoes(t *testing.T) {
	enterTextWorkshop(t)
	const settings = " --prompt a --dimensions 5"
	nats := " --nats " + natstest.Start(t).URL
	line := "submit org/model texts.txt -o out" + settings + nats
	first := spawn(t, line)
	ebbtest.Eventually(t, "the corpus is divided", func() bool {
		parts, _ := os.ReadDir("out/.texts.npz.parts")
		return len(parts) >= 4
	})
	first.says(`no worker serves "org/model" as an embedding model`)
	second := spawn(t, line+" --json")
	second.says("waiting for another submit")
	ebbtest.Check(t, first.Process.Kill())
	for range 2 {
		spawn(t, "serve org/model=embedder --threads 1 --budget 16MiB"+nats)
	}
	ebbtest.Check(t, second.Wait())
	second.says(`"truncated": ?1`)
	figures(t, "embed embedder -i texts.txt -o want.npz"+settings)
	if !bytes.Equal(ebbtest.Must(os.ReadFile("out/texts.npz")), ebbtest.Must(os.ReadFile("want.npz"))) {
		t.Error("the vectors differ")
	}
	if left := ebbtest.Must(os.ReadDir("out")); len(left) != 1 {
		t.Errorf("the folder has %v", left)
	}
	if again := figures(t, line); again["sent"] != 0.0 {
		t.Errorf("a second run gave %v", again)
	}
}

func TestSubmitTakesAnEmptyFileAndNamesWhatFailed(t *testing.T) {
	enterTextWorkshop(t)
	nats := " --nats " + natstest.Start(t).URL
	spawn(t, "serve org/model=embedder --threads 1 --budget 16MiB"+nats)
	write(t, "corpus/empty.txt", nil)
	write(t, "corpus/two.txt", []byte("a\nb\n"))
	write(t, "arrays/x.npy", nil)
	figures(t, "submit org/model corpus -o out"+nats)
	figures(t, "embed embedder -i corpus/empty.txt -o want.npz")
	if !bytes.Equal(ebbtest.Must(os.ReadFile("out/empty.npz")), ebbtest.Must(os.ReadFile("want.npz"))) {
		t.Error("the outputs for an empty file differ")
	}
	for line, want := range map[string]string{
		"submit org/model corpus/two.txt -o failed --prompt-name unknown": "corpus/two.txt, texts 1 to 2: ",
		"submit org/model arrays -o failed":                               "NumPy files rather than texts",
	} {
		if status, _, stderr := ebbCommand(t, line+nats); status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%s gave status %d and %q, want %q", line, status, stderr, want)
		}
	}
}
