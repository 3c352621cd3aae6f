package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// All commands accept the common flags, so that scripts can pass them everywhere. These have a use for only some.
var usefulCommonFlags = map[string][]string{
	"version": {"json"}, "info": {"json"}, "pull": {"json"}, "tokenize": {"json"}, "submit": {"json", "budget"}, "completion": nil, "help": nil,
}

// commonFlagsOf returns the common flags that a command's help lists.
func commonFlagsOf(c *cobra.Command) *pflag.FlagSet {
	top := c
	for top.HasParent() && top.Parent().HasParent() {
		top = top.Parent()
	}
	listed := pflag.NewFlagSet("", pflag.ContinueOnError)
	useful, onlySome := usefulCommonFlags[top.Name()]
	c.InheritedFlags().VisitAll(func(f *pflag.Flag) {
		if !onlySome || slices.Contains(useful, f.Name) {
			listed.AddFlag(f)
		}
	})
	return listed
}

// describeFlag returns how a flag is written, and what it does.
func describeFlag(f *pflag.Flag) (spelling, purpose string) {
	value, purpose := pflag.UnquoteUsage(f)
	spelling = "--" + f.Name
	if f.Shorthand != "" {
		spelling = "-" + f.Shorthand + ", " + spelling
	}
	if f.NoOptDefVal == "" {
		if !strings.Contains(f.Usage, "`") { // the library has named the value after its Go type
			value = cmp.Or(map[string]string{"duration": "TIME", "string": "TEXT", "float": "X", "float32": "X"}[value], "N")
		}
		spelling += " " + value
	}
	if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) && !strings.Contains(purpose, "(default") {
		purpose += " (default " + f.DefValue + ")"
	}
	return spelling, purpose
}

// writeUsage replaces cobra's usage text, which shows switches as if they took a value.
func writeUsage(c *cobra.Command) error {
	w := tabwriter.NewWriter(c.OutOrStderr(), 0, 0, 3, ' ', 0)
	line := c.UseLine()
	if c.HasAvailableSubCommands() {
		line = c.CommandPath() + " COMMAND"
	}
	fmt.Fprintf(w, "Usage:\n  %s\n", line)
	if c.Example != "" {
		fmt.Fprintf(w, "\nExamples:\n%s\n", c.Example)
	}
	if c.HasAvailableSubCommands() {
		fmt.Fprintln(w, "\nCommands, each with its own --help:")
	}
	for _, sub := range c.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(w, "  %s\t%s\n", sub.Name(), sub.Short)
		}
	}
	writeFlags := func(title string, flags *pflag.FlagSet) {
		if flags.HasAvailableFlags() {
			fmt.Fprintf(w, "\n%s:\n", title)
		}
		flags.VisitAll(func(f *pflag.Flag) {
			spelling, purpose := describeFlag(f)
			if f.Shorthand == "" {
				spelling = "    " + spelling
			}
			if !f.Hidden {
				fmt.Fprintf(w, "  %s\t%s\n", spelling, purpose)
			}
		})
	}
	writeFlags("Flags", c.LocalFlags())
	writeFlags("Common flags", commonFlagsOf(c))
	return w.Flush()
}
