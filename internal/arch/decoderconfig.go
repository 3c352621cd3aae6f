package arch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// GenerationFile has a language model's end tokens and default sampling.
const GenerationFile = "generation_config.json"

// These limits bound what a configuration can make ebb allocate before any weight has been checked against it.
const (
	maxDecoderLayers = 1 << 10
	maxHeadSize      = 1 << 12
	maxDecoderSize   = 1 << 30
)

// DecoderConfig is what a language model's config.json or GGUF metadata says.
type DecoderConfig struct {
	// Family is the model_type.
	Family                     string
	Vocabulary, Hidden, Layers int
	// Positions is the most tokens that a sequence may have.
	Positions int
	// Each of KeyHeads heads of keys and values serves Heads/KeyHeads heads of queries.
	Heads, KeyHeads, HeadSize int
	Intermediate              int
	EndTokens                 []int32
	Sampling                  Sampling

	family     *decoderFamily
	activation string
	epsilon    float32
	// window is how many positions a query sees in the layers for which slides is true.
	window int
	slides func(layer int) bool
	// rope is for the layers that see all positions, and slidingRope, unless it is nil, for the others.
	rope, slidingRope *ropeSettings
	// scale multiplies the scores of attention, which are also divided by the layer's number if scaleByLayer is set.
	scale        float64
	scaleByLayer bool
	logitCap     float64 // or 0
	// Which projections have a bias in safetensors. In GGUF, those have one that the file has a tensor for.
	queryKeyValueBias, mergeBias, feedForwardBias bool
	tied                                          bool
}

// Sampling is how a model's publisher suggests choosing tokens. What is nil was not said.
type Sampling struct {
	Temperature       *float64 `json:"temperature"`
	TopP              *float64 `json:"top_p"`
	MinP              *float64 `json:"min_p"`
	RepetitionPenalty *float64 `json:"repetition_penalty"`
	TopK              *int     `json:"top_k"`
}

// decoderHead is the part of config.json that means the same in every family.
type decoderHead struct {
	ModelType     string         `json:"model_type"`
	Architectures []string       `json:"architectures"`
	Quantization  map[string]any `json:"quantization_config"`
	CustomCode    map[string]any `json:"auto_map"`
	// Text has the language model's settings in a model that also takes pictures.
	Text json.RawMessage `json:"text_config"`
}

func (h *decoderHead) generates() bool {
	return slices.ContainsFunc(h.Architectures, func(name string) bool {
		return strings.HasSuffix(name, "ForCausalLM") || strings.HasSuffix(name, "LMHeadModel") ||
			strings.HasSuffix(name, "ForConditionalGeneration") && h.Text != nil
	})
}

// decoderSettings is config.json, by the names that Llama has. A pointer is nil where the file says null.
type decoderSettings struct {
	Vocabulary    int      `json:"vocab_size"`
	Hidden        int      `json:"hidden_size"`
	Layers        int      `json:"num_hidden_layers"`
	Positions     int      `json:"max_position_embeddings"`
	Heads         int      `json:"num_attention_heads"`
	KeyHeads      *int     `json:"num_key_value_heads"`
	HeadSize      *int     `json:"head_dim"`
	Intermediate  int      `json:"intermediate_size"`
	Activation    string   `json:"hidden_act"`
	Epsilon       float32  `json:"rms_norm_eps"`
	AttentionBias bool     `json:"attention_bias"`
	MLPBias       bool     `json:"mlp_bias"`
	Window        *int     `json:"sliding_window"`
	LayerTypes    []string `json:"layer_types"`
	outerSettings
	ropeSpellings
	gpt2Settings
	qwenSettings
	gemma3Settings
}

// outerSettings are those that also count outside a text_config.
type outerSettings struct {
	Tied      bool      `json:"tie_word_embeddings"`
	EndTokens tokenList `json:"eos_token_id"`
}

// A tokenList is written as a list of ids, or as a single one.
type tokenList []int32

func (l *tokenList) UnmarshalJSON(text []byte) error {
	if text[0] != '[' && text[0] != 'n' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]int32)(l))
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

