package arch_test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gguftest"
)

// configured writes a model whose config.json has some other settings, given as the members of a JSON object.
func configured(t *testing.T, family, changes string) (folder string) {
	m := decodertest.New(family)
	folder, config := writeFolder(t, m, tensor.Float16), m.Config()
	ebbtest.Check(t, json.Unmarshal([]byte("{"+changes+"}"), &config))
	ebbtest.Write(t, filepath.Join(folder, arch.ConfigFile), ebbtest.Must(json.Marshal(config)))
	return folder
}

func logitsOf(t *testing.T, path string) [][]float32 {
	return newStepper(t, path, "", nil, ample).read(randomTokens(1, 50, 100), 50)
}

func TestNewSpellingsMeanTheSame(t *testing.T) {
	for family, changes := range map[string]string{
		"llama": `"rope_scaling": null, "rope_theta": null, "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 5000}`,
		"qwen2": `"rope_theta": null, "rope_parameters": {"rope_type": "default", "rope_theta": 5000}, "sliding_window": null,
			"layer_types": ["full_attention", "full_attention", "full_attention"]`,
		"gemma3_text": `"rope_scaling": null, "rope_theta": null, "rope_local_base_freq": null, "sliding_window_pattern": null,
			"layer_types": ["sliding_attention", "full_attention", "sliding_attention"], "rope_parameters": {
			"full_attention": {"rope_type": "linear", "factor": 2, "rope_theta": 5000}, "sliding_attention": {"rope_type": "default", "rope_theta": 300}}`,
	} {
		needSameBits(t, family, logitsOf(t, configured(t, family, changes)), logitsOf(t, configured(t, family, "")))
	}
}

func TestTheTextPartOfAModelThatTakesPictures(t *testing.T) {
	inner := ebbtest.Must(json.Marshal(decodertest.New("gemma3_text").Config()))
	nested := configured(t, "gemma3_text", `"model_type": "gemma3", "rope_scaling": null, "hidden_size": 8, "text_config": `+string(inner))
	needSameBits(t, "text_config", logitsOf(t, nested), logitsOf(t, configured(t, "gemma3_text", `"final_logit_softcapping": null`)))
}

func TestFoldersAreRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"llama", `"model_type": "phi3"`, `model_type "phi3" is not one of gemma3, gemma3_text, gpt2, llama, mistral, qwen2, qwen3`},
		{"llama", `"architectures": ["LlamaForSequenceClassification"]`, `"LlamaForSequenceClassification" does not generate text`},
		{"llama", `"quantization_config": {"quant_method": "awq"}`, `quantization_config "awq" is not implemented`},
		{"llama", `"auto_map": {"AutoModelForCausalLM": "own.Code"}`, `auto_map "own.Code"`},
		{"llama", `"rope_scaling": {"type": "longrope"}`, `rope_type "longrope"`},
		{"llama", `"rope_scaling": {"type": "linear"}`, "a factor of 0"},
		{"llama", `"rope_scaling": {"rope_type": "llama3", "factor": 8}`, "low_freq_factor"},
		{"llama", `"rope_scaling": "linear"`, "settings for RoPE"},
		{"llama", `"rope_theta": -1`, "a theta of -1"},
		{"llama", `"partial_rotary_factor": 0.5`, `partial_rotary_factor "0.5"`},
		{"llama", `"rope_interleaved": true`, "rope_interleaved"},
		{"llama", `"rope_parameters": {"full_attention": {}}`, "for each type of layer"},
		{"llama", `"hidden_act": "xielu"`, `activation "xielu"`},
		{"llama", `"num_key_value_heads": 3`, "sizes are not valid"},
		{"llama", `"num_attention_heads": 0`, "sizes are not valid"},
		{"llama", `"num_hidden_layers": 1000000000`, "sizes are not valid"},
		{"llama", `"rms_norm_eps": -1`, "an epsilon of -1"},
		{"llama", `"num_hidden_layers": 4`, `"model.layers.3.input_layernorm.weight" is missing`},
		{"llama", `"intermediate_size": 128`, "where the configuration implies"},
		{"llama", `"eos_token_id": "</s>"`, "config.json"},
		{"qwen3", `"tie_word_embeddings": false`, `"lm_head.weight" is missing`},
		{"qwen3", `"attention_bias": true`, `q_proj.bias" is missing`},
		{"qwen3", `"layer_types": ["full_attention", "linear_attention", "full_attention"]`, `layer_types "linear_attention"`},
		{"qwen3", `"layer_types": ["full_attention"]`, "1 layer_types for 3 layers"},
		{"qwen2", `"layer_types": ["sliding_attention", "full_attention", "full_attention"]`, "no sliding_window is in use"},
		{"mistral", `"sliding_window": 0`, `sliding_window "0"`},
		{"gemma3_text", `"use_bidirectional_attention": true`, "use_bidirectional_attention"},
		{"gemma3_text", `"sliding_window_pattern": 0`, "sliding_window_pattern"},
		{"gemma3_text", `"query_pre_attn_scalar": 0`, "a scale of +Inf"},
		{"gemma3_text", `"rope_parameters": {"rope_theta": 100}`, "have neither"},
		{"gpt2", `"add_cross_attention": true`, "add_cross_attention"},
	} {
		_, err := arch.OpenDecoder(configured(t, c[0], c[1]), "")
		ebbtest.Says(t, err, c[2])
	}
	folder := configured(t, "llama", "")
	_, err := arch.OpenDecoder(folder, "q5")
	ebbtest.Says(t, err, `"q5" is not q8 or q4`)
	ebbtest.Check(t, os.Remove(filepath.Join(folder, "model.safetensors")))
	_, err = arch.OpenDecoder(folder, "")
	ebbtest.Says(t, err, ".bin files are not read")
}

