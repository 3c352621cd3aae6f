package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// choicesKey is the key of the annotation that lists a flag's allowed values.
const choicesKey = "choices"

// complete tells the shell what each command's arguments and flags can be.
func complete(root *cobra.Command) {
	for _, c := range append(root.Commands(), root) {
		c.LocalFlags().VisitAll(func(f *pflag.Flag) {
			kind, _ := pflag.UnquoteUsage(f)
			if takesPath := kind == "FILE" || kind == "FOLDER"; !takesPath && f.NoOptDefVal == "" {
				_ = c.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(f.Annotations[choicesKey], cobra.ShellCompDirectiveNoFileComp)) // fails only if the flag has one already
			}
		})
		switch c.Name() {
		case "run", "bench", "plan", "info", "train":
			c.ValidArgsFunction = cobra.FixedCompletions([]string{"onnx"}, cobra.ShellCompDirectiveFilterFileExt)
		case "serve":
			c.ValidArgsFunction = cobra.FixedCompletions([]string{"onnx", "gguf"}, cobra.ShellCompDirectiveFilterFileExt)
		case "check", "submit":
			c.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		}
	}
	root.InitDefaultCompletionCmd()
	if c, _, err := root.Find([]string{"completion"}); err == nil {
		c.Example = fmt.Sprintf("  source <(%s completion bash)", root.Name())
		c.RunE = func(c *cobra.Command, _ []string) error { return c.Help() } // without it, cobra accepts any word as a shell
	}
}
