package arch

// Llama has the common blocks: RMS norms before attention and before a gated feed-forward block, and rotary positions.

func init() {
	decoderFamilies["llama"] = &decoderFamily{
		defaults: `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
			"hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000, "eos_token_id": 2}`,
		names: &llamaNames, architecture: "llama", pairsInGGUF: true,
		configure: func(c *DecoderConfig, s *decoderSettings) error {
			c.queryKeyValueBias, c.mergeBias, c.feedForwardBias = s.AttentionBias, s.AttentionBias, s.MLPBias
			return c.readCommonRope(s)
		},
	}
}

var llamaNames = decoderNames{
	prefix: "model.", layers: "layers",
	tokens: part{"embed_tokens", "token_embd"}, finalNorm: part{"norm", "output_norm"},

	beforeAttention: part{"input_layernorm", "attn_norm"},
	queryKeyValue:   []part{{"self_attn.q_proj", "attn_q"}, {"self_attn.k_proj", "attn_k"}, {"self_attn.v_proj", "attn_v"}},
	merge:           part{"self_attn.o_proj", "attn_output"},

	beforeFeedForward: part{"post_attention_layernorm", "ffn_norm"},
	gateUp:            []part{{"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}},
	down:              part{"mlp.down_proj", "ffn_down"},
}
