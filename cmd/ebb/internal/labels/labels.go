// Package labels reads the names of a model's classes, and ranks them by its scores.
package labels

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/format/table"
)

const maxBytes = 4 << 20

// Read reads class names from a file. The file has one name on each line, or it is JSON: a list,
// an object whose keys are class numbers, or a Hugging Face config.json. An empty line gives the name "".
func Read(file string) ([]string, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	raw, err := table.ReadText(f, maxBytes)
	text, names := string(raw), []string(nil)
	switch start := strings.TrimSpace(text); {
	case err != nil:
	case !utf8.Valid(raw) || strings.ContainsRune(text, 0):
		err = errors.New("it is not text in UTF-8: save it as that")
	case strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[") && json.Valid(raw) || strings.HasSuffix(strings.ToLower(file), ".json"):
		names, err = fromJSON(raw)
	default:
		for line := range strings.Lines(text) {
			names = append(names, strings.TrimSpace(line))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return names, nil
}

func fromJSON(text []byte) (names []string, err error) {
	var all any
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, fmt.Errorf("it is not valid JSON: %w", err)
	}
	list, _ := all.([]any)
	if object, ok := all.(map[string]any); ok {
		if inner, ok := object["id2label"].(map[string]any); ok {
			object = inner
		}
		for i := range len(object) {
			list = append(list, object[strconv.Itoa(i)])
		}
	}
	for i, item := range list {
		if fields, ok := item.([]any); ok && len(fields) > 0 { // as in ["n01440764", "tench"], where the name comes last
			item = fields[len(fields)-1]
		}
		name, ok := item.(string)
		if !ok {
			return nil, fmt.Errorf("it has no name for class %d", i)
		}
		names = append(names, name)
	}
	return names, nil
}

// Class is a class and its probability.
type Class struct {
	Index       int     `json:"index"`
	Label       string  `json:"label"`
	Probability float64 `json:"probability"`
}

// Top returns the most likely classes. It applies a softmax unless the scores are already
// probabilities. Empty names are dropped if that is needed to have one name for each score.
func Top(names []string, scores []float64, count int) ([]Class, error) {
	for len(names) > len(scores) && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	if len(names) != len(scores) {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" })
	}
	if len(names) != len(scores) || len(names) == 0 {
		return nil, fmt.Errorf("there are %d labels for %d scores", len(names), len(scores))
	}
	sum, exponentials, top := 0.0, 0.0, slices.Max(scores)
	for _, score := range scores {
		sum, exponentials = sum+score, exponentials+math.Exp(score-top)
	}
	if math.IsNaN(exponentials) {
		return nil, errors.New("the scores are not finite")
	}
	areLogits, classes := slices.Min(scores) < 0 || math.Abs(sum-1) > 0.01, make([]Class, len(scores))
	for i, score := range scores {
		classes[i] = Class{i, names[i], score}
		if areLogits {
			classes[i].Probability = math.Exp(score-top) / exponentials
		}
	}
	slices.SortStableFunc(classes, func(a, b Class) int { return cmp.Compare(b.Probability, a.Probability) })
	return classes[:min(count, len(classes))], nil
}