func TestGGUFIsRefusedByName(t *testing.T) {
	metadata, tensors := decodertest.New("llama").GGUF(quant.F16)
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"general.architecture", "phi3", `architecture "phi3" is not one of gemma3, gpt2, llama, qwen2, qwen3`},
		{"general.architecture", nil, "general.architecture"},
		{"llama.block_count", nil, "llama.block_count is missing"},
		{"llama.block_count", "three", "llama.block_count"},
		{"llama.block_count", 2, `tensor "blk.2.attn_k.bias" has no use`},
		{"llama.attention.layer_norm_rms_epsilon", nil, "layer_norm_rms_epsilon"},
		{"llama.attention.layer_norm_rms_epsilon", float32(math.NaN()), "an epsilon of NaN"},
		{"llama.attention.head_count_kv", []int32{2, 1, 2}, "differs between layers"},
		{"llama.attention.head_count", 0, "sizes are not valid"},
		{"llama.attention.value_length", 8, `value_length "8"`},
		{"llama.attention.causal", false, "attention.causal"},
		{"llama.rope.dimension_count", 12, `dimension_count "12"`},
		{"llama.rope.scaling.type", "longrope", `"longrope" is not implemented`},
		{"llama.expert_count", 8, `expert_count "8"`},
		{"llama.feed_forward_length", 64, "where the metadata implies"},
	} {
		changed := maps.Clone(metadata)
		changed[c.key] = c.value
		if c.value == nil {
			delete(changed, c.key)
		}
		_, err := openDecoder(writeGGUF(t, changed, tensors), "")
		ebbtest.Says(t, err, c.want)
	}
	_, err := openDecoder(writeGGUF(t, metadata, slices.DeleteFunc(tensors, func(x gguftest.Tensor) bool { return x.Name == "blk.1.ffn_up.weight" })), "")
	ebbtest.Says(t, err, `"blk.1.ffn_up.weight" is missing`)
}

// TestRopeScalingsInGGUF gives each scaling to a folder and to a GGUF file, in the forms that those have for it.
func TestRopeScalingsInGGUF(t *testing.T) {
	m := decodertest.New("llama")
	metadata, tensors := m.GGUF(quant.F16)
	maps.Copy(metadata, map[string]any{"llama.rope.scaling.type": "yarn", "llama.rope.scaling.original_context_length": 128})
	yarn := configured(t, "llama", `"rope_scaling": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 128}`)
	needSameBits(t, "yarn", logitsOf(t, writeGGUF(t, metadata, tensors)), logitsOf(t, yarn))

	// These are the unscaled rates of transformers divided by its scaled ones.
	divisors := tensor.Vector[float32](1, 1, 1.812331, 5.3580828, 8, 8, 8, 8, 8, 8, 8, 8)
	metadata["llama.rope.scaling.type"] = "none"
	tensors = append(tensors, gguftest.Tensor{Name: "rope_freqs.weight", Shape: divisors.Shape, Type: gguf.Type(quant.F32), Data: divisors.Data})
	llama3 := configured(t, "llama", `"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
		"original_max_position_embeddings": 64}`)
	needWithin(t, logitsOf(t, writeGGUF(t, metadata, tensors)), logitsOf(t, llama3), 0.002)

	// These are the rates of transformers for yarn above, and its factor for the cosines and sines.
	rates, magnitude := arch.RopeOf(ebbtest.Must(arch.ReadDecoderConfig(yarn)))
	ebbtest.Near(t, "yarn", append(rates, magnitude), []float32{
		1, 0.44258326, 0.19346169, 0.083244503, 0.035088211, 0.014379127, 0.007071068, 0.0034772633, 0.0017099757, 0.00084089639, 0.00041351863, 0.00020335153, 1.0693147,
	}, 1e-7)
}

