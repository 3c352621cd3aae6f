package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/text"
)

type contextResult struct {
	Tokens         int   `json:"context_tokens"`
	ResidentTokens int   `json:"resident_context_tokens"`
	CacheTokens    int64 `json:"cache_tokens"`
	ContextLength  int   `json:"context_length"`
	TokenBytes     int64 `json:"token_bytes"`
	Weights        int64 `json:"weight_bytes"`
	Streamed       int64 `json:"streamed_bytes"`
	Budget         int64 `json:"budget_bytes"`
	MinBudget      int64 `json:"min_budget_bytes"`
}

// plansContext reports whether `ebb plan` is asked about a language model, and not about a run of an ONNX file.
// A folder or a repository may have both. Only for one on disk is it known that flags for a run cannot apply.
func plansContext(c *cobra.Command, common *commonFlags, name string, files fileFlags) bool {
	_, err := os.Stat(modelFile(name))
	hasONNX := err == nil && modelFile(name) != name
	if hasONNX || files.describeRun() && hub.IsName(name) {
		return false
	}
	generates, _ := text.IsGenerator(c.Context(), name, text.WithHub(common.hubClient(c))) // fetching the ONNX file will say what is wrong
	return generates
}

// planContext prints how many tokens the budget holds. If that is none, it then fails.
func planContext(c *cobra.Command, common *commonFlags, name, quantization string) (err error) {
	// The budget that is asked about may be too small even to load the tokenizer.
	unlimited := *common
	unlimited.budget = 0
	rt, err := unlimited.runtime()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	g, err := text.LoadGenerator(c.Context(), rt, name, text.WithHub(common.hubClient(c)), text.WithQuantization(quantization))
	if err != nil {
		return err
	}
	p, err := g.Plan(c.Context(), common.budget)
	if err != nil {
		return err
	}
	if p.MaxTokens == 0 {
		err = fmt.Errorf("%s: %w: it needs at least %s (%d bytes)", name, ebb.ErrTooLarge, size(p.MinBudget), p.MinBudget)
	}
	result := contextResult{p.MaxTokens, p.ResidentTokens, p.CacheTokens, p.ContextLength, p.TokenBytes, p.WeightBytes, p.StreamedBytes, p.Budget, p.MinBudget}
	return errors.Join(err, common.report(c, result, func(w io.Writer) { printContext(w, p) }))
}

func printContext(w io.Writer, p *text.GenerationPlan) {
	fmt.Fprintf(w, "A budget of %s holds %d tokens of context, and the model's limit is %d.\n", size(p.Budget), p.MaxTokens, p.ContextLength)
	switch {
	case p.MaxTokens == 0:
	case p.ResidentTokens == 0:
		fmt.Fprintln(w, p.Warning())
	case p.ResidentTokens < p.MaxTokens:
		fmt.Fprintf(w, "Beyond %d tokens, each token reads weights from the file again, which is slower.\n", p.ResidentTokens)
	}
	if p.CacheTokens > 0 {
		fmt.Fprintf(w, "Beside the weights there is room for %d tokens, which all requests share.\n", p.CacheTokens)
	}
	fmt.Fprintf(w, "  weights              %s\n  tokenizer and graph  %s\n  a step               %s\n  each token           %s\n",
		size(p.WeightBytes), size(p.TableBytes), size(p.WorkingBytes), size(p.TokenBytes))
	fmt.Fprint(w, report.MinBudgetText(p.MinBudget, true))
}
