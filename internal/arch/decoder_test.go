package arch_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gguftest"
)

const ample = 64 << 20

func writeFolder(t *testing.T, m *decodertest.Model, stored tensor.DType) string {
	folder := t.TempDir()
	ebbtest.Check(t, m.WriteFolder(folder, stored))
	return folder
}

func writeGGUF(t *testing.T, metadata map[string]any, tensors []gguftest.Tensor) string {
	file := filepath.Join(t.TempDir(), "model.gguf")
	ebbtest.Check(t, gguftest.Write(file, metadata, tensors))
	return file
}

func eachFamily(t *testing.T, test func(t *testing.T, m *decodertest.Model)) {
	for _, family := range decodertest.Families {
		t.Run(family, func(t *testing.T) { test(t, decodertest.New(family)) })
	}
}

func TestDecodersFollowTheirDefinitions(t *testing.T) {
	eachFamily(t, func(t *testing.T, m *decodertest.Model) {
		tokens := randomTokens(1, 80, m.Vocabulary)
		want := m.Logits(tokens)
		for _, stored := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16} {
			needWithin(t, newStepper(t, writeFolder(t, m, stored), "", nil, ample).read(tokens, 40), want, 0.01)
		}
	})
}

func TestGGUFEqualsTheFolder(t *testing.T) {
	eachFamily(t, func(t *testing.T, m *decodertest.Model) {
		tokens := randomTokens(2, 60, m.Vocabulary)
		for _, stored := range []quant.Type{quant.F32, quant.F16, quant.BF16} {
			metadata, tensors := m.GGUF(stored)
			got := newStepper(t, writeGGUF(t, metadata, tensors), "", nil, ample).read(tokens, 60)
			want := newStepper(t, writeFolder(t, m, stored.Float()), "", nil, ample).read(tokens, 60)
			if m.Family == "gpt2" { // whose matrices are transposed in a folder, and so go to another kernel
				needWithin(t, got, want, 0.002)
			} else {
				needSameBits(t, stored.String(), got, want)
			}
		}
	})
}

// TestQuantizingAsItLoads compares with a GGUF file that has exact tables, an 8-bit head and quantized layers.
func TestQuantizingAsItLoads(t *testing.T) {
	eachFamily(t, func(t *testing.T, m *decodertest.Model) {
		m.Tied = false
		folder := writeFolder(t, m, tensor.BFloat16)
		_, exact := m.GGUF(quant.F32)
		_, eightBits := m.GGUF(quant.Q8_0)
		for name, stored := range map[string]quant.Type{"q8": quant.Q8_0, "q4": quant.Q4_0} {
			metadata, tensors := m.GGUF(stored)
			for i, x := range tensors {
				switch x.Name {
				case "token_embd.weight", "position_embd.weight":
					tensors[i] = exact[i]
				case "output.weight":
					tensors[i] = eightBits[i]
				}
			}
			tokens := randomTokens(3, 20, m.Vocabulary)
			want := newStepper(t, writeGGUF(t, metadata, tensors), "", nil, ample).read(tokens, 20)
			needSameBits(t, name, newStepper(t, folder, name, nil, ample).read(tokens, 20), want)
		}
	})
}

