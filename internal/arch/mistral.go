package arch

// Mistral is Llama with a sliding window. Its GGUF files call it llama.

func init() {
	decoderFamilies["mistral"] = &decoderFamily{
		defaults: `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
			"num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 10000,
			"sliding_window": 4096, "eos_token_id": 2}`,
		names: &llamaNames,
		configure: func(c *DecoderConfig, s *decoderSettings) error {
			if err := c.slide(s, everyLayer); err != nil {
				return err
			}
			return c.readCommonRope(s)
		},
	}
}
