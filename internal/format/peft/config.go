package peft

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// AllLinear is the target that stands for every linear layer of a model's blocks.
const AllLinear = "all-linear"

// Config is an adapter_config.json.
type Config struct {
	Type     string  `json:"peft_type"`
	Task     string  `json:"task_type"`
	Rank     int     `json:"r"`
	Alpha    float64 `json:"lora_alpha"`
	Dropout  float64 `json:"lora_dropout"`
	Bias     string  `json:"bias"`
	Initial  any     `json:"init_lora_weights"`
	RootRank bool    `json:"use_rslora"` // the scale is alpha over the root of the rank
	// The keys of these are regular expressions for the ends of modules' names.
	Ranks  map[string]int     `json:"rank_pattern"`
	Alphas map[string]float64 `json:"alpha_pattern"`

	// settings has all that the file says, so that writing it again loses nothing.
	settings map[string]any
}

// knownSettings are those in Config, and those that change nothing once an adapter's weights exist. Among the latter
// are the choices of modules, since the weights' names tell which were chosen.
var knownSettings = strings.Fields(`peft_type task_type r lora_alpha lora_dropout bias init_lora_weights use_rslora
	rank_pattern alpha_pattern target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out
	base_model_name_or_path revision auto_mapping inference_mode peft_version megatron_core qalora_group_size
	eva_config runtime_config`)

// plainInitials are the values of init_lora_weights that leave the model's own weights as they are.
var plainInitials = []any{true, false, "gaussian", "eva", "orthogonal"}

// NewConfig returns the configuration of a new adapter for a model. Transposed says that the model stores the weights
// of its layers as [inputs, outputs].
func NewConfig(model string, rank int, alpha float64, targets []string, transposed bool) *Config {
	return &Config{Rank: rank, Alpha: alpha, settings: map[string]any{
		"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": model, "inference_mode": true,
		"r": rank, "lora_alpha": alpha, "bias": "none", "target_modules": targets, "fan_in_fan_out": transposed,
	}}
}

func parseConfig(text []byte) (*Config, error) {
	c := &Config{Rank: 8, Alpha: 8, Initial: true}
	if err := cmp.Or(json.Unmarshal(text, &c.settings), json.Unmarshal(text, c)); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.settings)) {
		if value := c.settings[name]; c.Type == "LORA" && !slices.Contains(knownSettings, name) && !isOff(value) {
			return nil, notImplemented(name, value)
		}
	}
	for _, pattern := range slices.Concat(slices.Collect(maps.Keys(c.Ranks)), slices.Collect(maps.Keys(c.Alphas))) {
		if _, err := endPattern(pattern); err != nil {
			return nil, fmt.Errorf("its pattern %q: %w", pattern, err)
		}
	}
	switch {
	case c.Type == "":
		return nil, errors.New("it has no peft_type")
	case c.Type != "LORA":
		return nil, notImplemented("peft_type", c.Type)
	case c.Task != "" && c.Task != "CAUSAL_LM":
		return nil, notImplemented("task_type", c.Task)
	case c.Bias != "" && c.Bias != "none":
		return nil, notImplemented("bias", c.Bias)
	case !slices.Contains(plainInitials, c.Initial):
		return nil, notImplemented("init_lora_weights", c.Initial)
	case c.Dropout < 0 || c.Dropout >= 1:
		return nil, fmt.Errorf("its lora_dropout %v is not from 0 to below 1", c.Dropout)
	}
	return c, nil
}

// isOff reports whether a setting has the kind of value that PEFT gives to a feature that is not used.
func isOff(value any) bool {
	switch v := value.(type) {
	case []any:
		return len(v) == 0
	case map[string]any:
		return len(v) == 0
	}
	return value == nil || value == false || value == ""
}

func notImplemented(setting string, value any) error {
	return fmt.Errorf("its %s %.80q is not implemented", setting, fmt.Sprint(value))
}

func endPattern(pattern string) (*regexp.Regexp, error) {
	return regexp.Compile(`^(.*\.)?(` + pattern + `)$`)
}

// forModule returns the value of the first pattern that matches a module's name, or else the fallback.
// PEFT writes patterns in sorted order, and tries them in the file's.
func forModule[T any](patterns map[string]T, module string, fallback T) T {
	for _, pattern := range slices.Sorted(maps.Keys(patterns)) {
		if compiled, err := endPattern(pattern); err == nil && compiled.MatchString(module) {
			return patterns[pattern]
		}
	}
	return fallback
}

// RankOf returns the rank of a module's matrices.
func (c *Config) RankOf(module string) int { return forModule(c.Ranks, module, c.Rank) }

// ScaleOf returns what the product of a module's matrices is multiplied by.
func (c *Config) ScaleOf(module string) float64 {
	rank := float64(c.RankOf(module))
	if c.RootRank {
		rank = math.Sqrt(rank)
	}
	return forModule(c.Alphas, module, c.Alpha) / rank
}

// Encode returns the text of the configuration's file.
func (c *Config) Encode() ([]byte, error) {
	settings := maps.Clone(c.settings)
	settings["lora_dropout"] = c.Dropout
	text, err := json.MarshalIndent(settings, "", "  ")
	return append(text, '\n'), err
}

// Targets reports whether a target, such as "q_proj" or "attn.c_proj", names a module.
func Targets(target, module string) bool { return strings.HasSuffix("."+module, "."+target) }
