package decodertest

import (
	"strings"

	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/gguftest"
)

var ggufNames = strings.NewReplacer(
	"model.embed_tokens", "token_embd", "model.norm", "output_norm", "lm_head", "output", "model.layers", "blk",
	"input_layernorm", "attn_norm", "self_attn.q_proj", "attn_q", "self_attn.k_proj", "attn_k", "self_attn.v_proj", "attn_v",
	"self_attn.o_proj", "attn_output", "self_attn.q_norm", "attn_q_norm", "self_attn.k_norm", "attn_k_norm",
	"post_attention_layernorm", "ffn_norm", "pre_feedforward_layernorm", "ffn_norm", "post_feedforward_layernorm", "post_ffw_norm",
	"mlp.gate_proj", "ffn_gate", "mlp.up_proj", "ffn_up", "mlp.down_proj", "ffn_down",
	"transformer.wte", "token_embd", "transformer.wpe", "position_embd", "transformer.ln_f", "output_norm", "transformer.h", "blk",
	"ln_1", "attn_norm", "attn.c_attn", "attn_qkv", "attn.c_proj", "attn_output", "ln_2", "ffn_norm", "mlp.c_fc", "ffn_up", "mlp.c_proj", "ffn_down",
)

// GGUF returns what [gguftest.Write] takes to write the model with its matrices in one type. The metadata has no tokenizer.
func (m *Model) GGUF(t quant.Type) (metadata map[string]any, tensors []gguftest.Tensor) {
	for _, name := range m.names() {
		w, stored := m.weights[name], t
		elements := tensor.Values[float32](w)
		if m.is("llama", "mistral") && (strings.Contains(name, "q_proj") || strings.Contains(name, "k_proj")) {
			elements = m.inPairs(elements, w.Shape[0])
		}
		if m.is("gemma3_text") && strings.HasSuffix(name, "norm.weight") {
			name = strings.Replace(name, "post_attention_layernorm", "post_attention_norm", 1)
			for i := range elements {
				elements[i]++
			}
		}
		if len(w.Shape) == 1 {
			stored = quant.F32
		}
		data := tensor.Aligned(stored.Bytes(len(elements)))
		stored.Encode(data, elements)
		tensors = append(tensors, gguftest.Tensor{Name: ggufNames.Replace(name), Shape: w.Shape, Type: gguf.Type(stored), Data: data})
	}
	return m.metadata(), tensors
}

// inPairs reorders the rows of each head, so that those which rotate together are neighbours.
func (m *Model) inPairs(elements []float32, rows int) (out []float32) {
	cols := len(elements) / rows
	for head := 0; head < rows; head += m.HeadSize {
		for i := range m.HeadSize / 2 {
			out = append(out, elements[(head+i)*cols:][:cols]...)
			out = append(out, elements[(head+i+m.HeadSize/2)*cols:][:cols]...)
		}
	}
	return out
}

func (m *Model) metadata() map[string]any {
	architecture := strings.NewReplacer("mistral", "llama", "_text", "").Replace(m.Family)
	all := map[string]any{"general.architecture": architecture, "tokenizer.ggml.eos_token_id": uint32(m.EndToken)}
	add := func(settings map[string]any) {
		for key, v := range settings {
			if number, whole := v.(int); whole {
				v = uint32(number)
			}
			all[architecture+"."+key] = v
		}
	}
	add(map[string]any{
		"block_count": m.Layers, "context_length": m.Positions, "embedding_length": m.Hidden,
		"feed_forward_length": m.Intermediate, "attention.head_count": m.Heads,
	})
	if m.is("gpt2") {
		add(map[string]any{"attention.layer_norm_epsilon": float32(epsilon)})
		return all
	}
	add(map[string]any{
		"attention.head_count_kv": m.KeyHeads, "attention.key_length": m.HeadSize, "attention.value_length": m.HeadSize,
		"attention.layer_norm_rms_epsilon": float32(epsilon), "rope.freq_base": float32(theta),
	})
	if m.is("llama", "gemma3_text") {
		add(map[string]any{"rope.scaling.type": "linear", "rope.scaling.factor": float32(linearFactor)})
	}
	if m.slides(0) {
		add(map[string]any{"attention.sliding_window": m.Window})
	}
	if m.is("gemma3_text") {
		add(map[string]any{"attention.sliding_window_pattern": 2, "rope.freq_base_swa": float32(slidingTheta), "final_logit_softcapping": float32(logitCap)})
	}
	return all
}
