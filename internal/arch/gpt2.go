package arch

import "cmp"

// GPT-2 has learned positions, layer norms, biases everywhere, one matrix for the queries, keys and values, and no gate.

func init() {
	decoderFamilies["gpt2"] = &decoderFamily{
		defaults: `{"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12, "activation_function": "gelu_new",
			"layer_norm_epsilon": 1e-5, "scale_attn_weights": true, "tie_word_embeddings": true, "eos_token_id": 50256}`,
		names: &gpt2Names, architecture: "gpt2", layerNorm: true, transposed: true, configure: configureGPT2,
		configureGGUF: func(c *DecoderConfig, _ *ggufSettings) { c.activation, c.rope = "gelu_new", nil },
	}
}

var gpt2Names = decoderNames{
	prefix: "transformer.", layers: "h",
	tokens: part{"wte", "token_embd"}, positions: part{"wpe", "position_embd"}, finalNorm: part{"ln_f", "output_norm"},
	beforeAttention: part{"ln_1", "attn_norm"}, queryKeyValue: []part{{"attn.c_attn", "attn_qkv"}}, merge: part{"attn.c_proj", "attn_output"},
	beforeFeedForward: part{"ln_2", "ffn_norm"}, gateUp: []part{{"mlp.c_fc", "ffn_up"}}, down: part{"mlp.c_proj", "ffn_down"},
}

type gpt2Settings struct {
	GPT2Positions  int     `json:"n_positions"`
	GPT2Hidden     int     `json:"n_embd"`
	GPT2Layers     int     `json:"n_layer"`
	GPT2Heads      int     `json:"n_head"`
	GPT2Inner      int     `json:"n_inner"`
	GPT2Activation string  `json:"activation_function"`
	GPT2Epsilon    float32 `json:"layer_norm_epsilon"`
	Scales         bool    `json:"scale_attn_weights"`
	ScalesByLayer  bool    `json:"scale_attn_by_inverse_layer_idx"`
	CrossAttention bool    `json:"add_cross_attention"`
	// Pruned lists, for each layer, the heads that were removed.
	Pruned map[string][]int `json:"pruned_heads"`
}

func configureGPT2(c *DecoderConfig, s *decoderSettings) error {
	// transformers takes the common names of these four as well.
	c.Positions, c.Hidden = cmp.Or(c.Positions, s.GPT2Positions), cmp.Or(c.Hidden, s.GPT2Hidden)
	c.Layers, c.Heads = cmp.Or(c.Layers, s.GPT2Layers), cmp.Or(c.Heads, s.GPT2Heads)
	c.KeyHeads, c.HeadSize, c.Intermediate = c.Heads, c.Hidden/max(c.Heads, 1), cmp.Or(s.GPT2Inner, 4*c.Hidden)
	c.activation, c.epsilon, c.scaleByLayer = s.GPT2Activation, s.GPT2Epsilon, s.ScalesByLayer
	c.queryKeyValueBias, c.mergeBias, c.feedForwardBias = true, true, true
	if !s.Scales {
		c.scale = 1
	}
	switch {
	case s.CrossAttention:
		return notImplemented("add_cross_attention", true)
	case len(s.Pruned) > 0:
		return notImplemented("pruned_heads", s.Pruned)
	}
	return nil
}
