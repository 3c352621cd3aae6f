package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestDocumentsAreDividedIntoParagraphs(t *testing.T) {
	got, err := readPassages(fstest.MapFS{
		"a.md": {Data: []byte("\ufeffone\ntwo\n \n\nthree")}, "b.png": {Data: []byte("no")}, "c/d.TXT": {Data: []byte("\xff\xfe\n\x00\xe9\x00")},
	})
	if want := []passage{{"a.md", 1, "one\ntwo"}, {"a.md", 5, "three"}, {"c/d.TXT", 2, "é"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheAnswerIsFoundAtTheEndOfALongPassage(t *testing.T) {
	ebbtest.Models(t) // which is set where pretrained models may be fetched
	if testing.Short() || checking.On {
		t.Skip("it runs two pretrained models")
	}
	folder := t.TempDir()
	ebbtest.Write(t, filepath.Join(folder, "farm.txt"), "Cows give milk.\n\n"+strings.Repeat("The tractor is red.\n", 52)+"The barn is old.\nBees make honey from nectar.")
	ebbtest.Write(t, filepath.Join(folder, "space.md"), "Mars has two moons.\n\nThe sun is a star.")
	rt, _ := ebbtest.Open(t, 128*ebb.MiB)
	for question, want := range map[string]string{"What do bees produce?": "farm.txt:", "How many satellites orbit Mars?": "space.md:1 "} {
		var out strings.Builder
		ebbtest.Check(t, answer(t.Context(), rt, folder, strings.NewReader(question), &out))
		best := strings.Join(strings.Split(out.String(), "\n")[:2], "\n")
		if !strings.HasPrefix(best, want) || strings.Contains(question, "bees") && !strings.Contains(best, "honey") {
			t.Errorf("%s gave\n%s", question, &out)
		}
	}
}
