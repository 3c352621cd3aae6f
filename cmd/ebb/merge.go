package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/text"
)

func mergeCommand(common *commonFlags) *cobra.Command {
	var adapter, output string
	command := &cobra.Command{
		Use:     "merge MODEL",
		Short:   "Add a LoRA adapter to a language model's weights, and save the result as a folder",
		Example: "  ebb merge openai-community/gpt2 --adapter adapter -o tuned",
		Args: cobra.MatchAll(cobra.ExactArgs(1), func(*cobra.Command, []string) error {
			if adapter == "" || output == "" {
				return errors.New("name the adapter with --adapter, and the folder to write with -o")
			}
			return nil
		}),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			if err := text.Merge(c.Context(), args[0], adapter, output, text.WithHub(common.hubClient(c))); err != nil {
				return err
			}
			return common.report(c, map[string]string{"folder": output}, func(w io.Writer) { fmt.Fprintln(w, "wrote", printable(output)) })
		}),
	}
	command.Flags().StringVar(&adapter, "adapter", "", "the `DIR` of a PEFT adapter for the model")
	command.Flags().StringVarP(&output, "output", "o", "", "the `DIR` to write, which transformers and ebb load")
	return command
}
