package text_test

import (
	"fmt"
	"math"
	"slices"
)

// This file is the families written plainly, in float64 and for one text. It takes each weight from the fixture by
// its published name, which is also how the fixture comes to have it.

type matrix = [][]float64

func each(x matrix, f func(row, col int, value float64) float64) matrix {
	out := make(matrix, len(x))
	for r := range x {
		for c, value := range x[r] {
			out[r] = append(out[r], f(r, c, value))
		}
	}
	return out
}

func plus(a, b matrix) matrix {
	return each(a, func(r, c int, x float64) float64 { return x + b[r][c] })
}

func apply(x matrix, f func(float64) float64) matrix {
	return each(x, func(_, _ int, value float64) float64 { return f(value) })
}

func gelu(x float64) float64 { return x / 2 * (1 + math.Erf(x/math.Sqrt2)) }

func columns(x matrix, from, to int) (out matrix) {
	for _, row := range x {
		out = append(out, row[from:to])
	}
	return out
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func meanRow(x matrix) matrix {
	return each(x[:1], func(_, c int, _ float64) (sum float64) {
		for _, row := range x {
			sum += row[c] / float64(len(x))
		}
		return sum
	})
}

func (f *fixture) hasBias(layer string) bool {
	return f.family != "modernbert" || layer == "classifier"
}

func (f *fixture) linear(name string, x matrix, width int) matrix {
	in := len(x[0])
	w, out := f.weight(name+".weight", width, in), make(matrix, len(x))
	for r := range x {
		out[r] = make([]float64, width)
		if f.hasBias(name) {
			copy(out[r], f.weight(name+".bias", width))
		}
		for c := range width {
			out[r][c] += dot(x[r], w[c*in:][:in])
		}
	}
	return out
}

func (f *fixture) norm(name string, x matrix) matrix {
	gain, bias := f.weight(name+".weight", f.hidden), make([]float64, f.hidden)
	if f.hasBias(name) {
		bias = f.weight(name+".bias", f.hidden)
	}
	ones := slices.Repeat([]float64{1 / float64(f.hidden)}, f.hidden)
	x = each(x, func(r, _ int, value float64) float64 { return value - dot(x[r], ones) })
	return each(x, func(r, c int, value float64) float64 {
		return value/math.Sqrt(dot(x[r], x[r])/float64(f.hidden)+1e-12)*gain[c] + bias[c]
	})
}

func (f *fixture) lookUp(name string, count int, indices []int32) (rows matrix) {
	table := f.weight(f.prefix+"embeddings."+name+".weight", count, f.hidden)
	for _, i := range indices {
		rows = append(rows, table[int(i)*f.hidden:][:f.hidden])
	}
	return rows
}

// attention adds bias(head, key - query) to each score.
func (f *fixture) attention(q, k, v matrix, bias func(head, distance int) float64) matrix {
	size, out := f.hidden/heads, apply(q, func(float64) float64 { return 0 })
	for head := range heads {
		from, to := head*size, (head+1)*size
		for i := range q {
			weights, total := make([]float64, len(k)), 0.0
			for j := range k {
				weights[j] = math.Exp(dot(q[i][from:to], k[j][from:to])/math.Sqrt(float64(size)) + bias(head, j-i))
				total += weights[j]
			}
			for j := range k {
				for c := from; c < to; c++ {
					out[i][c] += weights[j] / total * v[j][c]
				}
			}
		}
	}
	return out
}

func (f *fixture) mpnetBias(head, distance int) float64 {
	bucket := -1
	for _, start := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91} {
		if max(distance, -distance) >= start {
			bucket++
		}
	}
	if distance > 0 {
		bucket += 16
	}
	return f.weight(f.prefix+"encoder.relative_attention_bias.weight", 32, heads)[bucket*heads+head]
}

