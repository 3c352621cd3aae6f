package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/cmd/ebb/internal/textfile"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

type generateFlags struct {
	answerFlags
	raw bool
}

func generateCommand(common *commonFlags) *cobra.Command {
	var f generateFlags
	command := &cobra.Command{
		Use:   "generate MODEL PROMPT",
		Short: "Answer a prompt with a language model",
		Long:  "Answer a prompt with a language model. The prompt - is read from standard input.",
		Example: "  ebb generate HuggingFaceTB/SmolLM2-135M-Instruct \"What is the capital of France?\" --quantize q8\n" +
			"  ebb generate model.gguf \"Once upon a time\" --raw --max-tokens 64 --temperature 0.8 --seed 1",
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) != 2:
				return errors.New("give a model and one prompt, in quotes if it has spaces, or - for standard input")
			case f.raw && (f.system != "" || f.switches != nil):
				return errors.New("--system and --switch go to the chat template, which --raw skips")
			}
			return nil
		},
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			prompt := args[1]
			if prompt == "-" {
				read, err := textfile.ReadWhole(c.InOrStdin())
				if err != nil {
					return fmt.Errorf("standard input: %w", err)
				}
				prompt = read
			}
			f.request.Logprobs = common.json
			return f.withAnswerer(c, common, args[0], func(a *answerer) error {
				ids, parser, err := f.encode(a, prompt)
				if err != nil {
					return err
				}
				result, err := a.write(c.Context(), ids, parser)
				if err != nil {
					return err
				}
				return common.report(c, result, func(io.Writer) {})
			})
		}),
	}
	f.register(command.Flags())
	command.Flags().BoolVar(&f.raw, "raw", false, "continue the prompt as it is, without the chat template")
	command.Flags().BoolVar(&f.request.IgnoreEOS, "ignore-eos", false, "go on after the model's end token")
	return command
}

// encode returns the tokens of a prompt, and the parser for the reply if it went through the template.
func (f *generateFlags) encode(a *answerer, prompt string) ([]int32, *chat.Parser, error) {
	raw := f.raw
	if !raw && f.system == "" && f.switches == nil {
		_, err := a.model.Template()
		raw = errors.Is(err, chat.ErrNoTemplate)
	}
	if raw != f.raw {
		a.note("the model has no chat template, so it continues the prompt as with --raw")
	}
	if raw {
		ids, err := a.model.PromptTokens(text.Request{Prompt: prompt})
		return ids, nil, err
	}
	conversation := f.conversation()
	conversation.Messages = append(conversation.Messages, chat.Message{Role: "user", Content: prompt})
	encoded, err := a.model.EncodeChat(conversation)
	if err != nil {
		return nil, nil, err
	}
	return encoded.IDs, encoded.NewParser(), nil
}
