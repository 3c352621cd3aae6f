package arch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// Sentence is what the files of sentence-transformers add to an encoder. A folder without them gets mean pooling.
type Sentence struct {
	// Folder is where the encoder and its tokenizer are.
	Folder string `json:"-"`
	// MaxTokens is the limit on a text's length, or 0.
	MaxTokens int  `json:"max_seq_length"`
	Lowercase bool `json:"do_lower_case"`
	// Prompts are put before texts, and DefaultPrompt names the one to use unless the caller chooses.
	Prompts       map[string]string `json:"prompts"`
	DefaultPrompt string            `json:"default_prompt_name"`
	// SkipsPrompt means that pooling leaves out the prompt's tokens.
	SkipsPrompt bool `json:"-"`
	// Normalizes means that the last step is to scale vectors to unit length. The graph leaves that step to its
	// caller, who may want to shorten the vectors first.
	Normalizes bool `json:"-"`

	pooling []string // nil if the folder has no such module
	steps   []step
}

// A step follows pooling. It is a dense layer, or if it has no folder a scaling to unit length.
type step struct {
	folder     string
	In         int    `json:"in_features"`
	Out        int    `json:"out_features"`
	Bias       bool   `json:"bias"`
	Activation string `json:"activation_function"`
}

// The files of sentence-transformers, beside the config.json in the folder of each module.
const (
	ModulesFile     = "modules.json"
	PromptsFile     = "config_sentence_transformers.json"
	TransformerFile = "sentence_bert_config.json"
)

// ReadJSON reads a file into v. An optional file that does not exist leaves v as it is.
func ReadJSON(file string, v any, optional bool) error {
	text, err := os.ReadFile(file)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(text, v); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// ReadSentence reads the files of sentence-transformers in a folder.
func ReadSentence(folder string) (Sentence, error) {
	s := Sentence{Folder: folder}
	var modules []struct{ Path, Type string }
	if err := ReadJSON(filepath.Join(folder, ModulesFile), &modules, true); err != nil {
		return s, err
	}
	for i, m := range modules {
		if !filepath.IsLocal(cmp.Or(m.Path, ".")) {
			return s, fmt.Errorf("the path %q in %s is outside the model's folder", m.Path, ModulesFile)
		}
		if err := s.addModule(i, m.Type, filepath.Join(folder, m.Path)); err != nil {
			return s, err
		}
	}
	if last := len(s.steps) - 1; last >= 0 && s.steps[last].folder == "" {
		s.steps, s.Normalizes = s.steps[:last], true
	}
	err := errors.Join(ReadJSON(filepath.Join(folder, PromptsFile), &s, true), ReadJSON(filepath.Join(s.Folder, TransformerFile), &s, true))
	if _, found := s.Prompts[s.DefaultPrompt]; err == nil && s.DefaultPrompt != "" && !found {
		err = fmt.Errorf("its default_prompt_name %q is not among its prompts", s.DefaultPrompt)
	}
	return s, err
}

// className returns the last part of a Python class's full name.
func className(full string) string { return full[strings.LastIndexByte(full, '.')+1:] }

func (s *Sentence) addModule(index int, class, folder string) error {
	switch name := className(class); {
	case !strings.HasPrefix(class, "sentence_transformers."): // the model's own code
	case name == "Transformer" && index == 0:
		s.Folder = folder
		return nil
	case name == "Pooling" && index == 1:
		return s.readPooling(folder)
	case name == "Dense" && index > 1:
		dense := step{folder: folder, Bias: true, Activation: "Tanh"}
		err := ReadJSON(filepath.Join(folder, ConfigFile), &dense, false)
		s.steps = append(s.steps, dense)
		return err
	case name == "Normalize" && index > 1:
		s.steps = append(s.steps, step{})
		return nil
	case name == "Dropout" && index > 1:
		return nil
	}
	return fmt.Errorf("its module %q is not implemented as number %d in %s", class, index, ModulesFile)
}

// poolingFlags are the older way to choose modes of pooling, in the order in which their results are joined.
var poolingFlags = [][2]string{
	{"cls_token", "cls"}, {"max_tokens", "max"}, {"mean_tokens", "mean"}, {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
	{"weightedmean_tokens", "weightedmean"}, {"lasttoken", "lasttoken"},
}

func (s *Sentence) readPooling(folder string) error {
	settings := map[string]any{"pooling_mode_mean_tokens": true}
	if err := ReadJSON(filepath.Join(folder, ConfigFile), &settings, false); err != nil {
		return err
	}
	s.SkipsPrompt = settings["include_prompt"] == false
	switch modes := settings["pooling_mode"].(type) {
	case nil:
		for _, flag := range poolingFlags {
			if settings["pooling_mode_"+flag[0]] == true {
				s.pooling = append(s.pooling, flag[1])
			}
		}
	case []any:
		for _, mode := range modes {
			s.pooling = append(s.pooling, fmt.Sprint(mode))
		}
	default:
		s.pooling = []string{fmt.Sprint(modes)}
	}
	for _, mode := range s.pooling {
		if mode != "cls" && !slices.Contains(op.PoolModes, mode) {
			return notImplemented("pooling_mode", mode)
		}
	}
	if s.pooling == nil {
		return fmt.Errorf("%s chooses no pooling mode", filepath.Join(folder, ConfigFile))
	}
	return nil
}

// sentence turns tokens' vectors of a given width into texts' vectors.
func (b *builder) sentence(tokens value, width int, s Sentence) value {
	var pooled []value
	for _, mode := range s.pooling {
		pooled = append(pooled, b.pool(tokens, mode))
	}
	if pooled == nil {
		pooled = []value{b.pool(tokens, "mean")}
	}
	x := b.Graph.Add("Concat", graph.Of("axis", 1), pooled...)
	b.Width = width * len(pooled)
	for _, step := range s.steps {
		if step.folder == "" {
			x = b.do("LpNormalization", x)
		} else {
			x = b.dense(x, step)
		}
	}
	return x
}

var denseActivations = map[string]string{"Identity": "linear", "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu", "Sigmoid": "sigmoid"}

func (b *builder) dense(x value, s step) value {
	activation := denseActivations[className(s.Activation)]
	if activation == "" {
		b.fail(notImplemented("activation_function", s.Activation))
		return x
	}
	weights, err := safetensors.OpenFolder(s.folder)
	if err != nil {
		b.fail(err)
		return x
	}
	b.weights, b.Files = weights, append(b.Files, weights.Files...)
	if s.In != b.Width || s.Out < 1 {
		b.fail(fmt.Errorf("%s turns %d features into %d, and is given %d", s.folder, s.In, s.Out, b.Width))
	}
	b.Width = s.Out
	return b.activate(activation, b.linearParts("linear", x, s.In, s.Out, 1, s.Bias)[0])
}
