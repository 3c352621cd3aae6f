package arch

// Qwen2 is Llama with biases for the queries, keys and values. Qwen3 has a norm for each head of the queries and keys
// instead. Both can give their later layers a sliding window.

const qwenDefaults = `"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
	"num_attention_heads": 32, "num_key_value_heads": 32, "hidden_act": "silu", "max_position_embeddings": 32768,
	"rms_norm_eps": 1e-6, "rope_theta": 10000, "sliding_window": 4096, "max_window_layers": 28`

func init() {
	decoderFamilies["qwen2"] = &decoderFamily{
		defaults: `{` + qwenDefaults + `}`, names: &llamaNames, architecture: "qwen2",
		configure: func(c *DecoderConfig, s *decoderSettings) error {
			c.queryKeyValueBias = true
			return configureQwen(c, s)
		},
	}
	decoderFamilies["qwen3"] = &decoderFamily{
		defaults: `{"head_dim": 128, ` + qwenDefaults + `}`, names: llamaNames.withHeadNorms(), architecture: "qwen3",
		configure: func(c *DecoderConfig, s *decoderSettings) error {
			c.queryKeyValueBias, c.mergeBias = s.AttentionBias, s.AttentionBias
			return configureQwen(c, s)
		},
	}
}

type qwenSettings struct {
	UsesWindow bool `json:"use_sliding_window"`
	FullLayers int  `json:"max_window_layers"`
}

func configureQwen(c *DecoderConfig, s *decoderSettings) error {
	if !s.UsesWindow {
		s.Window = nil
	}
	if err := c.slide(s, func(layer int) bool { return layer >= s.FullLayers }); err != nil {
		return err
	}
	return c.readCommonRope(s)
}

func (n decoderNames) withHeadNorms() *decoderNames {
	n.queryNorm, n.keyNorm = part{"self_attn.q_norm", "attn_q_norm"}, part{"self_attn.k_norm", "attn_k_norm"}
	return &n
}
