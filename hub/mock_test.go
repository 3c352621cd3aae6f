package hub_test

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb/hub"
)

const name = "owner/model"

var (
	commit  = strings.Repeat("a", 40)
	weights = strings.Repeat("0123456789", 100_000)
)

// A mock is a hub with one model. Like the real one, it redirects large files to another host.
type mock struct {
	hub, storage *httptest.Server

	mu       sync.Mutex
	commit   string
	files    map[string]string
	requests []string
	// leaked is set if the storage has seen a token.
	leaked bool
	// tamper, if set, may answer a request for the storage itself.
	tamper func(w http.ResponseWriter, r *http.Request, content string) bool
}

func newMock(t *testing.T) (*mock, *hub.Client) {
	m := &mock{commit: commit, files: map[string]string{"config.json": "{}", "1_Pooling/a b.json": "[]", "model.safetensors": weights}}
	m.hub, m.storage = httptest.NewServer(http.HandlerFunc(m.serveHub)), httptest.NewServer(http.HandlerFunc(m.serveStorage))
	t.Cleanup(m.hub.Close)
	t.Cleanup(m.storage.Close)
	return m, &hub.Client{Cache: t.TempDir(), Endpoint: m.hub.URL, Token: "secret", AnswerTimeout: time.Minute, StallTimeout: time.Minute}
}

func (m *mock) serveHub(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if strings.HasPrefix(r.URL.Path, "/api/models/"+name+"/revision/") {
		var files []map[string]string
		for file := range m.files {
			files = append(files, map[string]string{"rfilename": file})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": m.commit, "siblings": files})
		return
	}
	rest, known := strings.CutPrefix(r.URL.Path, "/"+name+"/resolve/")
	revision, file, _ := strings.Cut(rest, "/")
	content, found := m.files[file]
	m.requests = append(m.requests, r.Method+" "+file)
	refuse := func(status int, code string) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
	w.Header().Set("X-Repo-Commit", m.commit)
	switch {
	case !known || r.Header.Get("Authorization") != "Bearer secret":
		refuse(http.StatusUnauthorized, "RepoNotFound")
	case revision != "main" && revision != "v1" && revision != m.commit:
		refuse(http.StatusNotFound, "RevisionNotFound")
	case !found:
		refuse(http.StatusNotFound, "EntryNotFound")
	case len(content) > 1000:
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content))))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		http.Redirect(w, r, strings.Replace(m.storage.URL, "127.0.0.1", "localhost", 1)+"/"+file, http.StatusFound)
	default:
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

func (m *mock) serveStorage(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	content, tamper := m.files[r.URL.Path[1:]], m.tamper
	m.requests = append(m.requests, strings.TrimSpace("storage "+r.Header.Get("Range")))
	m.leaked = m.leaked || r.Header.Get("Authorization") != ""
	m.mu.Unlock()
	if tamper == nil || !tamper(w, r, content) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

func (m *mock) change(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

// asked returns the requests since it was last called.
func (m *mock) asked() (all string) {
	m.change(func() { all, m.requests = strings.Join(m.requests, ", "), nil })
	return all
}
