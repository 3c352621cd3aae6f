package arch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ConfigFile is the name of a model's configuration.
const ConfigFile = "config.json"

// maxLabels bounds what a configuration can make ebb allocate before any weight has been checked against it.
const maxLabels = 1 << 18

// Config is a model's config.json. Only its head is read for a model of an unknown family, whose other settings
// may have the same names and other meanings.
type Config struct {
	head
	settings
	// Labels are the names of a classifier's outputs, in order.
	Labels []string `json:"-"`
}

type head struct {
	ModelType     string         `json:"model_type"`
	Architectures []string       `json:"architectures"`
	ProblemType   string         `json:"problem_type"`
	Names         map[int]string `json:"id2label"`
	LabelCount    int            `json:"num_labels"`
	Vocabulary    int            `json:"vocab_size"`
	Hidden        int            `json:"hidden_size"`
	Positions     int            `json:"max_position_embeddings"`
	Padding       int            `json:"pad_token_id"`
}

type settings struct {
	Layers       int              `json:"num_hidden_layers"`
	Heads        int              `json:"num_attention_heads"`
	Intermediate int              `json:"intermediate_size"`
	Types        int              `json:"type_vocab_size"`
	Activation   string           `json:"hidden_act"`
	Epsilon      float32          `json:"layer_norm_eps"`
	PositionKind string           `json:"position_embedding_type"`
	Decoder      bool             `json:"is_decoder"`
	Pruned       map[string][]int `json:"pruned_heads"`
	Quantization map[string]any   `json:"quantization_config"`
	CustomCode   map[string]any   `json:"auto_map"`
	distilBERTSettings
	modernBERTSettings
}

// ReadConfig reads the configuration in a folder.
func ReadConfig(folder string) (*Config, error) {
	file := filepath.Join(folder, ConfigFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	c, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return c, nil
}

func parseConfig(text []byte) (*Config, error) {
	c := new(Config)
	if err := json.Unmarshal(text, &c.head); err != nil {
		return nil, err
	}
	if f := families[c.ModelType]; f != nil {
		for _, source := range [][]byte{[]byte(f.defaults), text} {
			if err := json.Unmarshal(source, c); err != nil {
				return nil, err
			}
		}
		c.adoptDistilBERTNames()
		c.adoptModernBERTNames()
	}
	if c.Task() == Vectors {
		return c, nil
	}
	count := cmp.Or(len(c.Names), c.LabelCount, 2)
	if count < 0 || count > maxLabels {
		return nil, fmt.Errorf("it cannot have %d labels", count)
	}
	for id := range count {
		name, found := c.Names[id]
		if !found && len(c.Names) > 0 {
			return nil, fmt.Errorf("its id2label has no label %d", id)
		}
		c.Labels = append(c.Labels, cmp.Or(name, fmt.Sprint("LABEL_", id)))
	}
	return c, nil
}

// Task tells from the name of the model's class what its head does. Any other head, such as that of a masked
// language model, is ignored, as sentence-transformers ignores it.
func (c *Config) Task() Task {
	is := func(suffix string) bool {
		return slices.ContainsFunc(c.Architectures, func(name string) bool { return strings.HasSuffix(name, suffix) })
	}
	switch {
	case is("ForSequenceClassification"):
		return TextLabels
	case is("ForTokenClassification"):
		return TokenLabels
	}
	return Vectors
}

// unsupported names the family or the setting that keeps a graph from being built, or returns nil.
func (c *Config) unsupported() error {
	switch {
	case families[c.ModelType] == nil:
		return fmt.Errorf("its model_type %q is not one of %s", c.ModelType, familyNames())
	case c.PositionKind != "" && c.PositionKind != "absolute" && c.ModelType != modernBERT: // which ignores the setting
		return notImplemented("position_embedding_type", c.PositionKind)
	case activations[c.Activation] == nil:
		return notImplemented("activation", c.Activation)
	case c.Decoder:
		return notImplemented("is_decoder", true)
	case len(c.Pruned) > 0:
		return notImplemented("pruned_heads", c.Pruned)
	case c.Quantization != nil:
		return notImplemented("quantization_config", c.Quantization["quant_method"])
	case c.CustomCode["AutoModel"] != nil:
		return notImplemented("auto_map", c.CustomCode["AutoModel"])
	case min(c.Layers, c.Heads, c.Hidden, c.Intermediate, c.Positions, c.Vocabulary) < 1 || c.Hidden%c.Heads != 0:
		return fmt.Errorf("its sizes are not valid: %d layers, %d heads, a width of %d and %d inside, %d positions and %d tokens",
			c.Layers, c.Heads, c.Hidden, c.Intermediate, c.Positions, c.Vocabulary)
	case c.ModelType == modernBERT:
		return c.unsupportedInModernBERT()
	}
	return nil
}

func notImplemented(setting string, value any) error {
	return fmt.Errorf("its %s %q is not implemented", setting, fmt.Sprint(value))
}
