package serve_test

import (
	"cmp"
	"html"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/serve"
)

func TestTheStatusPageShowsMemoryAndKeepsNamesAsText(t *testing.T) {
	browser, err := exec.LookPath(cmp.Or(os.Getenv("EBB_CHROMIUM"), "chromium"))
	if err != nil || testing.Short() {
		t.Skip("needs chromium on the PATH or in EBB_CHROMIUM, and no -short")
	}
	s := open(t, 8*ebb.MiB, serve.Config{})
	s.infer("echo", validRequests[0].body)
	s.infer("echo", "{")
	scope := s.rt.Scope(t.Context())
	defer scope.Close()
	ebbtest.Check(t, ebb.Full[uint8](scope, 0, 3*ebb.MiB).Err())
	profile := ebbtest.Must(os.MkdirTemp("", "chromium"))
	defer os.RemoveAll(profile) // unlike t.TempDir, it lets the browser's helpers linger
	args := strings.Fields("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --virtual-time-budget=2000 --dump-dom")
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	page := string(ebbtest.Must(exec.CommandContext(t.Context(), browser, append(args, "--user-data-dir="+profile, s.URL)...).Output()))
	for _, want := range []string{"<title>ebb status", "budget 8.0 MiB", "activations 3.0 MiB", "119,0.625", "60 s ago", "idle pages", "<dd>2</dd><dt>Errors</dt><dd>1</dd>", "400: the message is cut short", "/v2/models/echo/infer", strings.ReplaceAll(html.EscapeString(oddName), "&#39;", "'")} {
		if !strings.Contains(page, want) {
			t.Errorf("%s is not in\n%s", want, page)
		}
	}
}
