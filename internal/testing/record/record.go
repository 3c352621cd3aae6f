// Package record holds what users can rely on to the lists in the folder api.
package record

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add what is new to the record of the API")

// Check fails the test unless a file has just these lines. With -update it adds those that are
// new. Nothing removes one, since that would break someone.
func Check(t *testing.T, file string, lines []string) {
	t.Helper()
	text, _ := os.ReadFile(file) // a new record has none
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range recorded {
		if !slices.Contains(lines, line) {
			t.Errorf("this is promised, and has gone or changed: %s", line)
		}
	}
	for _, line := range lines {
		if !slices.Contains(recorded, line) && !*update {
			t.Errorf("this is new, so run the test with -update if it is to be kept for good: %s", line)
		}
	}
	if all := slices.Compact(slices.Sorted(slices.Values(append(recorded, lines...)))); *update {
		if err := os.WriteFile(file, []byte(strings.Join(all, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}