func (f *fixture) tokenVectors(ids, types []int32) matrix {
	if f.family == "modernbert" {
		return f.modernBERT(ids)
	}
	places, bias := make([]int32, len(ids)), func(int, int) float64 { return 0 }
	for i := range places {
		places[i] = int32(i)
		if f.family != "bert" && f.family != "distilbert" {
			places[i] += 2
		}
	}
	x := plus(f.lookUp("word_embeddings", len(vocabulary), ids), f.lookUp("position_embeddings", positions, places))
	layer, names := "encoder", []string{
		"attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
		"intermediate.dense", "output.dense", "output.LayerNorm",
	}
	switch f.family {
	case "distilbert":
		layer, names = "transformer", []string{
			"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm",
		}
	case "mpnet":
		bias = f.mpnetBias
		copy(names, []string{"attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o", "attention.LayerNorm"})
	default:
		x = plus(x, f.lookUp("token_type_embeddings", 2, types))
	}
	x = f.norm(f.prefix+"embeddings.LayerNorm", x)
	for i := range layers {
		name := func(part int) string { return fmt.Sprintf("%s%s.layer.%d.%s", f.prefix, layer, i, names[part]) }
		mixed := f.attention(f.linear(name(0), x, f.hidden), f.linear(name(1), x, f.hidden), f.linear(name(2), x, f.hidden), bias)
		x = f.norm(name(4), plus(x, f.linear(name(3), mixed, f.hidden)))
		x = f.norm(name(7), plus(x, f.linear(name(6), apply(f.linear(name(5), x, 2*f.hidden), gelu), f.hidden)))
	}
	return x
}

func (f *fixture) rotate(x matrix, theta float64) matrix {
	half := f.hidden / heads / 2
	return each(x, func(r, c int, value float64) float64 {
		sin, cos := math.Sincos(float64(r) * math.Pow(theta, -float64(c%half)/float64(half)))
		if c/half%2 == 0 {
			return value*cos - x[r][c+half]*sin
		}
		return value*cos + x[r][c-half]*sin
	})
}

func (f *fixture) modernBERT(ids []int32) matrix {
	h := f.hidden
	x := f.norm(f.prefix+"embeddings.norm", f.lookUp("tok_embeddings", len(vocabulary), ids))
	for i := range layers {
		at, normed, theta := fmt.Sprintf("%slayers.%d.", f.prefix, i), x, 160000.0
		if i > 0 {
			normed, theta = f.norm(at+"attn_norm", x), 10000
		}
		qkv := f.linear(at+"attn.Wqkv", normed, 3*h)
		mixed := f.attention(f.rotate(columns(qkv, 0, h), theta), f.rotate(columns(qkv, h, 2*h), theta), columns(qkv, 2*h, 3*h), func(_, distance int) float64 {
			if i > 0 && max(distance, -distance) > window/2 {
				return math.Inf(-1)
			}
			return 0
		})
		x = plus(x, f.linear(at+"attn.Wo", mixed, h))
		inner := f.linear(at+"mlp.Wi", f.norm(at+"mlp_norm", x), 4*h)
		gated := each(columns(inner, 0, 2*h), func(r, c int, value float64) float64 { return gelu(value) * inner[r][2*h+c] })
		x = plus(x, f.linear(at+"mlp.Wo", gated, h))
	}
	return f.norm(f.prefix+"final_norm", x)
}

// reference returns the model's mean vector for a text, or its logits for the text or for each token.
func (f *fixture) reference(ids, types []int32) (flat []float32) {
	x := f.tokenVectors(ids, types)
	output := "classifier"
	if f.head == textHead {
		x = x[:1]
	}
	switch {
	case f.head == noHead:
		x = meanRow(x)
	case f.family == "modernbert":
		x = f.norm("head.norm", apply(f.linear("head.dense", x, f.hidden), gelu))
	case f.head == tokenHead:
	case f.family == "bert":
		x = apply(f.linear("bert.pooler.dense", x, f.hidden), math.Tanh)
	case f.family == "distilbert":
		x = apply(f.linear("pre_classifier", x, f.hidden), func(x float64) float64 { return max(x, 0) })
	default:
		x, output = apply(f.linear("classifier.dense", x, f.hidden), math.Tanh), "classifier.out_proj"
	}
	if f.head != noHead {
		x = f.linear(output, x, len(f.labels))
	}
	for _, value := range slices.Concat(x...) {
		flat = append(flat, float32(value))
	}
	return flat
}
