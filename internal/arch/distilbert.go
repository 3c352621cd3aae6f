package arch

// DistilBERT is BERT without token types, and with other names for its settings and weights.

func init() {
	families["distilbert"] = &family{
		prefix: "distilbert.",
		defaults: `{"vocab_size": 30522, "dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072, "activation": "gelu",
			"max_position_embeddings": 512}`,
		encode:   func(b *builder) value { return b.layers(b.embeddings(false), distilBERTLayers, nil) },
		textHead: firstTokenHead("pre_classifier", "relu", "classifier"), tokenHead: classifier,
	}
}

var distilBERTLayers = layerNames{
	layer: "transformer.layer", query: "attention.q_lin", key: "attention.k_lin", value: "attention.v_lin",
	merge: "attention.out_lin", normOfAttention: "sa_layer_norm", up: "ffn.lin1", down: "ffn.lin2", normOfOutput: "output_layer_norm",
}

type distilBERTSettings struct {
	Dim              int    `json:"dim"`
	NLayers          int    `json:"n_layers"`
	NHeads           int    `json:"n_heads"`
	HiddenDim        int    `json:"hidden_dim"`
	DistilActivation string `json:"activation"`
}

func (c *Config) adoptDistilBERTNames() {
	if c.ModelType == "distilbert" {
		c.Hidden, c.Layers, c.Heads, c.Intermediate = c.Dim, c.NLayers, c.NHeads, c.HiddenDim
		c.Activation, c.Epsilon = c.DistilActivation, 1e-12
	}
}