// TestBitsDependOnlyOnTheSequence reads three sequences whole and alone, and then mixed, in chunks of random sizes,
// beside padding, on other threads and in a budget that the weights do not fit.
func TestBitsDependOnlyOnTheSequence(t *testing.T) {
	eachFamily(t, func(t *testing.T, m *decodertest.Model) {
		folder, random := writeFolder(t, m, tensor.BFloat16), rand.New(rand.NewPCG(4, 4))
		for _, quantize := range []string{"", "q4"} {
			sequences := [][]int32{randomTokens(4, 70, m.Vocabulary), randomTokens(5, 45, m.Vocabulary), randomTokens(6, 9, m.Vocabulary)}
			alone := newStepper(t, folder, quantize, nil, ample, ebb.WithThreads(1))
			var want [][][]float32
			for _, tokens := range sequences {
				want = append(want, alone.read(tokens, len(tokens)))
			}
			mixed, got := newStepper(t, folder, quantize, nil, ample, ebb.WithThreads(3)), make([][][]float32, len(sequences))
			for done := false; !done; {
				var chunks []chunk
				for _, i := range random.Perm(len(sequences)) {
					rest := sequences[i][len(got[i]):]
					chunks = append(chunks, chunk{i, rest[:min([]int{0, 1, 1, 1, 2, 13}[random.IntN(6)], len(rest))]})
				}
				chunks = slices.Insert(chunks, random.IntN(4), chunk{-1, make([]int32, random.IntN(2))})
				if !slices.ContainsFunc(chunks, func(c chunk) bool { return len(c.tokens) > 0 }) {
					continue
				}
				logits := mixed.step(nil, chunks...)
				for _, c := range chunks {
					if c.sequence >= 0 {
						got[c.sequence] = append(got[c.sequence], logits[:len(c.tokens)]...)
					}
					logits = logits[len(c.tokens):]
				}
				done = slices.EqualFunc(got, sequences, func(rows [][]float32, tokens []int32) bool { return len(rows) == len(tokens) })
			}
			for i := range sequences {
				needSameBits(t, fmt.Sprintf("%q, sequence %d", quantize, i), got[i], want[i])
			}
			needSameBits(t, "one at a time", mixed.read(sequences[2], 1), want[2])
			needSameBits(t, "two wanted rows", alone.step([]int32{40, 3}, chunk{3, sequences[1]}), [][]float32{want[1][40], want[1][3]})
		}
		tokens := randomTokens(7, 12, m.Vocabulary)
		needSameBits(t, "a small budget", newStepper(t, folder, "", nil, 160<<10).read(tokens, 4), newStepper(t, folder, "", nil, ample).read(tokens, 12))
	})
}

func TestAdaptersSeeEveryProjection(t *testing.T) {
	eachFamily(t, func(t *testing.T, m *decodertest.Model) {
		var seen []arch.Projection
		onWantedRows := 0
		folder, tokens := writeFolder(t, m, tensor.Float32), randomTokens(8, 5, m.Vocabulary)
		s := newStepper(t, folder, "", func(g *graph.Graph, p arch.Projection, _, y *graph.Value) *graph.Value {
			if p.Wanted != nil {
				onWantedRows++
			}
			p.Wanted = nil
			seen = append(seen, p)
			if p.Name != "model.layers.0.self_attn.v_proj" && p.Name != "transformer.h.0.attn.c_attn" {
				return y
			}
			return g.Add("Neg", nil, y)
		}, ample)
		if perLayer := len(seen) / m.Layers; !slices.Equal(seen, s.Projections()) || onWantedRows != perLayer/2+1 {
			t.Errorf("the adapter saw %v, of which %d had only the wanted rows; want %v", seen, onWantedRows, s.Projections())
		}
		if logprobDistance(t, s.read(tokens, 5), m.Logits(tokens)) < 0.05 {
			t.Error("the adapter's result was not used")
		}
	})
}

func TestPageGroups(t *testing.T) {
	const layerBytes = 2 * op.PageTokens * (24 + 32) * 2 // two heads, whose values are padded
	for family, want := range map[string][]arch.PageGroup{
		"llama": {{0, 3 * layerBytes}}, "mistral": {{40, 3 * layerBytes}}, "gemma3_text": {{40, 2 * layerBytes}, {0, layerBytes}},
	} {
		if got := newStepper(t, writeFolder(t, decodertest.New(family), tensor.Float16), "", nil, ample).PageGroups(); !slices.Equal(got, want) {
			t.Errorf("%s has the groups %v, want %v", family, got, want)
		}
	}
}

func TestAStepWithoutItsPagesFails(t *testing.T) {
	s := newStepper(t, writeFolder(t, decodertest.New("llama"), tensor.Float16), "", nil, ample)
	s.read(randomTokens(9, 40, 100), 40)
	step := func(sequence, position int32) error {
		_, err := s.run(map[string][]int32{"tokens": {1}, "positions": {position}, "sequences": {sequence}, "wanted": {0}})
		return err
	}
	ebbtest.Says(t, step(1, 0), "sequence 1, for which the cache has no table")
	ebbtest.Says(t, step(0, -1), "cannot be position -1")
	ebbtest.Says(t, step(0, 64), "needs page 2")
	ebbtest.Check(t, step(0, 40))
	s.cache.Sequences[0][0].Pages[0] = nil
	ebbtest.Says(t, step(0, 40), "needs page 0")
}
