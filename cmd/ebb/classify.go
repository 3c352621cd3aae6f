package main

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/text"
)

type scoredLabel struct {
	Label string  `json:"label"`
	Score float32 `json:"score"`
	Logit float32 `json:"logit"`
}

// A classification repeats its best label at the top level.
type classification struct {
	Index     int           `json:"index"`
	Label     string        `json:"label"`
	Score     float32       `json:"score"`
	Labels    []scoredLabel `json:"labels"`
	Truncated bool          `json:"truncated"`
}

// An entity has offsets in characters, as transformers gives them, and in bytes, as Go slices a string.
type entity struct {
	Label     string  `json:"label"`
	Score     float32 `json:"score"`
	Text      string  `json:"text"`
	Start     int     `json:"start"`
	End       int     `json:"end"`
	ByteStart int     `json:"byte_start"`
	ByteEnd   int     `json:"byte_end"`
}

type tagging struct {
	Index     int      `json:"index"`
	Entities  []entity `json:"entities"`
	Truncated bool     `json:"truncated"`
}

func classifyCommand(common *commonFlags) *cobra.Command {
	var (
		f   encoderFlags
		top = 5
	)
	command := &cobra.Command{
		Use:   "classify MODEL [TEXT...]",
		Short: "Label whole texts, or find the entities in them",
		Example: "  ebb classify distilbert/distilbert-base-uncased-finetuned-sst-2-english \"What a fine film.\"\n" +
			"  ebb classify dslim/bert-base-NER -i news.txt --windows --json",
		Args: f.arguments("model"),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			return withTextJob(c, common, &f, args[0], args[1:], func(j *textJob) (err error) {
				out := common.newResultPrinter(c, "results")
				j.source.bar = common.barBesideResults(c)
				if j.model.Kind() == text.Tagger {
					err = printEntities(j, out)
				} else {
					if common.json && !c.Flags().Changed("top") {
						top = len(j.model.Labels())
					}
					err = printLabels(j, out, top)
				}
				return out.finish(j.summary, err)
			})
		}),
	}
	f.register(command.Flags())
	command.Flags().Func("top", "print the best `N` labels of a whole text (default: 5, and all with --json)", wholeNumber(&top, 1))
	return command
}

func printLabels(j *textJob, out *resultPrinter, top int) error {
	return eachResult(j, j.model.ClassifySeq(j.command.Context(), j.source.all, j.options...),
		func(c text.Classification) text.Usage { return c.Usage },
		func(c text.Classification, _ string) error {
			result := classification{Index: j.source.count - 1, Label: c.Labels[0].Name, Score: c.Labels[0].Score, Truncated: c.Truncated}
			for _, l := range c.Labels[:min(len(c.Labels), top)] {
				result.Labels = append(result.Labels, scoredLabel{l.Name, l.Score, l.Logit})
			}
			return out.print(result, func() string {
				return joinCells(result.Labels, func(l scoredLabel) string { return fmt.Sprintf("%s %.4f", l.Label, l.Score) })
			})
		})
}

func printEntities(j *textJob, out *resultPrinter) error {
	j.source.keep = func(whole string) string { return whole }
	return eachResult(j, j.model.EntitiesSeq(j.command.Context(), j.source.all, j.options...),
		func(t text.Tagging) text.Usage { return t.Usage },
		func(t text.Tagging, input string) error {
			result := tagging{j.source.count - 1, withCharacterOffsets(t.Entities, input), t.Truncated}
			return out.print(result, func() string {
				return joinCells(result.Entities, func(e entity) string {
					return fmt.Sprintf("%s %q %d:%d %.4f", e.Label, e.Text, e.Start, e.End, e.Score)
				})
			})
		})
}

// withCharacterOffsets converts entities that are in the order of their starts.
func withCharacterOffsets(found []text.Entity, input string) []entity {
	entities := make([]entity, len(found))
	byteStart, start := 0, 0
	for i, e := range found {
		start += utf8.RuneCountInString(input[byteStart:e.Start])
		byteStart = e.Start
		entities[i] = entity{e.Label, e.Score, e.Text, start, start + utf8.RuneCountInString(e.Text), e.Start, e.End}
	}
	return entities
}

// joinCells formats items as one line, with tabs between them.
func joinCells[T any](items []T, format func(T) string) string {
	cells := make([]string, len(items))
	for i, item := range items {
		cells[i] = format(item)
	}
	return strings.Join(cells, "\t")
}
