package text

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
)

// Ranking is how well a text answers a query.
type Ranking struct {
	// Index is the text's place among those that were given, from 0.
	Index int
	// Logit is the model's output, and Score is its sigmoid. With [WithWindows] they are those of the best window.
	Score, Logit float32
	Usage
}

// Rerank scores each text against a query, and returns the best first. If a query and a text are too long
// together, the longer of them loses its end.
func (m *Model) Rerank(ctx context.Context, query string, texts []string, options ...Option) ([]Ranking, error) {
	rankings, err := collect(m.RerankSeq(ctx, query, slices.Values(texts), options...))
	slices.SortStableFunc(rankings, func(a, b Ranking) int { return cmp.Compare(b.Logit, a.Logit) })
	return rankings, err
}

// RerankSeq is like [Model.Rerank], but streams as [Model.EmbedSeq] does, and so yields rankings in the order of the texts.
func (m *Model) RerankSeq(ctx context.Context, query string, texts iter.Seq[string], list ...Option) iter.Seq2[Ranking, error] {
	encode := func(o *options, text string) (*document, error) { return m.encode(o, query, text) }
	return job[string, Ranking]{"rerank", []Kind{Reranker}, encode, rankingOf}.stream(ctx, m, texts, list)
}

func rankingOf(_ *options, d *document, index int) Ranking {
	logit := d.parts[0].result[0]
	for _, p := range d.parts {
		logit = max(logit, p.result[0])
	}
	return Ranking{Index: index, Score: sigmoid(logit), Logit: logit, Usage: d.Usage}
}

// Classification is a text's score for each label.
type Classification struct {
	// Labels has the best first.
	Labels []Label
	Usage
}

// Label is one of a model's classes, with its score for a text.
type Label struct {
	Name string
	// Logit is the model's output. With [WithWindows] it is the mean over the windows, each weighted by its tokens.
	// Score is the softmax of the logits, as in transformers' pipeline. But it is their sigmoid for a model with one
	// label or whose labels may apply together, and the logit itself for a regression.
	Score, Logit float32
}

// Pair is two texts that a model reads together, such as a premise and a hypothesis.
type Pair struct{ First, Second string }

// Classify returns the scores of each text, in order.
func (m *Model) Classify(ctx context.Context, texts []string, options ...Option) ([]Classification, error) {
	return collect(m.ClassifySeq(ctx, slices.Values(texts), options...))
}

// ClassifySeq is like [Model.Classify], and streams as [Model.EmbedSeq] does.
func (m *Model) ClassifySeq(ctx context.Context, texts iter.Seq[string], list ...Option) iter.Seq2[Classification, error] {
	encode := func(o *options, text string) (*document, error) { return m.encode(o, text) }
	return job[string, Classification]{"classify whole texts", []Kind{Classifier, Reranker}, encode, m.classificationOf}.stream(ctx, m, texts, list)
}

// ClassifyPairs is like [Model.Classify] for pairs of texts. Windows move over the second text of a pair.
func (m *Model) ClassifyPairs(ctx context.Context, pairs []Pair, list ...Option) ([]Classification, error) {
	encode := func(o *options, p Pair) (*document, error) { return m.encode(o, p.First, p.Second) }
	classify := job[Pair, Classification]{"classify whole texts", []Kind{Classifier, Reranker}, encode, m.classificationOf}
	return collect(classify.stream(ctx, m, slices.Values(pairs), list))
}

func (m *Model) classificationOf(_ *options, d *document, _ int) Classification {
	config, logits := m.encoder.Config, d.mean()
	labels, probabilities := make([]Label, len(logits)), softmax(logits)
	for i, logit := range logits {
		labels[i] = Label{config.Labels[i], probabilities[i], logit}
		if config.ProblemType == "regression" {
			labels[i].Score = logit
		} else if config.ProblemType == "multi_label_classification" || len(logits) == 1 {
			labels[i].Score = sigmoid(logit)
		}
	}
	slices.SortStableFunc(labels, func(a, b Label) int { return cmp.Compare(b.Logit, a.Logit) })
	return Classification{labels, d.Usage}
}

func sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }

func softmax(logits []float32) []float32 {
	highest, total := slices.Max(logits), 0.0
	for _, x := range logits {
		total += math.Exp(float64(x - highest))
	}
	probabilities := make([]float32, len(logits))
	for i, x := range logits {
		probabilities[i] = float32(math.Exp(float64(x-highest)) / total)
	}
	return probabilities
}
