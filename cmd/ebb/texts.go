package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/textfile"
)

// textFlags are the flags of all the commands that work on texts.
type textFlags struct {
	input                string
	jsonl, specialAsText bool
}

func (f *textFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.input, "input", "i", "", "read a text from each line of a `FILE`, or {\"text\": …} from each line of a .jsonl file; - is standard input")
	flags.BoolVar(&f.jsonl, "jsonl", false, "read the input as .jsonl, whatever its name")
	flags.BoolVar(&f.specialAsText, "special-as-text", false, "treat special tokens in a text, such as [SEP], as ordinary characters")
}

// textsAfter checks a command line on which the texts follow the named arguments.
func (f *textFlags) textsAfter(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("give the %s", names[len(args)])
		case len(args) == len(names) && f.input == "":
			return errors.New("give some texts, or -i with a file of them, or -i - for standard input")
		case f.jsonl && f.input == "":
			return errors.New("--jsonl goes with -i")
		}
		for _, text := range args[1:] {
			if !utf8.ValidString(text) {
				return fmt.Errorf("%.40q is not UTF-8", text)
			}
		}
		return nil
	}
}

// A textSource has a command's texts: first those on its command line, and then those of its file.
type textSource struct {
	command   *cobra.Command
	arguments []string
	name      string
	reader    *textfile.Reader
	file      *os.File // nil for standard input
	fileSize  int64    // 0 if unknown
	// err is why the texts ended early.
	err error
	// keep, if set, returns what a result needs of its text. Whole texts are kept only on request, as they may be long.
	keep func(text string) string
	// pending has what is kept of each text that has no result yet, and count is how many have one.
	pending []string
	count   int
	bar     *progress // may be nil
}

// open opens the input file at once, so that a wrong name is reported before a model is fetched.
func (f *textFlags) open(c *cobra.Command, arguments []string) (s *textSource, err error) {
	s = &textSource{command: c, arguments: arguments, name: f.input}
	switch f.input {
	case "":
		return s, nil
	case "-":
		s.name, s.reader = "standard input", textfile.NewReader(c.InOrStdin(), f.jsonl)
		return s, nil
	}
	if s.file, err = os.Open(f.input); err != nil {
		return nil, err
	}
	if info, err := s.file.Stat(); err == nil && info.Mode().IsRegular() {
		s.fileSize = info.Size()
	}
	s.reader = textfile.NewReader(s.file, f.jsonl || textfile.IsJSONLines(f.input))
	return s, nil
}

func (s *textSource) close() {
	if s.file != nil {
		_ = s.file.Close() // it was only read
	}
}

// all yields the texts. The caller checks s.err afterwards, and calls answered for each result.
func (s *textSource) all(yield func(string) bool) {
	for texts := s.arguments; ; {
		for _, text := range texts {
			kept := ""
			if s.keep != nil {
				kept = s.keep(text)
			}
			s.pending = append(s.pending, kept)
			if !yield(text) {
				return
			}
		}
		if s.reader == nil {
			return
		}
		texts, s.err = s.read()
		if len(texts) == 0 {
			return
		}
	}
}

// read returns the next few texts. A read from a pipe or a terminal cannot be canceled, so an interrupt leaves it behind.
func (s *textSource) read() ([]string, error) {
	const maxTexts, maxBytes = 64, 64 << 10
	var texts []string
	done := make(chan error, 1)
	go func() {
		var err error
		texts, err = s.reader.Next(maxTexts, maxBytes)
		done <- err
	}()
	select {
	case <-s.command.Context().Done():
		return nil, context.Cause(s.command.Context())
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		return texts, nil
	}
}

// answered counts a result, and returns what was kept of its text.
func (s *textSource) answered() string {
	text := s.pending[0]
	s.pending[0] = ""
	s.pending = s.pending[1:]
	s.count++
	if s.count%16 == 0 {
		s.showProgress()
	}
	return text
}

const textBarSteps = 1000

// showProgress draws the bar once the job has taken more than a moment.
func (s *textSource) showProgress() {
	if s.bar == nil || time.Since(s.bar.began) < time.Second {
		return
	}
	if s.bar.shown.IsZero() {
		s.bar.show(0, textBarSteps, fmt.Sprint(s.count, " texts")) // otherwise the bar would take the job for a resumed one
	}
	step := 0
	if s.fileSize > 0 {
		offset, _ := s.file.Seek(0, io.SeekCurrent) // a regular file always has a position
		answered := float64(s.count) / float64(s.count+len(s.pending))
		step = min(int(textBarSteps*answered*float64(offset)/float64(s.fileSize)), textBarSteps-1)
	}
	s.bar.show(step, textBarSteps, fmt.Sprint(s.count, " texts"))
}

// endProgress ends the bar's line, after filling it if the job is complete.
func (s *textSource) endProgress(complete bool) {
	if s.bar == nil || s.bar.shown.IsZero() {
		return
	}
	if complete {
		s.bar.show(textBarSteps, textBarSteps, fmt.Sprint(s.count, " texts"))
	}
	s.bar.finish()
}
