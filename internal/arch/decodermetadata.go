package arch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/gguf"
)

// ggufSettings reads the keys that start with a prefix. It keeps its first error.
type ggufSettings struct {
	gguf.Metadata
	prefix string
	err    error
}

// setting returns a key's value, or nil if there is none.
func setting[T any](m *ggufSettings, key string, read func(string) (T, error)) *T {
	if !m.Has(m.prefix + key) {
		return nil
	}
	v, err := read(m.prefix + key)
	m.err = cmp.Or(m.err, err)
	return &v
}

func (m *ggufSettings) number(key string, fallback float64) float64 {
	return valueOr(setting(m, key, m.Float), fallback)
}

func (m *ggufSettings) list(key string) []int { return valueOr(setting(m, key, m.Ints), nil) }

// whole reads a number that the format also allows to be given for each layer.
func (m *ggufSettings) whole(key string, fallback int) int {
	numbers := slices.Compact(m.list(key))
	if len(numbers) > 1 {
		m.err = cmp.Or(m.err, fmt.Errorf("its %s differs between layers, which is not implemented", m.prefix+key))
	}
	return append(numbers, fallback)[0]
}

func (m *ggufSettings) required(key string) int {
	if !m.Has(m.prefix + key) {
		m.err = cmp.Or(m.err, fmt.Errorf("its %s is missing", m.prefix+key))
	}
	return m.whole(key, 0)
}

// refuseUnless refuses a key that has any other value than the one that is implemented.
func (m *ggufSettings) refuseUnless(key string, implemented float64) {
	for _, v := range valueOr(setting(m, key, m.Floats), nil) {
		if v != implemented {
			m.err = cmp.Or(m.err, notImplemented(m.prefix+key, v))
		}
	}
}

func familyOfArchitecture(architecture string) (modelType string, err error) {
	var known []string
	for modelType, f := range decoderFamilies {
		if f.architecture == "" {
			continue
		}
		if f.architecture == architecture {
			return modelType, nil
		}
		known = append(known, f.architecture)
	}
	slices.Sort(known)
	return "", fmt.Errorf("its architecture %q is not one of %s", architecture, strings.Join(known, ", "))
}

func (s *ggufWeights) readConfig(metadata gguf.Metadata) error {
	architecture, err := metadata.String("general.architecture")
	if err != nil {
		return err
	}
	modelType, err := familyOfArchitecture(architecture)
	if err != nil {
		return err
	}
	m, f := &ggufSettings{Metadata: metadata, prefix: architecture + "."}, decoderFamilies[modelType]
	tokens := s.tensors[f.names.tokens.gguf+".weight"]
	if len(tokens.Shape) != 2 {
		return fmt.Errorf("it has no matrix %q", f.names.tokens.gguf+".weight")
	}
	c := &DecoderConfig{
		Family: modelType, Vocabulary: tokens.Shape[0], Hidden: m.required("embedding_length"), Layers: m.required("block_count"),
		Positions: m.required("context_length"), Heads: m.required("attention.head_count"), Intermediate: m.required("feed_forward_length"),
		family: f, activation: "silu", tied: true, scale: m.number("attention.scale", 0),
		window: m.whole("attention.sliding_window", 0), slides: everyLayer, rope: m.rope(),
	}
	s.config = c
	c.KeyHeads, c.HeadSize = m.whole("attention.head_count_kv", c.Heads), m.whole("attention.key_length", c.Hidden/max(c.Heads, 1))
	m.refuseUnless("attention.value_length", float64(c.HeadSize))
	m.refuseUnless("rope.dimension_count", float64(c.HeadSize))
	m.refuseUnless("attention.causal", 1)
	for _, key := range []string{"expert_count", "attention.max_alibi_bias", "attention.clamp_kqv", "rope.scaling.yarn_log_multiplier"} {
		m.refuseUnless(key, 0)
	}
	m.readEpsilon(c)
	if f.configureGGUF != nil {
		f.configureGGUF(c, m)
	}
	m.readGeneration(c)
	if m.err != nil {
		return m.err
	}
	if err := s.readRopeDivisors(); err != nil {
		return err
	}
	return c.finish()
}

func (m *ggufSettings) readEpsilon(c *DecoderConfig) {
	key := "attention.layer_norm_rms_epsilon"
	if c.family.layerNorm {
		key = "attention.layer_norm_epsilon"
	}
	epsilon, err := m.Float(m.prefix + key)
	c.epsilon, m.err = float32(epsilon), cmp.Or(m.err, err)
}

func (m *ggufSettings) rope() *ropeSettings {
	r := &ropeSettings{
		Type: valueOr(setting(m, "rope.scaling.type", m.String), "linear"), Theta: m.number("rope.freq_base", 10000),
		Factor:            cmp.Or(m.number("rope.scaling.factor", 0), m.number("rope.scale_linear", 0), 1),
		OriginalPositions: m.number("rope.scaling.original_context_length", 0),
		BetaFast:          m.number("rope.scaling.yarn_beta_fast", 0), BetaSlow: m.number("rope.scaling.yarn_beta_slow", 0),
		AttentionFactor: setting(m, "rope.scaling.yarn_attn_factor", m.Float),
	}
	m.refuseUnless("rope.scaling.attn_factor", 1)
	if r.Type == "none" {
		r.Type = "default"
	}
	return r
}

func (m *ggufSettings) readGeneration(c *DecoderConfig) {
	m.prefix = "tokenizer.ggml."
	for _, key := range []string{"eos_token_id", "eot_token_id", "eom_token_id", "eos_token_ids"} {
		for _, id := range m.list(key) {
			if id >= 0 && id < c.Vocabulary && !slices.Contains(c.EndTokens, int32(id)) {
				c.EndTokens = append(c.EndTokens, int32(id))
			}
		}
	}
	m.prefix = "general.sampling."
	c.Sampling = Sampling{
		Temperature: setting(m, "temp", m.Float), TopP: setting(m, "top_p", m.Float), MinP: setting(m, "min_p", m.Float),
		RepetitionPenalty: setting(m, "penalty_repeat", m.Float), TopK: setting(m, "top_k", m.Int),
	}
}
