package text

import (
	"fmt"
	"maps"
	"slices"
)

// An Option changes how one call treats its texts.
type Option func(*options)

type options struct {
	prompt, promptName *string
	maxTokens          int
	dimension          int
	normalize          *bool
	specialAsText      bool
	refuseLong         bool
	windows            bool
	overlap            int
}

// WithPrompt puts a prompt before each text, in place of the model's default prompt. It applies to an [Embedder].
func WithPrompt(prompt string) Option {
	return func(o *options) { o.prompt, o.promptName = &prompt, nil }
}

// WithPromptName is like [WithPrompt] for one of [Model.Prompts], such as "query".
func WithPromptName(name string) Option {
	return func(o *options) { o.prompt, o.promptName = nil, &name }
}

// WithMaxTokens replaces [Model.MaxTokens]. It cannot exceed the number of positions that the model has.
func WithMaxTokens(count int) Option { return func(o *options) { o.maxTokens = count } }

// WithWindows reads all of a long text, in windows that each repeat that many tokens of the one before.
// Without it, a text loses the tokens beyond the limit, and its result says so.
func WithWindows(overlap int) Option {
	return func(o *options) { o.windows, o.refuseLong, o.overlap = true, false, overlap }
}

// WithoutTruncation fails with [ErrTooLong] for a text that would lose tokens.
func WithoutTruncation() Option { return func(o *options) { o.windows, o.refuseLong = false, true } }

// WithSpecialAsText reads special tokens in a text, such as "[SEP]", as ordinary characters. Use it for texts from users.
func WithSpecialAsText() Option { return func(o *options) { o.specialAsText = true } }

// WithNormalize says whether vectors are scaled to unit length. By default the model's files decide.
func WithNormalize(on bool) Option { return func(o *options) { o.normalize = &on } }

// WithDimension keeps only the first elements of each vector, before it is normalized. That suits models that were
// trained for it, as Matryoshka models are.
func WithDimension(length int) Option { return func(o *options) { o.dimension = length } }

// resolve applies a call's options, checks them, and fills in the model's defaults.
func (m *Model) resolve(list []Option) (*options, error) {
	o := &options{maxTokens: m.maxTokens, dimension: m.Dimension(), normalize: &m.sentence.Normalizes}
	for _, option := range list {
		option(o)
	}
	name := m.sentence.DefaultPrompt
	if o.promptName != nil {
		name = *o.promptName
	}
	prompt, found := m.sentence.Prompts[name]
	switch {
	case o.promptName != nil && !found:
		return nil, fmt.Errorf("%w: %s has no prompt %q, only %q", ErrInput, m.name, name, slices.Sorted(maps.Keys(m.sentence.Prompts)))
	case o.prompt != nil && m.kind != Embedder:
		return nil, fmt.Errorf("%w: only a model that embeds takes a prompt", ErrInput)
	case o.maxTokens < 1:
		return nil, fmt.Errorf("%w: the limit of %d tokens is not positive", ErrInput, o.maxTokens)
	case m.encoder.MaxTokens > 0 && o.maxTokens > m.encoder.MaxTokens:
		return nil, fmt.Errorf("%w: %s has positions for %d tokens, and not for %d", ErrInput, m.name, m.encoder.MaxTokens, o.maxTokens)
	case o.dimension != m.Dimension() && (o.dimension < 1 || o.dimension > m.Dimension()):
		return nil, fmt.Errorf("%w: %s has vectors of %d elements, which cannot be cut to %d", ErrInput, m.name, m.Dimension(), o.dimension)
	}
	if o.prompt == nil {
		o.prompt = &prompt
	}
	return o, nil
}
