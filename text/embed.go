package text

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/ebb/ebb/tokenizer"
)

// Embedding is a text's vector.
type Embedding struct {
	// With [WithWindows], Vector is the mean of the windows' vectors, each weighted by its tokens, before any is normalized.
	Vector []float32
	// Windows is set only with [WithWindows].
	Windows []Window
	Usage
}

// Window is the vector of the bytes text[Start:End].
type Window struct {
	Start, End int
	Vector     []float32
}

// Embed returns an embedding for each text, in order. The white space around a text is ignored.
func (m *Model) Embed(ctx context.Context, texts []string, options ...Option) ([]Embedding, error) {
	return collect(m.EmbedSeq(ctx, slices.Values(texts), options...))
}

// EmbedSeq is like [Model.Embed] for any number of texts. It reads a few thousand tokens ahead of the embeddings that
// it yields. An error comes after the embeddings of all earlier texts, and ends the sequence.
func (m *Model) EmbedSeq(ctx context.Context, texts iter.Seq[string], options ...Option) iter.Seq2[Embedding, error] {
	return job[string, Embedding]{"embed", []Kind{Embedder}, m.encodePrompted, embeddingOf}.stream(ctx, m, texts, options)
}

// EmbedTokens is like [Model.Embed] for texts that are tokens already, special ones included. They get no prompt and no
// windows, and a text with too many tokens is refused.
func (m *Model) EmbedTokens(ctx context.Context, texts [][]int32, options ...Option) ([]Embedding, error) {
	embed := job[[]int32, Embedding]{"embed", []Kind{Embedder}, m.adoptTokens, embeddingOf}
	return collect(embed.stream(ctx, m, slices.Values(texts), append(slices.Clip(options), WithoutTruncation())))
}

func (m *Model) adoptTokens(o *options, ids []int32) (*document, error) {
	// They are copied because a batch may outlive a cancelled call.
	kept := slices.Clone(ids[:min(len(ids), o.maxTokens)])
	return m.newDocument(o, []*tokenizer.Encoding{{IDs: kept, Truncated: len(kept) < len(ids)}})
}

func embeddingOf(o *options, d *document, _ int) Embedding {
	e := Embedding{Vector: o.finishVector(d.mean()), Usage: d.Usage}
	for i := 0; i < len(d.parts) && o.windows; i++ {
		start, end := d.span(i)
		e.Windows = append(e.Windows, Window{start, end, o.finishVector(d.parts[i].result)})
	}
	return e
}

// finishVector shortens and normalizes a vector in place.
func (o *options) finishVector(vector []float32) []float32 {
	vector = vector[:o.dimension]
	if !*o.normalize {
		return vector
	}
	squares := 0.0
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	length := max(math.Sqrt(squares), 1e-12)
	for i, x := range vector {
		vector[i] = float32(float64(x) / length)
	}
	return vector
}
