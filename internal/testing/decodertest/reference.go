package decodertest

import (
	"fmt"
	"math"
	"slices"
)

// A layerCache has the keys and values of the tokens so far.
type layerCache struct{ keys, values [][]float64 }

// Logits returns a row of logits for each token of a sequence.
func (m *Model) Logits(tokens []int32) (logits [][]float32) {
	caches, step := make([]layerCache, m.Layers), m.stepLlama
	if m.is("gpt2") {
		step = m.stepGPT2
	}
	for position, token := range tokens {
		var row []float32
		for _, x := range step(caches, int(token), position) {
			row = append(row, float32(x))
		}
		logits = append(logits, row)
	}
	return logits
}

func (m *Model) stepGPT2(caches []layerCache, token, position int) []float64 {
	x := sum(m.row("transformer.wte", m.Vocabulary, token), m.row("transformer.wpe", m.Positions, position))
	for i := range caches {
		at := fmt.Sprintf("transformer.h.%d.", i)
		qkv := m.linear(at+"attn.c_attn", m.norm(at+"ln_1", x), 3*m.Hidden, true)
		mixed := m.attend(&caches[i], qkv[:m.Hidden], qkv[m.Hidden:2*m.Hidden], qkv[2*m.Hidden:], m.Positions)
		x = sum(x, m.linear(at+"attn.c_proj", mixed, m.Hidden, true))
		inner := each(m.linear(at+"mlp.c_fc", m.norm(at+"ln_2", x), m.Intermediate, true), gelu)
		x = sum(x, m.linear(at+"mlp.c_proj", inner, m.Hidden, true))
	}
	return m.head("transformer.wte", m.norm("transformer.ln_f", x))
}

func (m *Model) stepLlama(caches []layerCache, token, position int) []float64 {
	x, gemma := m.row("model.embed_tokens", m.Vocabulary, token), m.is("gemma3_text")
	if gemma {
		x = each(x, func(x float64) float64 { return x * math.Sqrt(float64(m.Hidden)) })
	}
	for i := range caches {
		at := fmt.Sprintf("model.layers.%d.", i)
		y := m.selfAttention(at+"self_attn.", &caches[i], m.norm(at+"input_layernorm", x), i, position)
		if gemma {
			x = sum(x, m.norm(at+"post_attention_layernorm", y))
			x = sum(x, m.norm(at+"post_feedforward_layernorm", m.gated(at+"mlp.", m.norm(at+"pre_feedforward_layernorm", x), gelu)))
		} else {
			x = sum(x, y)
			x = sum(x, m.gated(at+"mlp.", m.norm(at+"post_attention_layernorm", x), silu))
		}
	}
	logits := m.head("model.embed_tokens", m.norm("model.norm", x))
	if gemma {
		return each(logits, func(x float64) float64 { return logitCap * math.Tanh(x/logitCap) })
	}
	return logits
}

func (m *Model) selfAttention(at string, cache *layerCache, x []float64, layer, position int) []float64 {
	base, place, window := theta, float64(position), m.Positions
	if m.slides(layer) {
		window = m.Window
	}
	if m.is("gemma3_text") && m.slides(layer) {
		base = slidingTheta
	} else if m.is("llama", "gemma3_text") {
		place /= linearFactor
	}
	hasBias := m.is("llama", "qwen2")
	rotated := func(name string, heads int) (out []float64) {
		for head := range slices.Chunk(m.linear(at+name+"_proj", x, heads*m.HeadSize, hasBias), m.HeadSize) {
			if m.is("qwen3", "gemma3_text") {
				head = m.norm(at+name+"_norm", head)
			}
			half := len(head) / 2
			for i := range half {
				sin, cos := math.Sincos(place * math.Pow(base, -float64(i)/float64(half)))
				head[i], head[half+i] = head[i]*cos-head[half+i]*sin, head[half+i]*cos+head[i]*sin
			}
			out = append(out, head...)
		}
		return out
	}
	mixed := m.attend(cache, rotated("q", m.Heads), rotated("k", m.KeyHeads), m.linear(at+"v_proj", x, m.KeyHeads*m.HeadSize, hasBias), window)
	return m.linear(at+"o_proj", mixed, m.Hidden, m.is("llama"))
}

func (m *Model) attend(cache *layerCache, queries, keys, values []float64, window int) []float64 {
	cache.keys, cache.values = append(cache.keys, keys), append(cache.values, values)
	out, size := make([]float64, len(queries)), m.HeadSize
	for head := range m.Heads {
		shared, mixed, total := head/(m.Heads/m.KeyHeads)*size, out[head*size:][:size], 0.0
		for seen := max(len(cache.keys)-window, 0); seen < len(cache.keys); seen++ {
			weight := math.Exp(dot(queries[head*size:][:size], cache.keys[seen][shared:]) / math.Sqrt(float64(size)))
			total += weight
			for i := range mixed {
				mixed[i] += weight * cache.values[seen][shared+i]
			}
		}
		copy(mixed, each(mixed, func(x float64) float64 { return x / total }))
	}
	return out
}

func (m *Model) gated(at string, x []float64, activation func(float64) float64) []float64 {
	inner := each(m.linear(at+"gate_proj", x, m.Intermediate, m.is("llama")), activation)
	for i, up := range m.linear(at+"up_proj", x, m.Intermediate, m.is("llama")) {
		inner[i] *= up
	}
	return m.linear(at+"down_proj", inner, m.Hidden, m.is("llama"))
}

func (m *Model) head(table string, x []float64) []float64 {
	if !m.Tied {
		table = "lm_head"
	}
	return m.linear(table, x, m.Vocabulary, false)
}

func (m *Model) row(table string, rows, i int) []float64 {
	return m.weight(table+".weight", rows, m.Hidden)[i*m.Hidden:][:m.Hidden]
}

func (m *Model) linear(name string, x []float64, outputs int, hasBias bool) (y []float64) {
	for row := range slices.Chunk(m.weight(name+".weight", outputs, len(x)), len(x)) {
		y = append(y, dot(x, row))
	}
	if hasBias {
		y = sum(y, m.weight(name+".bias", outputs))
	}
	return y
}

func (m *Model) norm(name string, x []float64) []float64 {
	n := float64(len(x))
	if m.is("gpt2") {
		mean := dot(x, slices.Repeat([]float64{1 / n}, len(x)))
		x = each(x, func(x float64) float64 { return x - mean })
	}
	y, root := make([]float64, len(x)), math.Sqrt(dot(x, x)/n+epsilon)
	for i, gain := range m.weight(name+".weight", len(x)) {
		if m.is("gemma3_text") {
			gain++
		}
		y[i] = x[i] / root * gain
	}
	if m.is("gpt2") {
		return sum(y, m.weight(name+".bias", len(x)))
	}
	return y
}

func gelu(x float64) float64 {
	return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
}

func silu(x float64) float64 { return x / (1 + math.Exp(-x)) }

func dot(a, b []float64) (total float64) {
	for i, x := range a {
		total += x * b[i]
	}
	return total
}

func sum(a, b []float64) []float64 {
	out := slices.Clone(a)
	for i, x := range b {
		out[i] += x
	}
	return out
}

func each(a []float64, f func(float64) float64) []float64 {
	out := make([]float64, len(a))
	for i, x := range a {
		out[i] = f(x)
	}
	return out
}
