package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/tokenizer"
)

type tokenizeSummary struct {
	Texts  int   `json:"texts"`
	Tokens int64 `json:"tokens"`
	Peak   int64 `json:"peak_bytes"`
}

type tokenizeFlags struct {
	textFlags
	ids, omitSpecial bool
}

func tokenizeCommand(common *commonFlags) *cobra.Command {
	var f tokenizeFlags
	command := &cobra.Command{
		Use:     "tokenize MODEL [TEXT...]",
		Short:   "Print the tokens of texts",
		Example: "  ebb tokenize google-bert/bert-base-uncased \"a sentence\"\n  ebb tokenize tokenizer.json -i texts.jsonl --json",
		Args:    f.textsAfter("model"),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			source, err := f.open(c, args[1:])
			if err != nil {
				return err
			}
			defer source.close()
			path, err := common.fetch(c, args[0], arch.FetchTokenizer)
			if err != nil {
				return err
			}
			return withTokenizer(c.Context(), common, path, func(t *tokenizer.Tokenizer, rt *ebb.Runtime) error {
				out := common.newResultPrinter(c, "ids")
				source.bar = common.barBesideResults(c)
				tokens, err := f.printTokens(t, source, out)
				source.endProgress(err == nil)
				return out.finish(tokenizeSummary{source.count, tokens, rt.Stats().Peak}, err)
			})
		}),
	}
	f.register(command.Flags())
	command.Flags().BoolVar(&f.ids, "ids", false, "print the tokens' ids")
	command.Flags().BoolVar(&f.omitSpecial, "no-special", false, "leave out the special tokens that go around a text")
	return command
}

// withTokenizer loads a tokenizer whose tables are charged to the budget, calls use, and closes everything.
func withTokenizer(ctx context.Context, common *commonFlags, path string, use func(*tokenizer.Tokenizer, *ebb.Runtime) error) (err error) {
	onCPU := *common
	onCPU.device = nil
	rt, err := onCPU.runtime()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	s := rt.Scope(ctx)
	defer func() { err = errors.Join(err, s.Close()) }()
	t, err := tokenizer.Load(path, tokenizer.InPool(ctx, (*run.Scope)(s).Runtime().Pool))
	if err != nil {
		return err
	}
	defer t.Close()
	return use(t, rt)
}

func (f *tokenizeFlags) printTokens(t *tokenizer.Tokenizer, source *textSource, out *resultPrinter) (tokens int64, err error) {
	options := tokenizer.Options{IDsOnly: true, SpecialAsText: f.specialAsText, OmitSpecial: f.omitSpecial}
	for input := range source.all {
		source.answered()
		encoding, err := t.Encode(input, options)
		if err != nil {
			return 0, fmt.Errorf("text %d: %w", source.count, err)
		}
		ids := encoding.IDs
		if ids == nil {
			ids = []int32{} // an empty list in JSON
		}
		tokens += int64(len(ids))
		if err := out.print(ids, func() string { return f.line(t, ids) }); err != nil {
			return 0, err
		}
	}
	return tokens, source.err
}

// line quotes a token that has white space, so that spaces separate tokens and each text has one line.
func (f *tokenizeFlags) line(t *tokenizer.Tokenizer, ids []int32) string {
	var line strings.Builder
	for i, id := range ids {
		token, known := t.Token(id)
		if f.ids || !known {
			token = strconv.Itoa(int(id))
		} else if strings.ContainsAny(token, " \t\n") || printable(token) != token {
			token = strconv.Quote(token)
		}
		if i > 0 {
			line.WriteByte(' ')
		}
		line.WriteString(token)
	}
	return line.String()
}
