package textapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ebb/ebb/text"
)

// About how many bytes of Go's heap one result takes, besides a vector.
const resultBytes, labelBytes, entitiesBytes, tokenBytes = 128, 32, 1 << 10, 32

// parameters are the settings that TEI's routes share.
type parameters struct {
	Model         string  `json:"model"`
	Truncate      *bool   `json:"truncate"`
	Direction     string  `json:"truncation_direction"`
	PromptName    *string `json:"prompt_name"`
	Normalize     *bool   `json:"normalize"`
	Dimensions    *int    `json:"dimensions"`
	RawScores     bool    `json:"raw_scores"`
	ReturnText    bool    `json:"return_text"`
	AddSpecial    *bool   `json:"add_special_tokens"`
	SpecialAsText bool    `json:"special_tokens_as_text"`
	// huggingface_hub's client sends these.
	TopK        *int   `json:"top_k"`
	Function    string `json:"function_to_apply"`
	Aggregation string `json:"aggregation_strategy"`
}

// A teiBody has its settings beside its texts, or under "parameters" as huggingface_hub's client puts them.
type teiBody struct {
	parameters
	Nested json.RawMessage `json:"parameters"`
	Inputs json.RawMessage `json:"inputs"`
	Query  *string         `json:"query"`
	Texts  texts           `json:"texts"`
}

func (p *parameters) options() (options []text.Option, err error) {
	switch {
	case p.Direction != "" && !strings.EqualFold(p.Direction, "right"):
		return nil, fmt.Errorf(`the truncation_direction %.40q is not implemented, only "right"`, p.Direction)
	case p.Function != "" && p.Function != "none":
		return nil, fmt.Errorf(`the function_to_apply %.40q is not implemented, only "none" and the model's own`, p.Function)
	case p.Aggregation != "" && p.Aggregation != "simple":
		return nil, fmt.Errorf(`the aggregation_strategy %.40q is not implemented, only "simple"`, p.Aggregation)
	case p.Dimensions != nil && *p.Dimensions < 1, p.TopK != nil && *p.TopK < 1:
		return nil, errors.New("the dimensions and top_k must be positive")
	}
	if p.Truncate != nil && !*p.Truncate {
		options = append(options, text.WithoutTruncation())
	}
	if p.PromptName != nil {
		options = append(options, text.WithPromptName(*p.PromptName))
	}
	if p.Dimensions != nil {
		options = append(options, text.WithDimension(*p.Dimensions))
	}
	if p.SpecialAsText {
		options = append(options, text.WithSpecialAsText())
	}
	return options, nil
}

func (p *parameters) score(score, logit float32) float32 {
	if p.RawScores || p.Function == "none" {
		return logit
	}
	return score
}

// A teiCall is a request whose body has been read, with its model.
type teiCall struct {
	*Request
	teiBody
	model   *text.Model
	options []text.Option
}

// tei returns a route that reads a body, and chooses a model of one of some kinds.
func tei(answer func(*teiCall) (*Reply, error), kinds ...text.Kind) Route {
	return func(r *Request) (_ *Reply, err error) {
		c := &teiCall{Request: r}
		if err := r.decode(&c.teiBody); err != nil {
			return nil, err
		}
		if c.Nested != nil {
			if err := json.Unmarshal(c.Nested, &c.parameters); err != nil {
				return nil, fmt.Errorf(`the "parameters" are wrong: %w`, err)
			}
		}
		c.model, err = r.choose(c.parameters.Model, kinds...)
		if err != nil {
			return nil, err
		}
		c.options, err = c.parameters.options()
		if err != nil {
			return nil, err
		}
		return answer(c)
	}
}

// TEI's routes. Root is POST /, which does whatever suits the model.
var (
	Embed    = tei((*teiCall).embedInputs, text.Embedder)
	Rerank   = tei((*teiCall).rerank, text.Reranker)
	Predict  = tei((*teiCall).predict, text.Classifier, text.Reranker, text.Tagger)
	Tokenize = tei((*teiCall).tokenize)
	Root     = tei((*teiCall).byKind)
)

func (c *teiCall) byKind() (*Reply, error) {
	switch kind := c.model.Kind(); {
	case kind == text.Embedder:
		return c.embedInputs()
	case c.Query != nil:
		return c.rerank()
	case kind == text.Tagger:
		return c.entities()
	}
	return c.classify(true) // huggingface_hub's client expects a list for each text, even for one
}

// inputs returns the request's texts, and whether they were one string and not a list.
func (c *teiCall) inputs() (all texts, single bool, err error) {
	if err := all.UnmarshalJSON(c.Inputs); err != nil {
		return nil, false, explain(err, errors.New(`the "inputs" must be a string or a list of strings`))
	}
	return all, c.Inputs[0] == '"', nil
}

func embeddingBytes(m *text.Model) int { return resultBytes + 4*m.Dimension() }

func (r *Request) embed(m *text.Model, all texts, options []text.Option) ([]text.Embedding, error) {
	if err := r.expect(len(all), embeddingBytes(m)); err != nil {
		return nil, err
	}
	return m.Embed(r.context(), all, options...)
}

func (c *teiCall) embedInputs() (*Reply, error) {
	all, _, err := c.inputs()
	if err != nil {
		return nil, err
	}
	embeddings, err := c.embed(c.model, all, append(c.options, text.WithNormalize(*cmp.Or(c.Normalize, new(true)))))
	reply := listOf(embeddings, func(_ int, e text.Embedding) any { return e.Vector })
	for _, e := range embeddings {
		reply.count(e.Usage)
	}
	return reply, err
}

func (c *teiCall) rerank() (*Reply, error) {
	if c.Query == nil {
		return nil, errors.New(`the "query" is missing`)
	}
	if err := c.expect(len(c.Texts), resultBytes); err != nil {
		return nil, err
	}
	rankings, err := c.model.Rerank(c.context(), *c.Query, c.Texts, c.options...)
	reply := listOf(rankings, func(_ int, r text.Ranking) any {
		item := map[string]any{"index": r.Index, "score": c.score(r.Score, r.Logit)}
		if c.ReturnText {
			item["text"] = c.Texts[r.Index]
		}
		return item
	})
	for _, r := range rankings {
		reply.count(r.Usage)
	}
	return reply, err
}
