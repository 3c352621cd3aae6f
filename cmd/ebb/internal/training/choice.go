package training

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/finetune"
	"github.com/ebb/ebb/internal/ir/graph"
)

// choose returns whether to train each of a survey's weights. Head, which may be nil, is going to be replaced.
func (o *ONNX) choose(survey *finetune.Survey, head *finetune.Head, start Start) ([]bool, error) {
	trained := make([]bool, len(survey.Weights))
	for i, w := range survey.Weights {
		trained[i] = o.Train == nil && !w.Normalizes
	}
	for n, pattern := range slices.Concat(o.Train, o.Freeze) {
		selected, err := survey.Select(pattern)
		if err != nil {
			return nil, err
		}
		if selected == nil { // it is probably a typing mistake
			return nil, fmt.Errorf("no weight matches %q: they have names such as %q, in layer:1..%d, and * matches anything. `ebb info` lists them all",
				pattern, survey.Weights[len(survey.Weights)-1].Name, len(survey.Layers))
		}
		for _, i := range selected {
			w := &survey.Weights[i]
			trained[i] = n < len(o.Train) && (trained[i] || !w.Normalizes || w.Name == pattern)
		}
	}
	for i, w := range survey.Weights {
		trained[i] = trained[i] || head != nil && (w.Value == head.Weight || w.Value == head.Bias)
	}
	if start.Earlier != nil {
		trained = o.chooseAsEarlier(survey, trained, start)
	}
	if !slices.Contains(trained, true) {
		return nil, fmt.Errorf("%s has no float32 weights left to train", o.File)
	}
	return trained, nil
}

// chooseAsEarlier returns the weights that an earlier release trained, if those are what the checkpoint has.
// That release froze a weight only by its own name, and also trained the constants that normalize the input.
func (o *ONNX) chooseAsEarlier(survey *finetune.Survey, now []bool, start Start) []bool {
	earlier := make([]bool, len(now))
	var changed []string
	for i, w := range survey.Weights {
		earlier[i] = !slices.ContainsFunc(o.Freeze, func(pattern string) bool { return finetune.MatchesName(pattern, w.Name) })
		if earlier[i] != start.Earlier[w.Name] || o.Train != nil {
			return now // other weights are frozen, for which the checkpoint will be refused
		}
		if earlier[i] != now[i] {
			changed = append(changed, w.Name)
		}
	}
	if changed != nil {
		start.Warn(fmt.Sprintf("the checkpoint was made by an earlier release, which trained %s. A new run would not, but this one goes on as it began", listSome(changed)))
	}
	return earlier
}

// warnOfMerged names the weights that cannot be trained as the model's author probably meant.
func warnOfMerged(survey *finetune.Survey, trained []bool, warn func(string)) {
	const advice = "An exporter merges weights that are equal, as they are before training. Unless they are tied on purpose, export the model in training mode and without optimizing it"
	var merged []string
	for i, w := range survey.Weights {
		if trained[i] && w.Merged() {
			merged = append(merged, w.Name)
		}
	}
	if merged != nil {
		warn(fmt.Sprintf("several layers share each of %s, and will stay equal. %s", listSome(merged), advice))
	}
	if survey.Fixed != nil {
		warn(fmt.Sprintf("each of %s is both a layer's weight and a statistic or a setting, so it is not trained. %s", listSome(namesOf(survey.Fixed)), advice))
	}
}

func namesOf(values []*graph.Value) (names []string) {
	for _, v := range values {
		names = append(names, v.Name)
	}
	return names
}

// listSome lists a few names whole, and of more only the first and the last ones.
func listSome(names []string) string {
	const atEachEnd = 3
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%.100q", name)
	}
	if len(names) > 2*atEachEnd+1 {
		quoted = slices.Replace(quoted, atEachEnd, len(names)-atEachEnd, fmt.Sprintf("%d more", len(names)-2*atEachEnd))
	}
	return strings.Join(quoted, ", ")
}
