package textapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"github.com/ebb/ebb/text"
)

var errPredictInputs = errors.New(`the "inputs" must be a text, a pair ["a","b"], or a batch such as [["a"],["b","c"]]`)

func (c *teiCall) predict() (*Reply, error) {
	if c.model.Kind() == text.Tagger {
		return c.entities()
	}
	return c.classify(false)
}

// classify follows TEI, where a list of strings is one text or one pair, and a batch is a list of such lists.
func (c *teiCall) classify(alwaysBatch bool) (*Reply, error) {
	batch := make([]texts, 1)
	single := json.Unmarshal(c.Inputs, &batch[0]) == nil
	if !single {
		var err error
		batch, err = decodeList[texts](c.Inputs)
		if err != nil {
			return nil, explain(err, errPredictInputs)
		}
	}
	if err := c.expect(len(batch), resultBytes+labelBytes*len(c.model.Labels())); err != nil {
		return nil, err
	}
	results, err := c.classifyAll(batch)
	if err != nil {
		return nil, err
	}
	label := func(_ int, l text.Label) any {
		return map[string]any{"label": l.Name, "score": c.score(l.Score, l.Logit)}
	}
	best := func(r text.Classification) []text.Label {
		return r.Labels[:min(len(r.Labels), *cmp.Or(c.TopK, new(len(r.Labels))))]
	}
	reply := listOf(results, func(_ int, r text.Classification) any { return listOf(best(r), label) })
	if single && !alwaysBatch {
		reply = listOf(best(results[0]), label)
	}
	for _, r := range results {
		reply.count(r.Usage)
	}
	return reply, nil
}

// classifyAll classifies a batch of texts and pairs, and keeps their order.
func (c *teiCall) classifyAll(batch []texts) ([]text.Classification, error) {
	var singles []string
	var pairs []text.Pair
	for _, input := range batch {
		switch len(input) {
		case 1:
			singles = append(singles, input[0])
		case 2:
			pairs = append(pairs, text.Pair{First: input[0], Second: input[1]})
		default:
			return nil, errPredictInputs
		}
	}
	ofSingles, err := c.model.Classify(c.context(), singles, c.options...)
	if err != nil {
		return nil, err
	}
	ofPairs, err := c.model.ClassifyPairs(c.context(), pairs, c.options...)
	if err != nil {
		return nil, err
	}
	results := make([]text.Classification, len(batch))
	for i, input := range batch {
		if len(input) == 1 {
			results[i], ofSingles = ofSingles[0], ofSingles[1:]
		} else {
			results[i], ofPairs = ofPairs[0], ofPairs[1:]
		}
	}
	return results, nil
}

// entities answers as transformers' pipeline does, with offsets in characters.
func (c *teiCall) entities() (*Reply, error) {
	all, single, err := c.inputs()
	if err == nil {
		err = c.expect(len(all), entitiesBytes)
	}
	if err != nil {
		return nil, err
	}
	results, err := c.model.Entities(c.context(), all, c.options...)
	if err != nil {
		return nil, err
	}
	entityIn := func(source string) func(int, text.Entity) any {
		return func(_ int, e text.Entity) any {
			start := utf8.RuneCountInString(source[:e.Start])
			return map[string]any{"entity_group": e.Label, "score": e.Score, "word": e.Text, "start": start, "end": start + utf8.RuneCountInString(e.Text)}
		}
	}
	reply := listOf(results, func(i int, t text.Tagging) any { return listOf(t.Entities, entityIn(all[i])) })
	if single {
		reply = listOf(results[0].Entities, entityIn(all[0]))
	}
	for _, t := range results {
		reply.count(t.Usage)
	}
	return reply, nil
}
