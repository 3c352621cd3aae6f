package arch

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// ModernBERT normalizes before each block, has rotary positions and a gated feed-forward block, and limits most
// layers' attention to a window.

const modernBERT, fullAttention, slidingAttention = "modernbert", "full_attention", "sliding_attention"

func init() {
	families[modernBERT] = &family{
		prefix: "model.",
		defaults: `{"vocab_size": 50368, "hidden_size": 768, "num_hidden_layers": 22, "num_attention_heads": 12, "intermediate_size": 1152,
			"hidden_activation": "gelu", "max_position_embeddings": 8192, "norm_eps": 1e-5, "global_attn_every_n_layers": 3,
			"local_attention": 128, "global_rope_theta": 160000, "local_rope_theta": 10000, "classifier_pooling": "cls", "classifier_activation": "gelu"}`,
		encode:    encodeModernBERT,
		textHead:  func(b *builder, tokens value) value { return modernBERTHead(b, b.pool(tokens, b.Config.HeadPooling)) },
		tokenHead: modernBERTHead,
	}
}

type modernBERTSettings struct {
	ModernActivation string         `json:"hidden_activation"`
	NormEpsilon      float32        `json:"norm_eps"`
	NormBias         bool           `json:"norm_bias"`
	AttentionBias    bool           `json:"attention_bias"`
	MLPBias          bool           `json:"mlp_bias"`
	HeadBias         bool           `json:"classifier_bias"`
	HeadPooling      string         `json:"classifier_pooling"`
	HeadActivation   string         `json:"classifier_activation"`
	Window           int            `json:"local_attention"` // counts both sides
	FullEvery        int            `json:"global_attn_every_n_layers"`
	FullTheta        float64        `json:"global_rope_theta"`
	SlidingTheta     float64        `json:"local_rope_theta"`
	RotaryScaling    map[string]any `json:"rope_scaling"`
	// Since version 5, transformers writes these two instead of the four above.
	LayerTypes []string `json:"layer_types"`
	Rotary     map[string]struct {
		Type  string  `json:"rope_type"`
		Theta float64 `json:"rope_theta"`
	} `json:"rope_parameters"`
}

func (c *Config) adoptModernBERTNames() {
	if c.ModelType == modernBERT {
		c.Activation, c.Epsilon = c.ModernActivation, c.NormEpsilon
		c.FullTheta, c.SlidingTheta = cmp.Or(c.Rotary[fullAttention].Theta, c.FullTheta), cmp.Or(c.Rotary[slidingAttention].Theta, c.SlidingTheta)
	}
}

func (c *Config) unsupportedInModernBERT() error {
	for _, kind := range c.LayerTypes {
		if kind != fullAttention && kind != slidingAttention {
			return notImplemented("layer_types", kind)
		}
	}
	for _, rotary := range c.Rotary {
		if cmp.Or(rotary.Type, "default") != "default" {
			return notImplemented("rope_type", rotary.Type)
		}
	}
	switch {
	case c.RotaryScaling != nil:
		return notImplemented("rope_scaling", c.RotaryScaling)
	case c.Task() == TextLabels && c.HeadPooling != "cls" && c.HeadPooling != "mean":
		return notImplemented("classifier_pooling", c.HeadPooling)
	case c.Task() != Vectors && activations[c.HeadActivation] == nil:
		return notImplemented("classifier_activation", c.HeadActivation)
	case c.Window < 2:
		return notImplemented("local_attention", c.Window)
	case c.FullEvery < 1:
		return notImplemented("global_attn_every_n_layers", c.FullEvery)
	case c.LayerTypes != nil && len(c.LayerTypes) != c.Layers:
		return fmt.Errorf("it has %d layer_types for %d layers", len(c.LayerTypes), c.Layers)
	}
	return nil
}

func encodeModernBERT(b *builder) value {
	c := b.Config
	x := b.dropout(b.norm("embeddings.norm", b.lookUp("embeddings.tok_embeddings", c.Vocabulary, b.ids), c.NormBias))
	if b.err != nil { // the width is not to be trusted
		return x
	}
	rotateFull, rotateSliding := b.rotary(c.FullTheta), b.rotary(c.SlidingTheta)
	for i := 0; i < c.Layers && b.err == nil; i++ {
		at, normed, rotate, window := numbered("layers", i), x, rotateFull, 0
		if c.LayerTypes == nil && i%c.FullEvery != 0 || c.LayerTypes != nil && c.LayerTypes[i] == slidingAttention {
			rotate, window = rotateSliding, min(c.Window/2, c.Positions)
		}
		if i > 0 {
			normed = b.norm(at+"attn_norm", x, c.NormBias)
		}
		qkv := b.linearParts(at+"attn.Wqkv", normed, c.Hidden, c.Hidden, 3, c.AttentionBias)
		mixed := b.attend(rotate(qkv[0]), rotate(qkv[1]), qkv[2], nil, window)
		x = b.do("Add", b.linearParts(at+"attn.Wo", mixed, c.Hidden, c.Hidden, 1, c.AttentionBias)[0], x)
		inner := b.linearParts(at+"mlp.Wi", b.norm(at+"mlp_norm", x, c.NormBias), c.Hidden, c.Intermediate, 2, c.MLPBias)
		gated := b.do("Mul", b.activate(c.Activation, inner[0]), inner[1])
		x = b.do("Add", b.linearParts(at+"mlp.Wo", gated, c.Intermediate, c.Hidden, 1, c.MLPBias)[0], x)
	}
	return b.norm("final_norm", x, c.NormBias)
}

func modernBERTHead(b *builder, x value) value {
	c := b.Config
	x = b.activate(c.HeadActivation, b.linearParts("head.dense", x, c.Hidden, c.Hidden, 1, c.HeadBias)[0])
	return classifier(b, b.norm("head.norm", x, c.NormBias))
}

// rotary returns a function that rotates each head of the queries or keys by angles that grow with the token's position.
func (b *builder) rotary(theta float64) func(x value) value {
	c := b.Config
	rates := make([]float32, c.Hidden/c.Heads/2)
	for i := range rates {
		rates[i] = 1 / float32(math.Pow(theta, float64(i)/float64(len(rates))))
	}
	positions := b.do("Reshape", b.cast(b.positions, tensor.Float32), op.Ints(1, -1, 1))
	angles := b.do("Mul", positions, b.constant(weight.FromDense("rotary rates", tensor.Vector(rates...))))
	cos, sin := b.do("Cos", angles), b.do("Sin", angles)
	return func(x value) value {
		return b.Graph.Add("RotaryEmbedding", graph.Of("num_heads", c.Heads), b.do("Unsqueeze", x, op.Ints(0)), cos, sin)
	}
}
