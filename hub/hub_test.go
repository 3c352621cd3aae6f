package hub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// needed asks for an optional file that the model lacks, and then for the others.
func needed(get func(string) (string, error)) error {
	if _, err := get("modules.json"); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the optional file: %w", err)
	}
	return hub.Files("config.json", "1_Pooling/a b.json", "model.safetensors")(get)
}

func expectWeights(t *testing.T, c *hub.Client, name, want string) {
	t.Helper()
	dir, err := c.Fetch(t.Context(), name, needed)
	got, readErr := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	if err != nil || string(got) != want {
		t.Errorf("got %d bytes, with errors %v and %v", len(got), err, readErr)
	}
}

func expectAsked(t *testing.T, m *mock, want string) {
	t.Helper()
	if got := m.asked(); got != want {
		t.Errorf("the requests were %q, want %q", got, want)
	}
}

func TestACachedModelNeedsNoDownloadAndNoNetwork(t *testing.T) {
	m, c := newMock(t)
	var last string
	c.Progress = func(file string, done, total int64) { last = fmt.Sprint(file, done, total) }
	expectWeights(t, c, name, weights)
	m.asked()
	if m.leaked || last != fmt.Sprint("model.safetensors", len(weights), len(weights)) {
		t.Errorf("the token leaked: %v; the last progress was %q", m.leaked, last)
	}
	expectWeights(t, c, name, weights)
	expectAsked(t, m, "HEAD modules.json, HEAD config.json")
	expectWeights(t, c, name+"@"+commit, weights)
	offline := *c
	offline.Offline = true
	expectWeights(t, &offline, name, weights)
	expectAsked(t, m, "")
	_, err := offline.Fetch(t.Context(), name+"@v1", needed)
	ebbtest.Says(t, err, "HF_HUB_OFFLINE")
	m.hub.Close()
	expectWeights(t, c, name, weights)
	_, err = c.Fetch(t.Context(), "owner/other", needed)
	ebbtest.Says(t, err, "cannot be reached")
}

func cutAfter(bytes int) func(http.ResponseWriter, *http.Request, string) bool {
	return func(w http.ResponseWriter, r *http.Request, content string) bool {
		if r.Header.Get("Range") != "" {
			return false
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = io.WriteString(w, content[:bytes])
		return true
	}
}

func TestABrokenDownloadIsResumed(t *testing.T) {
	m, c := newMock(t)
	m.tamper = cutAfter(300_000)
	expectWeights(t, c, name, weights)
	if asked := m.asked(); !strings.HasSuffix(asked, "storage, GET model.safetensors, storage bytes=300000-") {
		t.Errorf("the requests were %s", asked)
	}
}

func TestACancelledDownloadIsResumedAndKeepsTheOlderCommit(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		m, c := newMock(t)
		expectWeights(t, c, name, weights)
		newer := strings.ToUpper("x" + weights)
		m.change(func() {
			m.commit, m.files["model.safetensors"], m.tamper = strings.Repeat("b", 40), newer, cutAfter(1000)
		})
		ctx, cancel := context.WithCancel(t.Context())
		c.Progress = func(string, int64, int64) { cancel() }
		if _, err := c.Fetch(ctx, name, needed); !errors.Is(err, context.Canceled) {
			t.Fatalf("got error %v", err)
		}
		c.Progress, c.Offline = nil, true
		expectWeights(t, c, name, weights)
		if partial := ebbtest.Must(filepath.Glob(c.Cache + "/*/blobs/*.incomplete"))[0]; damaged {
			ebbtest.Write(t, partial, "damaged")
		}
		m.asked()
		c.Offline = false
		expectWeights(t, c, name, newer)
		if asked := m.asked(); !strings.Contains(asked, "storage bytes=") || strings.Contains(asked, "GET config.json") {
			t.Errorf("the requests were %s", asked)
		}
	}
}

