package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestHelpListsOnlyFlagsThatMatterAndSwitchesTakeNoValue(t *testing.T) {
	for _, c := range newRoot(io.Discard, io.Discard).Commands() {
		if _, help, _ := ebbCommand(t, c.Name()+" --help"); strings.Contains(help, "true|false") || !strings.Contains(help, "--help") {
			t.Errorf("the help of %s is\n%s", c.Name(), help)
		}
	}
	for command, want := range map[string]bool{"version": false, "completion bash": false, "run": true} {
		if _, help, _ := ebbCommand(t, command+" --help"); strings.Contains(help, "--budget SIZE") != want {
			t.Errorf("the help of %s is\n%s", command, help)
		}
	}
	figures(t, "version --budget 1MiB") // it is still accepted
}

func TestTheManualListsEveryFlag(t *testing.T) {
	const file = "../../docs/flags.md"
	var page strings.Builder
	table := func(flags *pflag.FlagSet) {
		header := "\n| Flag | Does |\n|---|---|\n"
		flags.VisitAll(func(f *pflag.Flag) {
			if spelling, purpose := describeFlag(f); f.Name != "help" && !f.Hidden {
				escaped := strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;").Replace(purpose)
				fmt.Fprintf(&page, "%s| `%s` | %s |\n", header, strings.ReplaceAll(spelling, "|", `\|`), escaped)
				header = ""
			}
		})
	}
	root := newRoot(io.Discard, io.Discard)
	page.WriteString("# Every command's flags\n\n<!-- Written by go test ./cmd/ebb -update. -->\n\n" +
		"`ebb COMMAND --help` prints the same, and [the command's page](command.md) says how the flags go together.\n" +
		"A `TIME` is written like `500ms`, `30s` or `10m`.\n\n## Common flags\n")
	table(root.PersistentFlags())
	for _, c := range root.Commands() {
		fmt.Fprintf(&page, "\n## %s\n\n`%s`: %s.\n", c.Name(), strings.TrimSuffix(c.UseLine(), " [flags]"), c.Short)
		table(c.LocalFlags())
	}
	if flag.Lookup("update").Value.String() == "true" {
		ebbtest.Write(t, file, page.String())
	}
	if written, _ := os.ReadFile(file); strings.ReplaceAll(string(written), "\r", "") != page.String() {
		t.Errorf("%s is out of date: run the test with -update", file)
	}
}
