package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/testing/record"
)

func TestTheCommandsAndFlagsAreAsRecorded(t *testing.T) {
	root := newRoot(io.Discard, io.Discard)
	var lines []string
	for _, c := range append(root.Commands(), root) {
		lines = append(lines, c.CommandPath())
		c.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s --%s -%s", c.CommandPath(), f.Name, f.Shorthand), " -"))
			for _, choice := range f.Annotations[choicesKey] {
				lines = append(lines, fmt.Sprintf("%s --%s=%s", c.CommandPath(), f.Name, choice))
			}
		})
	}
	record.Check(t, "../../api/command.txt", lines)
}

func TestEachCommandsHelpHasAnExampleThatParses(t *testing.T) {
	for _, c := range newRoot(io.Discard, io.Discard).Commands() {
		if status, help, _ := ebbCommand(t, c.Name()+" --help"); status != 0 || c.Example == "" || !strings.Contains(help, c.Example) {
			t.Errorf("%s has no example", c.Name())
		}
		for line := range strings.Lines(strings.ReplaceAll(c.Example, "\\\n", "")) {
			if words := strings.Fields(line); words[0] == "ebb" {
				if status, _, stderr := ebbCommand(t, strings.Join(words[1:], " ")+" --help"); status != 0 {
					t.Errorf("%s: %s", line, stderr)
				}
			}
		}
	}
}

func TestVersionAndCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"version": "kernels", "--version": "kernels", "completion bash": "__start_ebb", "completion zsh": "#compdef ebb",
		"__complete train --optimizer a": "adamw\n", "__complete run m": "onnx\n:8", "__complete run --budget 1": ":4",
	} {
		if status, stdout, _ := ebbCommand(t, line); status != 0 || !strings.Contains(stdout, want) {
			t.Errorf("%s gave %d %.200s", line, status, stdout)
		}
	}
}