func TestEndTokensAndSampling(t *testing.T) {
	check := func(path string, end []int32, sampling arch.Sampling) {
		t.Helper()
		d := ebbtest.Must(openDecoder(path, ""))
		if !slices.Equal(d.Config.EndTokens, end) || !reflect.DeepEqual(d.Config.Sampling, sampling) {
			t.Errorf("it has the end tokens %v and %s, want %v", d.Config.EndTokens, ebbtest.Must(json.Marshal(d.Config.Sampling)), end)
		}
		ebbtest.Check(t, d.Close())
	}
	folder := configured(t, "qwen3", `"eos_token_id": [5, 6]`)
	check(folder, []int32{5, 6}, arch.Sampling{})
	generation := filepath.Join(folder, arch.GenerationFile)
	ebbtest.Write(t, generation, `{"do_sample": true, "eos_token_id": 7, "temperature": 0.5, "top_k": 20, "top_p": null}`)
	check(folder, []int32{7}, arch.Sampling{Temperature: new(0.5), TopK: new(20)})
	ebbtest.Write(t, generation, `{"do_sample": false, "eos_token_id": null, "temperature": 0.5, "repetition_penalty": 1.25}`)
	check(folder, []int32{5, 6}, arch.Sampling{Temperature: new(0.0), RepetitionPenalty: new(1.25)})

	metadata, tensors := decodertest.New("qwen3").GGUF(quant.F16)
	maps.Copy(metadata, map[string]any{"tokenizer.ggml.eot_token_id": 9, "tokenizer.ggml.eom_token_id": 2, "general.sampling.min_p": float32(0.25)})
	check(writeGGUF(t, metadata, tensors), []int32{2, 9}, arch.Sampling{MinP: new(0.25)})
}

func TestIsDecoder(t *testing.T) {
	for changes, want := range map[string]bool{
		``: true, `"model_type": "phi3", "architectures": ["Phi3ForCausalLM"]`: true,
		`"architectures": ["Qwen3ForSequenceClassification"]`: false, `"model_type": "bert"`: false,
	} {
		if got := arch.IsDecoder(configured(t, "qwen3", changes)); got != want {
			t.Errorf("with {%s} it says %v", changes, got)
		}
	}
	embedder := configured(t, "qwen3", `"architectures": ["Qwen3ForCausalLM"]`)
	ebbtest.Write(t, filepath.Join(embedder, arch.ModulesFile), "[]")
	if arch.IsDecoder(embedder) || arch.IsDecoder(t.TempDir()) {
		t.Error("an embedder or an empty folder is taken for a decoder")
	}
}

func TestFetchDecoderRefusesBeforeTheWeights(t *testing.T) {
	fetch := func(changes string) (fetched []string, err error) {
		folder := configured(t, "llama", changes)
		ebbtest.Write(t, filepath.Join(folder, "tokenizer.json"), "{}")
		err = arch.FetchDecoder(func(file string) (string, error) {
			if _, err := os.Stat(filepath.Join(folder, file)); err != nil {
				return "", fs.ErrNotExist
			}
			fetched = append(fetched, file)
			return filepath.Join(folder, file), nil
		})
		return fetched, err
	}
	if fetched := ebbtest.Must(fetch("")); !slices.Equal(fetched, []string{"config.json", "tokenizer.json", "model.safetensors"}) {
		t.Errorf("it fetched %v", fetched)
	}
	fetched, err := fetch(`"hidden_act": "xielu"`)
	ebbtest.Says(t, err, "xielu")
	if len(fetched) != 1 {
		t.Errorf("it fetched %v", fetched)
	}
}

func FuzzDecoderConfig(f *testing.F) {
	for _, family := range decodertest.Families {
		f.Add(ebbtest.Must(json.Marshal(decodertest.New(family).Config())))
	}
	f.Add([]byte(`{"model_type": "gemma3", "text_config": {"rope_scaling": {"rope_type": "yarn", "factor": 2}, "eos_token_id": [1]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if c, err := arch.ParseDecoderConfig(text); err == nil && c.Heads%c.KeyHeads != 0 {
			t.Errorf("it accepts %d heads with %d for keys", c.Heads, c.KeyHeads)
		}
	})
}

// FuzzDecoderFromGGUF changes the header of a file, which the weights then follow.
func FuzzDecoderFromGGUF(f *testing.F) {
	const weightBytes = 4 << 10
	for _, family := range decodertest.Families {
		m := decodertest.New(family)
		m.Vocabulary, m.Hidden, m.Intermediate, m.Layers, m.Heads, m.KeyHeads, m.HeadSize, m.Positions = 4, 4, 4, 1, 2, 2, 2, 4
		f.Add(gguftest.Encode(m.GGUF(quant.F16)))
	}
	f.Fuzz(func(t *testing.T, start []byte) {
		d, err := openDecoder(ebbtest.Write(t, filepath.Join(t.TempDir(), "model.gguf"), append(start, make([]byte, weightBytes)...)), "")
		if err == nil {
			_, err = d.StepGraph(nil, nil)
			ebbtest.Check(t, err)
			ebbtest.Check(t, d.Close())
		}
	})
}
