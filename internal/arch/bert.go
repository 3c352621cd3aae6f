package arch

func init() {
	families["bert"] = &family{
		prefix: "bert.", defaults: bertDefaults, encode: encodeBERT,
		textHead: firstTokenHead("pooler.dense", "tanh", "classifier"), tokenHead: classifier,
	}
}

const bertDefaults = `{"vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
	"intermediate_size": 3072, "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12}`

var bertLayers = layerNames{
	layer: "encoder.layer", query: "attention.self.query", key: "attention.self.key", value: "attention.self.value",
	merge: "attention.output.dense", normOfAttention: "attention.output.LayerNorm",
	up: "intermediate.dense", down: "output.dense", normOfOutput: "output.LayerNorm",
}

func encodeBERT(b *builder) value { return b.layers(b.embeddings(true), bertLayers, nil) }

// embeddings adds up the learned vectors of each token's id, position and, if the family has them, type.
func (b *builder) embeddings(hasTypes bool) value {
	c := b.Config
	x := b.lookUp("embeddings.word_embeddings", c.Vocabulary, b.ids)
	if hasTypes {
		b.typeCount = c.Types
		x = b.do("Add", x, b.lookUp("embeddings.token_type_embeddings", c.Types, b.types))
	}
	x = b.do("Add", x, b.lookUp("embeddings.position_embeddings", c.Positions, b.positions))
	return b.dropout(b.norm("embeddings.LayerNorm", x, true))
}
