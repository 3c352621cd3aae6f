package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/codepages"
	"github.com/ebb/ebb/text"
)

// encoderFlags are the flags of the commands that run a model on texts.
type encoderFlags struct {
	textFlags
	windows, noTruncate bool
	maxTokens           int
	overlap             int // negative for the default
}

func (f *encoderFlags) register(flags *pflag.FlagSet) {
	f.textFlags.register(flags)
	f.overlap = -1
	flags.BoolVar(&f.windows, "windows", false, "read all of a long text, in overlapping windows, rather than cut off its end")
	flags.Func("overlap", "repeat `N` tokens from one window in the next (default: an eighth of a window)", wholeNumber(&f.overlap, 0))
	flags.BoolVar(&f.noTruncate, "no-truncate", false, "fail on a long text, rather than cut off its end")
	flags.Func("max-tokens", "read at most `N` tokens at once (default: the model's limit)", wholeNumber(&f.maxTokens, 1))
}

// wholeNumber returns the parser of a flag that takes an integer with a lower bound.
func wholeNumber(to *int, minimum int) func(string) error {
	return func(word string) (err error) {
		*to, err = strconv.Atoi(word)
		if err != nil || *to < minimum {
			return fmt.Errorf("it should be a whole number, %d or more", minimum)
		}
		return nil
	}
}

// arguments checks a command line on which the texts follow the named arguments.
func (f *encoderFlags) arguments(names ...string) cobra.PositionalArgs {
	return cobra.MatchAll(f.textsAfter(names...), func(*cobra.Command, []string) error {
		switch {
		case f.windows && f.noTruncate:
			return errors.New("choose --windows or --no-truncate, not both")
		case f.overlap >= 0 && !f.windows:
			return errors.New("--overlap goes with --windows")
		}
		return nil
	})
}

// options returns what the flags ask of a model that reads up to maxTokens at once.
func (f *encoderFlags) options(maxTokens int) []text.Option {
	options := []text.Option{text.WithMaxTokens(maxTokens)}
	switch {
	case f.windows && f.overlap < 0:
		options = append(options, text.WithWindows(maxTokens/8))
	case f.windows:
		options = append(options, text.WithWindows(f.overlap))
	case f.noTruncate:
		options = append(options, text.WithoutTruncation())
	}
	if f.specialAsText {
		options = append(options, text.WithSpecialAsText())
	}
	return options
}

// A textSummary ends the JSON of a text command.
type textSummary struct {
	Texts     int      `json:"texts"`
	Tokens    int64    `json:"tokens"`
	Truncated int      `json:"truncated"`
	Millis    float64  `json:"time_ms"`
	Peak      int64    `json:"peak_bytes"`
	Budget    int64    `json:"budget_bytes"`
	OnCPU     []string `json:"on_cpu,omitempty"`
}

// A textJob is a text model in a runtime of its own, with its texts open.
type textJob struct {
	command *cobra.Command
	rt      *ebb.Runtime
	model   *text.Model
	source  *textSource
	options []text.Option

	began          time.Time
	maxTokens      int
	summary        textSummary
	firstTruncated int // counted from 1
}

// withTextJob opens the texts, loads a model, calls use, and closes everything.
func withTextJob(c *cobra.Command, common *commonFlags, flags *encoderFlags, name string, texts []string, use func(*textJob) error) (err error) {
	j := &textJob{command: c, began: time.Now()}
	j.source, err = flags.open(c, texts)
	if err != nil {
		return err
	}
	defer j.source.close()
	j.rt, err = common.runtime()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.rt.Close()) }()
	j.model, err = text.Load(c.Context(), j.rt, name, text.WithHub(common.hubClient(c)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.model.Close()) }()
	if common.device != nil {
		j.summary.OnCPU, err = j.model.OnCPU(c.Context())
		if err != nil {
			return err
		}
	}
	j.maxTokens = cmp.Or(flags.maxTokens, j.model.MaxTokens())
	j.options = flags.options(j.maxTokens)
	codepages.Shed() // fetching and loading are over
	if err := use(j); err != nil {
		return j.adviseBudget(err)
	}
	if !common.json {
		j.printNotices(c.ErrOrStderr())
	}
	return nil
}

// adviseBudget adds the model's minimum budget to an error for lack of memory, whose own figure leaves out the tokenizer.
func (j *textJob) adviseBudget(err error) error {
	if !errors.Is(err, ebb.ErrTooLarge) || j.maxTokens > j.model.MaxTokens() {
		return err
	}
	minimum, planErr := j.model.MinBudget(j.command.Context())
	if planErr != nil {
		return err
	}
	return fmt.Errorf("%w. With its tokenizer, the model runs in --budget %d", err, minimum)
}

// eachResult passes each result to use, with what the source kept of its text, and then completes the job's summary.
func eachResult[R any](j *textJob, results iter.Seq2[R, error], usageOf func(R) text.Usage, use func(result R, input string) error) (err error) {
	defer func() { j.source.endProgress(err == nil) }()
	for result, err := range results {
		if err != nil {
			return err
		}
		input, usage := j.source.answered(), usageOf(result)
		j.summary.Tokens += int64(usage.Tokens)
		if usage.Truncated {
			j.summary.Truncated++
			j.firstTruncated = cmp.Or(j.firstTruncated, j.source.count)
		}
		if err := use(result, input); err != nil {
			return err
		}
	}
	stats := j.rt.Stats()
	j.summary.Texts, j.summary.Millis = j.source.count, milliseconds(time.Since(j.began))
	j.summary.Peak, j.summary.Budget = stats.Peak, stats.Budget
	return j.source.err
}

func (j *textJob) printNotices(w io.Writer) {
	if s := j.summary; s.Truncated > 0 {
		fmt.Fprintf(w, "ebb: cut to %d tokens: %d of %d texts, starting with text %d. Use --windows to read all of a long text.\n",
			j.maxTokens, s.Truncated, s.Texts, j.firstTruncated)
	}
	if len(j.summary.OnCPU) > 0 {
		fmt.Fprintf(w, "ebb: these operators ran on the CPU, since the GPU has no kernel for them: %s\n", strings.Join(j.summary.OnCPU, ", "))
	}
}

// excerpt returns the start of a text, on one line.
func excerpt(whole string) string {
	start := fmt.Sprintf("%.80s", whole)
	if len(start) < len(whole) {
		start += "…"
	}
	return strings.Join(strings.Fields(start), " ")
}
