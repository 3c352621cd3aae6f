package project

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`[^\w]\[[^]]+\]\(([^)#:]*)(?:#([^)]+))?\)`)
	for _, page := range append(ebbtest.Must(filepath.Glob("../../../docs/*.md")), ebbtest.Must(filepath.Glob("../../../*.md"))...) {
		for _, found := range link.FindAllStringSubmatch(string(ebbtest.Must(os.ReadFile(page))), -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			text, _ := os.ReadFile(target) // a folder has no text
			headings := strings.NewReplacer(" ", "-", "'", "").Replace(strings.ToLower(string(text)))
			if _, err := os.Stat(target); err != nil || found[2] != "" && !strings.Contains(headings, "#-"+found[2]) {
				t.Errorf("%s: %s leads nowhere", page, found[0])
			}
		}
	}
}
