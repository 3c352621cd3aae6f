package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/codepages"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

// An answerer is a language model in a runtime of its own.
type answerer struct {
	rt    *ebb.Runtime
	model *text.Generator
	// request lacks only its prompt.
	request text.Request
	// out gets the answer as it is written, and notes gets the reasoning and the notices.
	out, notes io.Writer
}

// withAnswerer loads a model, calls use, and closes everything.
func (f *answerFlags) withAnswerer(c *cobra.Command, common *commonFlags, name string, use func(*answerer) error) (err error) {
	a := &answerer{request: f.request, out: c.OutOrStdout(), notes: c.ErrOrStderr()}
	if common.json {
		a.out = io.Discard
	}
	a.request.Schema, err = f.readSchema()
	if err != nil {
		return err
	}
	a.rt, err = common.runtime()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.rt.Close()) }()
	a.model, err = f.load(c, common, a.rt, name)
	if err != nil {
		return err
	}
	a.request.Sampling = new(a.model.Sampling())
	for _, override := range f.sampling {
		override(a.request.Sampling)
	}
	if adapters := a.model.Adapters(); len(adapters) > 1 {
		return fmt.Errorf("an answer takes one adapter, and not all of %q", adapters)
	} else if len(adapters) == 1 {
		a.request.Adapter = adapters[0]
	}
	warning, err := a.model.Warning(c.Context())
	if err != nil {
		return err
	}
	if warning != "" {
		a.note("%s", warning)
	}
	a.noteUnusedSwitches(f.switches)
	codepages.Shed() // fetching and loading are over
	return use(a)
}

// noteUnusedSwitches points out what may be a mistyped name. It is no error, so that one command line suits several models.
func (a *answerer) noteUnusedSwitches(switches map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(switches)) {
		if template, err := a.model.Template(); err == nil && !template.Reads(name) {
			a.note("--switch %s has no effect, since the model's chat template has no such variable", name)
		}
	}
}

func (a *answerer) note(format string, args ...any) {
	fmt.Fprintln(a.notes, "ebb:", printable(fmt.Sprintf(format, args...)))
}

// An answer is what generate prints as JSON.
type answer struct {
	Text         string      `json:"text"`
	Reasoning    string      `json:"reasoning,omitempty"`
	Finish       text.Finish `json:"finish_reason"`
	PromptTokens []int32     `json:"prompt_tokens"`
	Tokens       []int32     `json:"tokens"`
	Logprobs     []float64   `json:"logprobs"`
	CachedTokens int         `json:"cached_tokens"`
	PromptMillis float64     `json:"prompt_ms"`
	TokenMillis  float64     `json:"token_ms"`
	Peak         int64       `json:"peak_bytes"`
	Budget       int64       `json:"budget_bytes"`
}

// write generates the answer to a prompt, and prints it as it comes. Parser is nil for a prompt without a template.
// With an error, it also returns what had been written.
func (a *answerer) write(ctx context.Context, prompt []int32, parser *chat.Parser) (*answer, error) {
	request, result := a.request, &answer{PromptTokens: prompt}
	request.Tokens = append([]int32{}, prompt...)
	content, reasoning := &livePrinter{w: a.out}, &livePrinter{w: a.notes}
	if a.out == io.Discard {
		reasoning.w = io.Discard
	}
	show := func(m chat.Message) error {
		reasoning.print(m.Reasoning)
		if m.Content != "" {
			reasoning.endLine()
		}
		content.print(m.Content)
		return content.err
	}
	var failed error
	began := time.Now()
	for token, err := range a.model.Generate(ctx, request) {
		if err == nil && parser != nil {
			err = show(parser.Add(token.ID, token.Text))
		} else if err == nil {
			err = show(chat.Message{Content: token.Text})
		}
		if err != nil {
			failed = err
			break
		}
		result.add(token, time.Since(began))
	}
	if parser != nil {
		_ = show(parser.Finish()) // content keeps its error
	}
	reasoning.endLine()
	content.endLine()
	result.Text, result.Reasoning = content.all.String(), reasoning.all.String()
	stats := a.rt.Stats()
	result.Peak, result.Budget = stats.Peak, stats.Budget
	a.noteLimit(result)
	if failed == nil {
		failed = content.err
	}
	return result, failed
}

func (r *answer) add(token text.Token, elapsed time.Duration) {
	if len(r.Tokens) == 0 {
		r.PromptMillis = milliseconds(elapsed)
	} else {
		r.TokenMillis = (milliseconds(elapsed) - r.PromptMillis) / float64(len(r.Tokens))
	}
	r.Tokens, r.Logprobs = append(r.Tokens, token.ID), append(r.Logprobs, token.Logprob)
	r.Finish, r.CachedTokens = token.Finish, token.Usage.CachedTokens
}

// noteLimit says so if a limit that the user did not set has ended an answer, or if any limit has left its JSON unfinished.
func (a *answerer) noteLimit(r *answer) {
	total := len(r.PromptTokens) + len(r.Tokens)
	switch {
	case r.Finish == text.FinishBudget:
		a.note("the answer was cut short, since the budget holds only %d tokens", total)
	case r.Finish == text.FinishLength && len(r.Tokens) != a.request.MaxTokens:
		a.note("the answer was cut short, since the model's context has only %d tokens", total)
	case r.Finish == text.FinishLength && len(a.request.Schema) > 0:
		a.note("the answer was cut short by --max-tokens, so its JSON may not be complete")
	}
}

// A livePrinter prints a text piece by piece, and keeps all of it and the first error.
type livePrinter struct {
	w        io.Writer
	all      strings.Builder
	lineOpen bool
	err      error
}

func (p *livePrinter) print(piece string) {
	if piece == "" || p.err != nil {
		return
	}
	p.all.WriteString(piece)
	p.lineOpen = !strings.HasSuffix(piece, "\n")
	// A model's words must not send commands to the terminal. Unlike printable, this keeps the joiners of emoji and scripts.
	_, p.err = io.WriteString(p.w, strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, piece))
}

func (p *livePrinter) endLine() {
	if p.lineOpen && p.err == nil {
		p.lineOpen = false
		_, p.err = io.WriteString(p.w, "\n")
	}
}
