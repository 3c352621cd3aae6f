package arch

import "fmt"

// RoBERTa is BERT with other positions and another head. XLM-RoBERTa and CamemBERT differ from it only in their tokenizers.

func init() {
	roberta := &family{
		prefix: "roberta.",
		defaults: `{"vocab_size": 50265, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
			"hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "pad_token_id": 1}`,
		encode: func(b *builder) value {
			b.countFromPadding()
			return encodeBERT(b)
		},
		textHead: robertaHead, tokenHead: classifier,
	}
	families["roberta"], families["xlm-roberta"], families["camembert"] = roberta, roberta, roberta
}

var robertaHead = firstTokenHead("classifier.dense", "tanh", "classifier.out_proj")

// countFromPadding makes positions start after the id of the padding token, which leaves fewer of them for a text.
func (b *builder) countFromPadding() {
	c := b.Config
	b.countsFromPadding, b.MaxTokens = true, c.Positions-c.Padding-1
	if c.Padding < 0 || b.MaxTokens < 1 {
		b.fail(fmt.Errorf("its pad_token_id %d does not suit %d positions", c.Padding, c.Positions))
	}
}
