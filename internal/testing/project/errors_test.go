package project

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestEachMessageThatTheManualExplainsIsInTheCode(t *testing.T) {
	const root = "../../.."
	var source strings.Builder
	ebbtest.Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			source.Write(ebbtest.Must(os.ReadFile(path)))
		}
		return err
	}))
	code, page := source.String(), string(ebbtest.Must(os.ReadFile(root+"/docs/errors.md")))
	cells := regexp.MustCompile("(?m)^\\| (`[^|]*) \\|").FindAllStringSubmatch(page, -1)
	if len(cells) == 0 {
		t.Fatal("the page lists no messages")
	}
	for _, cell := range cells {
		for _, message := range regexp.MustCompile("`([^`]*)`").FindAllStringSubmatch(cell[1], -1) {
			for words := range strings.SplitSeq(message[1], "…") {
				if !strings.Contains(code, strings.TrimSpace(words)) {
					t.Errorf("no message says %q", words)
				}
			}
		}
	}
}
