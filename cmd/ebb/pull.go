package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/arch"
)

type pulled struct {
	Name   string `json:"name"`
	Folder string `json:"folder"`
}

func pullCommand(common *commonFlags) *cobra.Command {
	var tokenizerOnly, onnxOnly bool
	command := &cobra.Command{
		Use:     "pull MODEL...",
		Short:   "Fetch models from the Hugging Face hub, so that they work without a network",
		Example: "  ebb pull sentence-transformers/all-MiniLM-L6-v2\n  ebb pull openai-community/gpt2 --tokenizer\n  ebb pull Qwen/Qwen3-0.6B-GGUF:Q8_0",
		Args: cobra.MatchAll(cobra.MinimumNArgs(1), func(*cobra.Command, []string) error {
			if tokenizerOnly && onnxOnly {
				return errors.New("choose --tokenizer or --onnx, not both")
			}
			return nil
		}),
		RunE: reportAsFailure(func(c *cobra.Command, names []string) error {
			choice := chooseModel
			if tokenizerOnly {
				choice = arch.FetchTokenizer
			} else if onnxOnly {
				choice = chooseONNX
			}
			var models []pulled
			for _, name := range names {
				folder, err := common.fetch(c, name, choice)
				if err == nil {
					_, err = os.Stat(folder)
				}
				if err != nil {
					return err
				}
				models = append(models, pulled{name, folder})
			}
			return common.report(c, map[string][]pulled{"models": models}, func(w io.Writer) {
				for _, m := range models {
					fmt.Fprintln(w, m.Folder)
				}
			})
		}),
	}
	command.Flags().BoolVar(&tokenizerOnly, "tokenizer", false, "fetch only the tokenizer")
	command.Flags().BoolVar(&onnxOnly, "onnx", false, "fetch only the ONNX file, which run, bench, plan and info use")
	return command
}

func chooseONNX(get arch.Get) error {
	_, err := arch.FetchONNX(get)
	return err
}

// chooseModel chooses what the text commands need or, for a model with no configuration or no tokenizer, its ONNX file.
func chooseModel(get arch.Get) error {
	fetchText := arch.FetchEncoder
	if config, err := get(arch.ConfigFile); err == nil {
		if _, err := get(arch.ModulesFile); errors.Is(err, fs.ErrNotExist) && arch.IsDecoder(filepath.Dir(config)) {
			fetchText = arch.FetchDecoder
		}
	}
	notText := fetchText(get)
	if !errors.Is(notText, fs.ErrNotExist) {
		return notText
	}
	err := chooseONNX(get)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("as a text model, %w; as any other, %w", notText, err)
	}
	return err
}

// hubClient returns a client that shows a progress bar for each large download.
func (c *commonFlags) hubClient(command *cobra.Command) *hub.Client {
	const barSteps, minBytes = 1000, 1 << 20
	var bar *progress
	client := hub.FromEnvironment()
	client.Progress = func(file string, done, total int64) {
		if total < minBytes {
			return
		}
		if bar == nil {
			bar = newProgress(command.ErrOrStderr(), c.json)
		}
		bar.show(int(barSteps*done/total), barSteps, printable(fmt.Sprintf("%s: %s of %s", file, size(done), size(total))))
		if done == total {
			bar.finish()
			bar = nil
		}
	}
	return client
}

// fetch returns the folder that has the chosen files of a model on the hub, or the GGUF file that its name
// chooses. A word that is not a name on the hub is a path, and is returned as it is.
func (c *commonFlags) fetch(command *cobra.Command, word string, choice hub.Choice) (string, error) {
	if !hub.IsName(word) {
		return word, nil
	}
	folder, err := c.hubClient(command).FetchModel(command.Context(), word, choice)
	if err != nil {
		return "", fmt.Errorf("no such file or folder here, so it is taken as a name on the hub: %w", err)
	}
	return folder, nil
}

// fetchONNX is like fetch, and returns the path of a model's ONNX file.
func (c *commonFlags) fetchONNX(command *cobra.Command, word string) (string, error) {
	if hub.IsName(word) && strings.Contains(word, ":") {
		return "", fmt.Errorf("%s names a GGUF file, and this command needs an ONNX model", word)
	}
	file := modelFile(word)
	_, err := c.fetch(command, word, func(get arch.Get) (err error) {
		file, err = arch.FetchONNX(get)
		return err
	})
	return file, err
}
