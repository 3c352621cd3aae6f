package text

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/text/chat"
	"github.com/ebb/ebb/text/internal/generate"
	"github.com/ebb/ebb/tokenizer"
)

// Generator is a language model with its tokenizer and its chat template. It is safe for concurrent use, and computes
// the tokens of all its callers in shared steps. The same request and seed give the same tokens whatever else is
// running, and in any budget.
type Generator struct {
	name     string
	reload   func(context.Context) (*Generator, error)
	model    generate.Model
	engine   *generate.Engine
	adapters []string
	template func() (*chat.Template, error)
	// closer stops the engine and frees the tables, with the runtime at the latest.
	closer     *run.Graph
	tableBytes atomic.Int64
}

// Family returns the model_type of the model's configuration, such as "llama".
func (g *Generator) Family() string { return g.model.Config.Family }

// ContextLength returns the most tokens that a prompt and its answer may have together. The budget may hold fewer: see [Generator.Plan].
func (g *Generator) ContextLength() int { return g.model.Config.Positions }

// Tokenizer returns the model's tokenizer, which closes with the model.
func (g *Generator) Tokenizer() *tokenizer.Tokenizer { return g.model.Tokenizer }

// Template returns the model's chat template. A model whose template is missing or broken can still continue a text.
func (g *Generator) Template() (*chat.Template, error) { return g.template() }

// Adapters returns the names that [Request.Adapter] can have.
func (g *Generator) Adapters() []string { return slices.Clone(g.adapters) }

// Sampling returns the settings that the model's files suggest. Where they are silent, the temperature is 1 and the rest are off.
func (g *Generator) Sampling() Sampling {
	given := g.model.Config.Sampling
	return Sampling{
		Temperature: valueOr(given.Temperature, 1), TopK: max(valueOr(given.TopK, 0), 0), TopP: valueOr(given.TopP, 1),
		MinP: valueOr(given.MinP, 0), RepetitionPenalty: valueOr(given.RepetitionPenalty, 1),
	}
}

func valueOr[T any](value *T, otherwise T) T {
	if value == nil {
		return otherwise
	}
	return *value
}

// GeneratorStats is a snapshot of a [Generator].
type GeneratorStats struct {
	// Running requests have pages. Waiting ones wait for their turn, and Paused ones for their callers to read.
	Running, Waiting, Paused int
	// Pages hold keys and values. Those that are only cached can be evicted at any time.
	PagesInUse, PagesCached int
	BytesInUse, BytesCached int64
	// These count tokens since the model was loaded: those of prompts that were computed, and that were found in the
	// cache, those that were computed again because their pages had been evicted, and those of answers.
	PromptTokens, CachedTokens, RecomputedTokens, GeneratedTokens int64
	// GaveWay counts how often a request gave up its pages for older ones, and Steps how often the model has run.
	GaveWay, Steps int64
}

// Stats returns the generator's current figures. It also works after Close.
func (g *Generator) Stats() GeneratorStats { return GeneratorStats(g.engine.Stats()) }

// GenerationPlan says what a budget holds of a [Generator], if nothing else uses it. Sizes are in bytes.
type GenerationPlan struct {
	// MinBudget is the smallest budget that generates at all.
	Budget, MinBudget int64
	ContextLength     int
	// MaxTokens is the most tokens of a prompt and its answer that the budget holds, up to ContextLength.
	// ResidentTokens is the most that it holds without streaming weights.
	MaxTokens, ResidentTokens int
	// CacheTokens is how many tokens all requests together can have without streaming weights.
	CacheTokens int64
	// TableBytes is for the tokenizer and the graph, and WorkingBytes for a step's activations and logits.
	WeightBytes, TableBytes, WorkingBytes int64
	// TokenBytes is the size of a token's keys and values.
	TokenBytes int64
	// StreamedBytes is how much of the weights is read from the file for each token of a short answer.
	StreamedBytes int64
}

// Plan returns what a budget of that many bytes holds, or the runtime's own if that is 0. It runs nothing.
func (g *Generator) Plan(ctx context.Context, budget int64) (*GenerationPlan, error) {
	plan, err := g.engine.Plan(ctx, budget)
	return (*GenerationPlan)(plan), err
}

// Warning returns a sentence that says what streaming will cost, if the runtime's budget does not hold the weights,
// and otherwise "". It takes less time than [Generator.Plan].
func (g *Generator) Warning(ctx context.Context) (string, error) {
	weights, streamed, err := g.engine.Streaming(ctx)
	return (&GenerationPlan{WeightBytes: weights, StreamedBytes: streamed}).Warning(), err
}

// Warning returns a sentence that says what streaming will cost, or "" if the budget holds the weights.
func (p *GenerationPlan) Warning() string {
	if p.StreamedBytes == 0 {
		return ""
	}
	const bytesPerMillisecond = 1e6
	return fmt.Sprintf("The budget does not hold the %s of weights, so each token reads %s of them from the file again: at 1 GB/s, that adds %.0f ms to it.",
		humanize.IBytes(uint64(p.WeightBytes)), humanize.IBytes(uint64(p.StreamedBytes)), float64(p.StreamedBytes)/bytesPerMillisecond)
}

// Verify fails if a file of the model's weights has been written to since it was loaded.
func (g *Generator) Verify() error { return g.model.Program.Verify() }

// Reload loads the model's files again, as a new generator with the same options. It leaves g open.
func (g *Generator) Reload(ctx context.Context) (*Generator, error) { return g.reload(ctx) }

// ResidentBytes returns how much of the budget the model's weights and tokenizer take at the moment.
func (g *Generator) ResidentBytes() int64 { return g.model.Program.WeightBytes() + g.tableBytes.Load() }

// Close fails the requests that are under way with ebb.ErrClosed, and frees all that the generator holds.
// Closing the runtime closes the generator too. Closing twice is harmless.
func (g *Generator) Close() error {
	return errors.Join(g.closer.Close(), g.model.Program.Close())
}
