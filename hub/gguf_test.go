package hub_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestAQuantizationChoosesAFile(t *testing.T) {
	m, client := newMock(t)
	m.files = map[string]string{}
	for _, file := range []string{
		"m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m.q4_0.gguf", "m-BF16.gguf", "m-f16.gguf", "mmproj-F16.gguf", "a-Q6_K.gguf", "b-Q6_K.gguf",
		"Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-q5_0-00001-of-00002.gguf", "m-q5_0-00002-of-00002.gguf", "m-q5_0.gguf",
	} {
		m.files[file] = file
	}
	fetch := func(suffix string) (string, error) {
		return client.FetchModel(t.Context(), name+suffix, hub.Files("config.json"))
	}
	chosen := map[string]string{
		":Q4_K_M": "m-Q4_K_M.gguf", ":ud-q4_k_m@v1": "m-UD-Q4_K_M.gguf", "@v1:Q4_0": "m.q4_0.gguf", ":F16@" + commit: "m-f16.gguf",
		":Q8_0": "Q8_0/m-Q8_0-00001-of-00002.gguf", ":b-Q6_K.gguf": "b-Q6_K.gguf", ":Q5_0": "m-q5_0.gguf",
	}
	checkChoices := func() {
		for suffix, want := range chosen {
			path, err := fetch(suffix)
			ebbtest.Check(t, err)
			if got := string(ebbtest.Must(os.ReadFile(path))); got != want || !hub.IsName(name+suffix) {
				t.Errorf("%s chose %s, want %s", suffix, got, want)
			}
		}
	}
	checkChoices()
	_, err := os.Stat(filepath.Join(filepath.Dir(ebbtest.Must(fetch(":Q8_0"))), "m-Q8_0-00002-of-00002.gguf"))
	ebbtest.Check(t, err)
	for suffix, words := range map[string]string{
		"": "choose one of Q8_0, a-Q6_K, b-Q6_K, BF16, Q4_K_M,", ":Q2_K": "no such file: choose one of Q8_0", ":Q6_K": "choose one of a-Q6_K, b-Q6_K", ":": "no model's name",
	} {
		_, err := fetch(suffix)
		ebbtest.Says(t, err, words)
	}
	_, err = client.Fetch(t.Context(), name+":Q4_0", hub.Files("config.json"))
	ebbtest.Says(t, err, "names a GGUF file")

	m.hub.Close()
	for _, client.Offline = range []bool{false, true} {
		checkChoices()
		_, err = fetch(":BF16")
		ebbtest.Says(t, err, "has no such file, only")
	}
}
