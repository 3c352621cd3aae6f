// Command ebb runs, times, plans, checks, trains and serves ONNX models inside a memory budget.
// It also embeds, reranks, classifies and generates texts with models from the Hugging Face hub.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/cmd/ebb/internal/codepages"
)

// Exit statuses.
const (
	failed     = 1
	wrongUsage = 2
)

func main() {
	setGCPercent(50)
	runtime.MemProfileRate = 0
	codepages.Shed()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills the process
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// A failure is an error in doing the work, as opposed to a mistake on the command line.
type failure struct{ error }

func newRoot(stdout, stderr io.Writer) *cobra.Command {
	root := &cobra.Command{
		Use:           "ebb",
		Short:         "Run neural networks inside a memory budget that holds",
		Example:       "  ebb run\n  ebb run model.onnx -i inputs.npz --budget 128MiB -o out.npz\n  ebb embed sentence-transformers/all-MiniLM-L6-v2 \"a sentence\"",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(stdout)
	root.SetErr(stderr)
	common := new(commonFlags)
	common.register(root.PersistentFlags())
	root.AddCommand(runCommand(common), benchCommand(common), planCommand(common), checkCommand(common), infoCommand(common), trainCommand(common), mergeCommand(common),
		pullCommand(common), tokenizeCommand(common), embedCommand(common), rerankCommand(common), classifyCommand(common),
		generateCommand(common), chatCommand(common), serveCommand(common), submitCommand(common), versionCommand(common))
	complete(root)
	root.SetUsageFunc(writeUsage)
	return root
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot(stdout, stderr)
	if slices.Equal(args, []string{"--version"}) { // cobra's own flag would link in its templates, and megabytes of methods with them
		args = []string{"version"}
	}
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "ebb:", printable(err.Error()))
	if _, ok := errors.AsType[failure](err); ok {
		return failed
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", command.CommandPath())
	return wrongUsage
}

// reportAsFailure wraps a command's work, so that its errors are told apart from wrong usage.
func reportAsFailure(work func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(c *cobra.Command, args []string) error {
		if err := work(c, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// printable replaces control characters, so that names read from a file cannot send commands to the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
