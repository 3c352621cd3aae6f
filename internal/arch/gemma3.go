package arch

import (
	"encoding/json"
	"fmt"
	"math"
)

// Gemma 3 has a norm after each block as well as before it, and one for each head of the queries and keys. Most of its
// layers have a sliding window, and those rotate at rates of their own. Of a model that takes pictures, only the text
// part is read. As in transformers and llama.cpp, attn_logit_softcapping has no effect.

func init() {
	names := llamaNames.withHeadNorms()
	names.afterAttention = part{"post_attention_layernorm", "post_attention_norm"}
	names.beforeFeedForward = part{"pre_feedforward_layernorm", "ffn_norm"}
	names.afterFeedForward = part{"post_feedforward_layernorm", "post_ffw_norm"}
	text := decoderFamily{
		defaults: `{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
			"num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
			"rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 10000, "query_pre_attn_scalar": 256, "sliding_window": 4096,
			"sliding_window_pattern": 6, "tie_word_embeddings": true, "eos_token_id": 1}`,
		names: names, gainsLessOne: true, scalesEmbeddings: true, configure: configureGemma3,
	}
	withPictures := text
	withPictures.takesPictures = true
	withPictures.configure = func(c *DecoderConfig, s *decoderSettings) error {
		s.LogitCap = 0 // transformers applies it only in a model without pictures
		return configureGemma3(c, s)
	}
	text.architecture, text.configureGGUF = "gemma3", configureGemma3GGUF
	decoderFamilies["gemma3_text"], decoderFamilies["gemma3"] = &text, &withPictures
}

type gemma3Settings struct {
	GemmaActivation string  `json:"hidden_activation"`
	SlidingTheta    float64 `json:"rope_local_base_freq"`
	QueryScalar     float64 `json:"query_pre_attn_scalar"`
	FullEvery       int     `json:"sliding_window_pattern"`
	LogitCap        float64 `json:"final_logit_softcapping"`
	Bidirectional   bool    `json:"use_bidirectional_attention"`
}

func configureGemma3(c *DecoderConfig, s *decoderSettings) (err error) {
	c.activation, c.scale, c.logitCap = s.GemmaActivation, 1/math.Sqrt(s.QueryScalar), s.LogitCap
	c.queryKeyValueBias, c.mergeBias = s.AttentionBias, s.AttentionBias
	switch {
	case s.Bidirectional:
		return notImplemented("use_bidirectional_attention", true)
	case s.FullEvery < 1:
		return notImplemented("sliding_window_pattern", s.FullEvery)
	}
	var byLayer map[string]json.RawMessage
	if s.RopeParameters != nil {
		if err := json.Unmarshal(s.RopeParameters, &byLayer); err != nil {
			return fmt.Errorf("its rope_parameters: %w", err)
		}
	}
	if len(byLayer) > 0 && byLayer[fullAttention] == nil && byLayer[slidingAttention] == nil {
		return fmt.Errorf("its rope_parameters have neither %s nor %s", fullAttention, slidingAttention)
	}
	c.rope, err = s.readRope(s.RopeTheta, byLayer[fullAttention], s.RopeScaling)
	if err != nil {
		return err
	}
	c.slidingRope, err = s.readRope(s.SlidingTheta, byLayer[slidingAttention])
	if err != nil {
		return err
	}
	return c.slide(s, slidesBetween(s.FullEvery))
}

// slidesBetween returns the rule by which every nth layer sees all positions.
func slidesBetween(n int) func(layer int) bool {
	return func(layer int) bool { return (layer+1)%n != 0 }
}

func configureGemma3GGUF(c *DecoderConfig, m *ggufSettings) {
	const pattern = "attention.sliding_window_pattern"
	c.activation, c.logitCap = "gelu_pytorch_tanh", m.number("final_logit_softcapping", 0)
	c.slidingRope = &ropeSettings{Theta: m.number("rope.freq_base_swa", 10000)}
	if slides := m.list(pattern); len(slides) > 1 {
		c.slides = func(layer int) bool { return slides[layer%len(slides)] != 0 }
	} else {
		c.slides = slidesBetween(max(m.whole(pattern, 6), 1))
	}
	// GGUF has no key for query_pre_attn_scalar. It is the size of a head in all models but the one with 62 layers.
	if c.Layers == 62 && c.scale == 0 {
		c.scale = math.Sqrt(float64(c.Heads) / float64(c.Hidden))
	}
}