func TestWrongBytesNeverEnterTheCache(t *testing.T) {
	for words, tamper := range map[string]func(string) string{
		"hash":    func(content string) string { return "!" + content[1:] },
		"stopped": func(content string) string { return content[:10] },
	} {
		m, c := newMock(t)
		m.tamper = func(w http.ResponseWriter, _ *http.Request, content string) bool {
			_, _ = io.WriteString(w, tamper(content))
			return true
		}
		_, err := c.Fetch(t.Context(), name, needed)
		ebbtest.Says(t, err, words)
		if left := ebbtest.Must(filepath.Glob(c.Cache + "/*/snapshots/*/model.safetensors")); left != nil {
			t.Errorf("%v is in the cache", left)
		}
	}
}

func TestConcurrentFetchesDownloadAFileOnce(t *testing.T) {
	m, c := newMock(t)
	var all sync.WaitGroup
	for range 4 { // each takes the lock through a descriptor of its own, as a process would
		all.Go(func() { expectWeights(t, c, name, weights) })
	}
	all.Wait()
	if asked := m.asked(); strings.Count(asked, "storage") != 1 {
		t.Errorf("the requests were %s", asked)
	}
}

func TestARefusalSaysWhy(t *testing.T) {
	_, c := newMock(t)
	for _, bad := range [][3]string{
		{"owner/typo", "config.json", "HF_TOKEN"}, {name + "@v2", "config.json", `no revision "v2"`}, {name, "absent.json", "not among"},
		{name, "../../../escape", "leads out"}, {name, "/etc/passwd", "leads out"}, {name + "@../../x", "config.json", "no model's name"},
		{"a/b/c", "config.json", "no model's name"}, {name + "@", "config.json", "no model's name"},
	} {
		_, err := c.Fetch(t.Context(), bad[0], hub.Files(bad[1]))
		ebbtest.Says(t, err, bad[2])
	}
}

func TestAPathAlwaysWins(t *testing.T) {
	t.Chdir(t.TempDir())
	ebbtest.Check(t, os.MkdirAll("models/local", 0o777))
	for word, want := range map[string]bool{
		"gpt2": true, name: true, name + "@refs/pr/1": true, "Qwen/Qwen2.5-0.5B": true,
		"models": false, "models/local": false, "models/typo": false, "typo.onnx": false, "a/b/c": false, "./a": false, "/a": false, "": false,
	} {
		if hub.IsName(word) != want {
			t.Errorf("IsName(%q) is %v", word, !want)
		}
	}
}

func TestTheEnvironmentIsPythons(t *testing.T) {
	home := t.TempDir()
	ebbtest.Write(t, filepath.Join(home, "token"), "saved\n")
	for variable, value := range map[string]string{"HF_HOME": home, "HF_HUB_OFFLINE": "yes", "HF_HUB_CACHE": "", "HF_TOKEN": "", "HF_TOKEN_PATH": ""} {
		t.Setenv(variable, value)
	}
	if c := hub.FromEnvironment(); c.Cache != filepath.Join(home, "hub") || c.Token != "saved" || !c.Offline {
		t.Errorf("got %+v", c)
	}
	t.Setenv("HF_HUB_CACHE", "elsewhere")
	t.Setenv("HF_TOKEN", "given")
	if c := hub.FromEnvironment(); c.Cache != "elsewhere" || c.Token != "given" {
		t.Errorf("got %+v", c)
	}
}

func TestPythonsClientSharesTheCache(t *testing.T) {
	python := ebbtest.Python(t)
	download := func(c *hub.Client, offline string) {
		script := `from huggingface_hub import hf_hub_download as get
print(sum(len(open(get("owner/model", f)).read()) for f in ["config.json", "1_Pooling/a b.json", "model.safetensors"]))`
		command := exec.Command(python, "-c", script)
		command.Env = append(os.Environ(), "HF_HUB_CACHE="+c.Cache, "HF_ENDPOINT="+c.Endpoint, "HF_TOKEN="+c.Token, "HF_HUB_OFFLINE="+offline, "HF_HUB_DISABLE_TELEMETRY=1")
		if out, err := command.CombinedOutput(); err != nil || !strings.Contains(string(out), fmt.Sprint(len(weights)+4)) {
			t.Fatalf("%v: %s", err, out)
		}
	}
	_, c := newMock(t)
	expectWeights(t, c, name, weights)
	download(c, "1")

	c.Cache, c.Offline = t.TempDir(), true
	download(c, "0")
	expectWeights(t, c, name, weights)
}
