//go:build unix

package main

import (
	"bytes"
	"os"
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
