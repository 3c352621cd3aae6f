package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/text"
)

type embedFlags struct {
	encoderFlags
	output, prompt, promptName string
	dimensions                 int
	normalize                  bool
}

func embedCommand(common *commonFlags) *cobra.Command {
	var f embedFlags
	command := &cobra.Command{
		Use:   "embed MODEL [TEXT...]",
		Short: "Turn texts into vectors",
		Example: "  ebb embed sentence-transformers/all-MiniLM-L6-v2 \"a sentence\" --budget 64MiB\n" +
			"  ebb embed intfloat/e5-small-v2 -i passages.jsonl --prompt \"passage: \" --windows -o vectors.npz",
		Args: cobra.MatchAll(f.arguments("model"), func(c *cobra.Command, _ []string) error {
			if c.Flags().Changed("prompt") && c.Flags().Changed("prompt-name") {
				return errors.New("choose --prompt or --prompt-name, not both")
			}
			return nil
		}),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			if f.output != "" {
				if err := atomicfile.Check(f.output); err != nil {
					return err
				}
			}
			return withTextJob(c, common, &f.encoderFlags, args[0], args[1:], func(j *textJob) error {
				j.options = append(j.options, f.vectorOptions(c)...)
				if f.output == "" {
					return printVectors(j, common)
				}
				return saveVectors(j, common, &f)
			})
		}),
	}
	flags := command.Flags()
	f.register(flags)
	flags.StringVarP(&f.output, "output", "o", "", "save the vectors to a .npz `FILE` as the array \"embeddings\", or to a .npy file (default: print them)")
	flags.StringVar(&f.prompt, "prompt", "", "put a `TEXT` before each text, in place of the model's default prompt")
	flags.StringVar(&f.promptName, "prompt-name", "", "use the model's prompt of this `NAME`, such as query")
	flags.Func("dimensions", "keep only the first `N` elements of each vector", wholeNumber(&f.dimensions, 1))
	flags.BoolVar(&f.normalize, "normalize", false, "scale vectors to unit length, or with =false do not (default: as the model's files say)")
	return command
}

func (f *embedFlags) vectorOptions(c *cobra.Command) (options []text.Option) {
	for flag, option := range map[string]text.Option{
		"prompt": text.WithPrompt(f.prompt), "prompt-name": text.WithPromptName(f.promptName),
		"dimensions": text.WithDimension(f.dimensions), "normalize": text.WithNormalize(f.normalize),
	} {
		if c.Flags().Changed(flag) {
			options = append(options, option)
		}
	}
	return options
}

func eachVector(j *textJob, use func([]float32) error) error {
	return eachResult(j, j.model.EmbedSeq(j.command.Context(), j.source.all, j.options...),
		func(e text.Embedding) text.Usage { return e.Usage },
		func(e text.Embedding, _ string) error { return use(e.Vector) })
}

func printVectors(j *textJob, common *commonFlags) error {
	out := common.newResultPrinter(j.command, "embeddings")
	j.source.bar = common.barBesideResults(j.command)
	err := eachVector(j, func(vector []float32) error {
		return out.print(vector, func() string { return strings.Trim(fmt.Sprint(vector), "[]") })
	})
	return out.finish(j.summary, err)
}

func saveVectors(j *textJob, common *commonFlags, f *embedFlags) error {
	array, width := "embeddings", j.model.Dimension()
	if strings.EqualFold(filepath.Ext(f.output), ".npy") {
		array = ""
	}
	if f.dimensions > 0 {
		width = f.dimensions
	}
	j.source.bar = newProgress(j.command.ErrOrStderr(), common.json)
	var jobErr error // reported as it is, since it is seldom a failure to write
	err := atomicfile.Build(f.output, func(file *atomicfile.File) error {
		if _, err := file.WriteAt([]byte{0}, 0); err != nil {
			return fmt.Errorf("-o needs a file and not a pipe, since the number of rows is written last: %w", err)
		}
		matrix, err := npy.NewMatrixWriter(file, array, width)
		if err != nil {
			return err
		}
		jobErr = eachVector(j, matrix.Add)
		if jobErr != nil {
			return jobErr
		}
		return matrix.Close()
	})
	if err != nil {
		return cmp.Or(jobErr, err)
	}
	s := j.summary
	return common.report(j.command, s, func(w io.Writer) {
		fmt.Fprintf(w, "Wrote %dx%d embeddings to %s, from %d tokens.\n", s.Texts, width, f.output, s.Tokens)
		fmt.Fprintf(w, "%.1f ms with loading, peak %s of a budget of %s\n", s.Millis, size(s.Peak), size(s.Budget))
	})
}
