// Package golden runs test cases that are written as text, beside their expected output.
//
// A file holds cases with a blank line between them. Each has optional comment lines that start
// with #, a command line with key=value arguments, any lines of input, four dashes, and the output:
//
//	# The result of Exp dies at Relu, which overwrites it.
//	plan budget=8KiB
//	y = Relu(Exp(x))
//	----
//	Exp   new
//	Relu  in place
//
// With -rewrite, the test writes the output that it got into the file, for review as a diff.
package golden

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var rewrite = flag.Bool("rewrite", false, "write the actual output into the golden files")

const separator = "\n----\n"

// Case is the part of a test case above the dashes.
type Case struct {
	Command string
	// Args has "" for an argument with no value.
	Args  map[string]string
	Input string
}

// Run runs each case of the files that match a pattern as a subtest. The output must have no blank lines.
func Run(t *testing.T, pattern string, run func(t *testing.T, c Case) string) {
	t.Helper()
	files, err := filepath.Glob(pattern)
	if err != nil || files == nil {
		t.Fatalf("no golden file matches %s: %v", pattern, err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) { runFile(t, file, run) })
	}
}

func runFile(t *testing.T, file string, run func(*testing.T, Case) string) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	cases, line := strings.Split(strings.TrimSpace(string(text)), "\n\n"), 1
	for i, whole := range cases {
		question, want, found := strings.Cut(whole+"\n", separator)
		if !found {
			t.Fatalf("%s:%d: the case has no line of four dashes", file, line)
		}
		t.Run(fmt.Sprint("line_", line), func(t *testing.T) {
			got, want := strings.TrimRight(run(t, parse(question)), "\n"), strings.TrimRight(want, "\n")
			cases[i] = question + separator + got
			if got != want && !*rewrite {
				t.Errorf("%s:%d:\n%s\n---- got\n%s\n---- want (-rewrite replaces it)\n%s", file, line, question, got, want)
			}
		})
		line += strings.Count(whole, "\n") + 2
	}
	if !*rewrite {
		return
	}
	if err := os.WriteFile(file, []byte(strings.Join(cases, "\n\n")+"\n"), 0o666); err != nil {
		t.Fatal(err)
	}
}

func parse(question string) Case {
	for strings.HasPrefix(question, "#") {
		_, question, _ = strings.Cut(question, "\n")
	}
	first, input, _ := strings.Cut(question, "\n")
	command, args, _ := strings.Cut(first, " ")
	c := Case{Command: command, Args: map[string]string{}, Input: input}
	for arg := range strings.FieldsSeq(args) {
		key, value, _ := strings.Cut(arg, "=")
		c.Args[key] = value
	}
	return c
}
