package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/text"
)

// maxTop bounds the rankings that are held for sorting, which are outside the budget.
const maxTop = 10_000

type ranking struct {
	Index     int     `json:"index"`
	Score     float32 `json:"score"`
	Logit     float32 `json:"logit"`
	Truncated bool    `json:"truncated"`

	excerpt string
}

func (r ranking) line() string { return fmt.Sprintf("%.6f\t%d\t%s", r.Score, r.Index, r.excerpt) }

func rerankCommand(common *commonFlags) *cobra.Command {
	var (
		f   encoderFlags
		top int
	)
	command := &cobra.Command{
		Use:   "rerank MODEL QUERY [TEXT...]",
		Short: "Score how well each text answers a query",
		Example: "  ebb rerank cross-encoder/ms-marco-MiniLM-L6-v2 \"what do bees make?\" \"Cows give milk.\" \"Bees make honey.\"\n" +
			"  ebb rerank cross-encoder/ms-marco-MiniLM-L6-v2 \"what do bees make?\" -i passages.txt --top 10",
		Args: cobra.MatchAll(f.arguments("model", "query"), func(*cobra.Command, []string) error {
			if top > maxTop {
				return fmt.Errorf("--top can be %d at most: without it, all texts are printed in the file's order", maxTop)
			}
			return nil
		}),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			if f.input == "" {
				top = cmp.Or(top, len(args[2:]))
			}
			return withTextJob(c, common, &f, args[0], args[2:], func(j *textJob) error { return rerank(j, common, args[1], top) })
		}),
	}
	f.register(command.Flags())
	command.Flags().Func("top", "print the best `N` texts, best first (default: all, and those of -i in the file's order)", wholeNumber(&top, 1))
	return command
}

// rerank prints the top rankings, best first. If top is 0 it prints each as it comes, and so holds none.
func rerank(j *textJob, common *commonFlags, query string, top int) error {
	out := common.newResultPrinter(j.command, "results")
	j.source.bar = common.barBesideResults(j.command)
	if top > 0 {
		j.source.bar = newProgress(j.command.ErrOrStderr(), common.json)
	}
	j.source.keep = excerpt
	var best []ranking
	keepBest := func() {
		slices.SortStableFunc(best, func(a, b ranking) int { return cmp.Compare(b.Logit, a.Logit) })
		best = best[:min(len(best), top)]
	}
	err := eachResult(j, j.model.RerankSeq(j.command.Context(), query, j.source.all, j.options...),
		func(r text.Ranking) text.Usage { return r.Usage },
		func(r text.Ranking, start string) error {
			result := ranking{r.Index, r.Score, r.Logit, r.Truncated, start}
			if top == 0 {
				return out.print(result, result.line)
			}
			best = append(best, result)
			if len(best) >= 2*top {
				keepBest()
			}
			return nil
		})
	keepBest()
	for i := 0; err == nil && i < len(best); i++ {
		err = out.print(best[i], best[i].line)
	}
	return out.finish(j.summary, err)
}
