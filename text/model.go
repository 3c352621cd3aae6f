// Package text embeds, reranks, classifies and generates strings with published models, inside a runtime's memory budget.
//
//	rt, err := ebb.New(ebb.WithBudget(64 << 20))
//	defer rt.Close()
//	model, err := text.Load(ctx, rt, "sentence-transformers/all-MiniLM-L6-v2")
//	embeddings, err := model.Embed(ctx, []string{"a sentence", "another"})
//	fmt.Println(embeddings[0].Vector)
//
// A model is safe for concurrent use, and puts the texts of all its callers into shared batches. A text's result
// has the same bits whatever shares its batch, and in any budget. The methods whose names end in Seq take any
// number of texts in flat memory.
//
// A language model is a [Generator], which [LoadGenerator] opens.
package text

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/tokenizer"
)

// Errors to test for with [errors.Is].
var (
	// ErrWrongKind means that a model was asked for something that its [Kind] does not do.
	ErrWrongKind = errors.New("the model is of the wrong kind")
	// ErrInput means that a text or an option is not valid.
	ErrInput = errors.New("invalid input")
	// ErrTooLong means that a text was refused for its length. It is also an ErrInput.
	ErrTooLong = fmt.Errorf("%w: the text is too long", ErrInput)
)

// Kind says what a model does.
type Kind string

// The kinds of model.
const (
	Embedder   Kind = "embedder"   // gives a vector for a text: [Model.Embed]
	Reranker   Kind = "reranker"   // is a classifier with one label: [Model.Rerank] or [Model.Classify]
	Classifier Kind = "classifier" // scores its labels for a text: [Model.Classify]
	Tagger     Kind = "tagger"     // labels each token: [Model.Entities]
)

// Model is a text encoder with its tokenizer.
type Model struct {
	name      string
	reload    func(context.Context) (*Model, error)
	kind      Kind
	maxTokens int
	sentence  arch.Sentence
	encoder   *arch.Encoder
	program   *program.Model
	tokenizer *tokenizer.Tokenizer
	// closer stops the batcher and closes the tokenizer, with the runtime at the latest.
	closer     *run.Graph
	tableBytes atomic.Int64
	batcher    batcher
	// batchRows is the size of a full batch, or 0 until one has been needed.
	batchRows int
}

// Kind returns what the model does.
func (m *Model) Kind() Kind { return m.kind }

// Family returns the model_type of the model's configuration, such as "bert".
func (m *Model) Family() string { return m.encoder.Config.ModelType }

// Dimension returns the length of an [Embedder]'s vectors, and 0 for other kinds.
func (m *Model) Dimension() int {
	if m.kind != Embedder {
		return 0
	}
	return m.encoder.Width
}

// Labels returns the names of a model's classes in the order of their ids, and nil for an [Embedder].
func (m *Model) Labels() []string { return slices.Clone(m.encoder.Config.Labels) }

// MaxTokens returns the most tokens of a text that the model reads at once, special ones included.
func (m *Model) MaxTokens() int { return m.maxTokens }

// Prompts returns the prompts that [WithPromptName] can choose, by name.
func (m *Model) Prompts() map[string]string { return maps.Clone(m.sentence.Prompts) }

// Tokenizer returns the model's tokenizer, which closes with the model.
func (m *Model) Tokenizer() *tokenizer.Tokenizer { return m.tokenizer }

// OnCPU names the operators that run on the CPU because the runtime's GPU has no kernel for them.
func (m *Model) OnCPU(ctx context.Context) ([]string, error) {
	r, err := m.plan(ctx, m.encoder.Rows(1, 1), m.program.Runtime().Capacity())
	if err != nil {
		return nil, err
	}
	return r.Plan.OnHost(), nil
}

// MinBudget returns the smallest budget that holds the tokenizer and a run on a text of [Model.MaxTokens].
func (m *Model) MinBudget(ctx context.Context) (int64, error) {
	r, err := m.plan(ctx, m.encoder.Rows(1, m.maxTokens), 0)
	if err != nil {
		return 0, err
	}
	return m.tableBytes.Load() + r.Inputs + r.Plan.Total(), nil
}

// Verify fails if a file of the model's weights has been written to since it was loaded.
func (m *Model) Verify() error { return m.program.Verify() }

// Reload loads the model's files again, as a new model. It leaves m open.
func (m *Model) Reload(ctx context.Context) (*Model, error) { return m.reload(ctx) }

// ResidentBytes returns how much of the budget the model's weights and tokenizer take at the moment.
func (m *Model) ResidentBytes() int64 { return m.program.WeightBytes() + m.tableBytes.Load() }

// Close fails the calls that are under way with ebb.ErrClosed, and frees all that the model holds.
// Closing the runtime closes the model too. Closing twice is harmless.
func (m *Model) Close() error {
	return errors.Join(m.closer.Close(), m.program.Close())
}

// require fails unless the model is of one of the kinds that can do a job.
func (m *Model) require(job string, kinds ...Kind) error {
	if slices.Contains(kinds, m.kind) {
		return nil
	}
	can := map[Kind]string{Embedder: "embeds", Reranker: "reranks", Classifier: "classifies whole texts", Tagger: "finds entities"}
	return fmt.Errorf("%w: %s cannot %s, it %s", ErrWrongKind, m.name, job, can[m.kind])
}