// ReadDecoderConfig reads the configuration of the language model in a folder, and refuses what is not implemented.
func ReadDecoderConfig(folder string) (*DecoderConfig, error) {
	file := filepath.Join(folder, ConfigFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	c, err := parseDecoderConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var generation struct {
		Sampling
		Samples   *bool     `json:"do_sample"`
		EndTokens tokenList `json:"eos_token_id"`
	}
	if err := ReadJSON(filepath.Join(folder, GenerationFile), &generation, true); err != nil {
		return nil, err
	}
	c.Sampling = generation.Sampling
	if !valueOr(generation.Samples, true) {
		c.Sampling.Temperature = new(0.0)
	}
	if len(generation.EndTokens) > 0 {
		c.EndTokens = generation.EndTokens
	}
	return c, nil
}

func parseDecoderConfig(text []byte) (*DecoderConfig, error) {
	var h decoderHead
	if err := json.Unmarshal(text, &h); err != nil {
		return nil, err
	}
	f := decoderFamilies[h.ModelType]
	switch {
	case f == nil:
		return nil, fmt.Errorf("its model_type %q is not one of %s", h.ModelType, decoderFamilyNames())
	case len(h.Architectures) > 0 && !h.generates() && !strings.HasSuffix(h.Architectures[0], "Model"):
		return nil, fmt.Errorf("its architecture %q does not generate text", h.Architectures[0])
	case h.Quantization != nil:
		return nil, notImplemented("quantization_config", h.Quantization["quant_method"])
	case h.CustomCode["AutoModelForCausalLM"] != nil:
		return nil, notImplemented("auto_map", h.CustomCode["AutoModelForCausalLM"])
	}
	s, err := readDecoderSettings(f, text, h.Text)
	if err != nil {
		return nil, err
	}
	c := &DecoderConfig{
		Family: h.ModelType, Vocabulary: s.Vocabulary, Hidden: s.Hidden, Layers: s.Layers, Positions: s.Positions,
		Heads: s.Heads, KeyHeads: valueOr(s.KeyHeads, s.Heads), HeadSize: valueOr(s.HeadSize, s.Hidden/max(s.Heads, 1)),
		Intermediate: s.Intermediate, EndTokens: s.EndTokens,
		family: f, activation: s.Activation, epsilon: s.Epsilon, tied: s.Tied,
	}
	if err := f.configure(c, s); err != nil {
		return nil, err
	}
	return c, c.finish()
}

// readDecoderSettings reads the whole of config.json, or for a family that takes pictures its text_config.
func readDecoderSettings(f *decoderFamily, whole, textConfig []byte) (*decoderSettings, error) {
	s := new(decoderSettings)
	if err := json.Unmarshal([]byte(f.defaults), s); err != nil {
		return nil, err
	}
	if !f.takesPictures {
		return s, json.Unmarshal(whole, s)
	}
	if textConfig == nil {
		return nil, errors.New("it has no text_config")
	}
	if err := json.Unmarshal(textConfig, s); err != nil {
		return nil, err
	}
	return s, json.Unmarshal(whole, &s.outerSettings)
}

// slide gives a window to the layers that layer_types names, or else to those that the family's rule names.
func (c *DecoderConfig) slide(s *decoderSettings, rule func(layer int) bool) error {
	c.window, c.slides = valueOr(s.Window, 0), rule
	if s.Window != nil && c.window < 1 {
		return notImplemented("sliding_window", c.window)
	}
	if s.LayerTypes == nil {
		return nil
	}
	if len(s.LayerTypes) != c.Layers {
		return fmt.Errorf("it has %d layer_types for %d layers", len(s.LayerTypes), c.Layers)
	}
	for _, kind := range s.LayerTypes {
		if kind != fullAttention && kind != slidingAttention {
			return notImplemented("layer_types", kind)
		}
		if kind == slidingAttention && c.window == 0 {
			return fmt.Errorf("its layer_types has %s, but no sliding_window is in use", kind)
		}
	}
	c.slides = func(layer int) bool { return s.LayerTypes[layer] == slidingAttention }
	return nil
}

func everyLayer(int) bool { return true }

// finish checks a configuration, and fills in what follows from the rest.
func (c *DecoderConfig) finish() error {
	sizes := []int{c.Vocabulary, c.Hidden, c.Layers, c.Positions, c.Heads, c.KeyHeads, c.HeadSize, c.Intermediate}
	switch {
	case slices.Min(sizes) < 1 || slices.Max(sizes) > maxDecoderSize || c.Layers > maxDecoderLayers || c.HeadSize > maxHeadSize ||
		c.Heads%c.KeyHeads != 0 || c.rope != nil && c.HeadSize%2 != 0 || c.window < 0:
		return fmt.Errorf("its sizes are not valid: %d layers, %d heads of size %d with %d for keys, a width of %d and %d inside, "+
			"%d positions, a window of %d and %d tokens",
			c.Layers, c.Heads, c.HeadSize, c.KeyHeads, c.Hidden, c.Intermediate, c.Positions, c.window, c.Vocabulary)
	case activations[c.activation] == nil:
		return notImplemented("activation", c.activation)
	case !isFinite(float64(c.epsilon), c.scale, c.logitCap) || min(float64(c.epsilon), c.scale, c.logitCap) < 0:
		return fmt.Errorf("its numbers are not valid: an epsilon of %v, a scale of %v for attention and a cap of %v for logits", c.epsilon, c.scale, c.logitCap)
	}
	c.scale = cmp.Or(c.scale, 1/math.Sqrt(float64(c.HeadSize)))
	for _, r := range []*ropeSettings{c.rope, c.slidingRope} {
		if r != nil {
			if err := r.computeRates(c); err != nil {
				return err
			}
		}
	}
	return nil
}

func isFinite(numbers ...float64) bool {
	return !slices.ContainsFunc(numbers, func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) })
}

// attention returns the settings of a layer's attention.
func (c *DecoderConfig) attention(layer int) attentionSettings {
	a := attentionSettings{rope: c.rope, scale: float32(c.scale)}
	if c.scaleByLayer {
		a.scale = float32(c.scale / float64(layer+1))
	}
	if c.window > 0 && c.slides(layer) {
		a.rope = cmp.Or(c.slidingRope, c.rope)
		if c.window < c.Positions {
			a.window = c.window
		}
	}
	return a
}

// attentionSettings are those that may differ between layers.
type attentionSettings struct {
	window int           // how many positions a query sees, its own included, or 0 for all
	rope   *ropeSettings // nil in a family with learned positions
	scale  float32
}
