// Package decodertest makes small seeded language models of each family, writes them as Hugging Face folders and as
// GGUF files, and computes their logits from the definitions, in float64.
package decodertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Families are the values of model_type that New takes.
var Families = []string{"gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma3_text"}

// Model is a language model with every feature of its family. Change its sizes before calling any method.
type Model struct {
	Family                            string
	Vocabulary, Hidden, Intermediate  int
	Layers, Heads, KeyHeads, HeadSize int
	Positions, Window, EndToken       int
	Tied                              bool

	weights map[string]*tensor.Dense // float64, by transformers' names
	random  *rand.Rand
}

// These settings are the same in all models that have them.
const (
	epsilon             = 1e-5
	theta, slidingTheta = 5000.0, 300.0
	linearFactor        = 2.0 // Llama's, and that of Gemma's layers without a window
	logitCap            = 8.0
)

// New returns a model of one of the Families. All of Mistral's layers have a window, and all but the second of Gemma's.
func New(family string) *Model {
	m := &Model{
		Family: family, Vocabulary: 300, Hidden: 64, Intermediate: 96, Layers: 3, Heads: 4, KeyHeads: 2, HeadSize: 24,
		Positions: 1024, Window: 40, EndToken: 2, Tied: family == "gpt2" || family == "qwen3" || family == "gemma3_text",
	}
	if family == "gpt2" {
		m.KeyHeads, m.HeadSize = m.Heads, m.Hidden/m.Heads
	}
	return m
}

func (m *Model) is(families ...string) bool { return slices.Contains(families, m.Family) }

func (m *Model) slides(layer int) bool {
	return m.is("mistral") || m.is("gemma3_text") && layer%2 == 0
}

// weight returns a weight, and makes it first if need be. Both 16-bit types hold its elements exactly.
func (m *Model) weight(name string, shape ...int) []float64 {
	if m.weights == nil {
		m.weights, m.random = map[string]*tensor.Dense{}, rand.New(rand.NewPCG(1, 2))
	}
	if m.weights[name] == nil {
		elements := make([]float64, tensor.Shape(shape).Len())
		for i := range elements {
			elements[i] = math.Round(m.random.NormFloat64()*256/math.Sqrt(float64(m.Hidden))) / 256
			if len(shape) == 1 && strings.HasSuffix(name, "weight") && !m.is("gemma3_text") {
				elements[i] = 1 + math.Round(elements[i]*64)/64
			}
		}
		m.weights[name] = tensor.Of(shape, elements...)
	}
	return tensor.As[float64](m.weights[name].Data)
}

// names makes all the weights, and returns their names in order.
func (m *Model) names() []string {
	m.Logits([]int32{0})
	return slices.Sorted(maps.Keys(m.weights))
}

// Config returns the model's config.json, in the spelling that transformers had before version 5.
func (m *Model) Config() map[string]any {
	c := map[string]any{"model_type": m.Family, "vocab_size": m.Vocabulary, "eos_token_id": m.EndToken, "tie_word_embeddings": m.Tied}
	add := func(more map[string]any) { maps.Copy(c, more) }
	if m.is("gpt2") {
		add(map[string]any{"n_embd": m.Hidden, "n_inner": m.Intermediate, "n_layer": m.Layers, "n_head": m.Heads, "n_positions": m.Positions})
		return c
	}
	add(map[string]any{
		"hidden_size": m.Hidden, "intermediate_size": m.Intermediate, "num_hidden_layers": m.Layers, "num_attention_heads": m.Heads,
		"num_key_value_heads": m.KeyHeads, "head_dim": m.HeadSize, "max_position_embeddings": m.Positions,
		"rms_norm_eps": epsilon, "rope_theta": theta, "sliding_window": m.Window,
	})
	linear := map[string]any{"type": "linear", "factor": linearFactor}
	switch m.Family {
	case "llama":
		add(map[string]any{"attention_bias": true, "mlp_bias": true, "rope_scaling": linear})
	case "gemma3_text":
		add(map[string]any{
			"rope_scaling": linear, "rope_local_base_freq": slidingTheta, "sliding_window_pattern": 2,
			"query_pre_attn_scalar": m.HeadSize, "final_logit_softcapping": logitCap,
		})
	}
	return c
}

// WriteFolder writes config.json, and the weights in a floating-point type. It writes no tokenizer.
func (m *Model) WriteFolder(folder string, t tensor.DType) error {
	config, err := json.Marshal(m.Config())
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(folder, "config.json"), config, 0o600); err != nil {
		return err
	}
	header, elements := safetensors.Header{Tensors: map[string]safetensors.Entry{}}, []byte(nil)
	for _, name := range m.names() {
		w := m.weights[name]
		if m.is("gpt2") && strings.Contains(name, ".h.") && len(w.Shape) == 2 {
			w = transposed(w)
		}
		if err := header.Add(name, t, w.Shape); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		elements = append(elements, w.To(t).Data...)
	}
	var file bytes.Buffer
	if err := header.Write(&file); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, safetensors.SingleFile), append(file.Bytes(), elements...), 0o600)
}

func transposed(w *tensor.Dense) *tensor.Dense {
	rows, cols := w.Shape[0], w.Shape[1]
	out := make([]float64, rows*cols)
	for i, x := range tensor.As[float64](w.Data) {
		out[i%cols*rows+i/cols] = x
	}
	return tensor.Of(tensor.Shape{cols, rows}, out...)
}
