package arch_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func openDecoder(path, quantize string) (*arch.Decoder, error) {
	if !gguf.Is(path) {
		return arch.OpenDecoder(path, quantize)
	}
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	d, err := arch.DecoderFromGGUF(file)
	if err != nil {
		_ = file.Close()
	}
	return d, err
}

// A stepper runs a decoder's step graph, with pages on Go's heap.
type stepper struct {
	*arch.Decoder
	t          testing.TB
	scope      *ebb.Scope
	body, head *program.Model
	cache      op.KVCache
	lengths    []int // of the sequences
}

func newStepper(t testing.TB, path, quantize string, adapt arch.Adapter, budget int64, options ...ebb.Option) *stepper {
	t.Helper()
	d, err := openDecoder(path, quantize)
	ebbtest.Check(t, err)
	s := &stepper{Decoder: d, t: t}
	_, s.scope = ebbtest.Open(t, budget, options...)
	m, err := program.Load(context.Background(), (*run.Scope)(s.scope).Runtime(), path, func(string) (*graph.Model, error) {
		return d.StepGraph(&s.cache, adapt)
	})
	ebbtest.Check(t, err)
	s.body, s.head = ebbtest.Must(m.Only([]string{"hidden"})), ebbtest.Must(m.Only([]string{"logits"}))
	return s
}

// A chunk is the next tokens of a sequence, or rows of padding if that is negative.
type chunk struct {
	sequence int
	tokens   []int32
}

// grow gives a sequence pages for more tokens, full of NaN, and drops those that a window has passed.
func (s *stepper) grow(sequence, tokens int) {
	groups := s.PageGroups()
	for len(s.lengths) <= sequence {
		s.lengths, s.cache.Sequences = append(s.lengths, 0), append(s.cache.Sequences, make([]op.PageTable, len(groups)))
	}
	for i, group := range groups {
		table := &s.cache.Sequences[sequence][i]
		for (table.First+len(table.Pages))*op.PageTokens < s.lengths[sequence]+tokens {
			table.Pages = append(table.Pages, tensor.Raw(slices.Repeat([]uint64{math.MaxUint64}, group.Bytes/8)))
		}
		for group.Window > 0 && (table.First+1)*op.PageTokens <= s.lengths[sequence]-group.Window+1 {
			table.First, table.Pages = table.First+1, table.Pages[1:]
		}
	}
}

// step returns the logits of the wanted rows, or of all rows if that is nil.
func (s *stepper) step(wanted []int32, chunks ...chunk) (logits [][]float32) {
	in := map[string][]int32{"wanted": wanted}
	for _, c := range chunks {
		first := 0
		if c.sequence >= 0 {
			s.grow(c.sequence, len(c.tokens))
			first = s.lengths[c.sequence]
			s.lengths[c.sequence] += len(c.tokens)
		}
		for i, token := range c.tokens {
			if wanted == nil {
				in["wanted"] = append(in["wanted"], int32(len(in["tokens"])))
			}
			in["tokens"], in["sequences"] = append(in["tokens"], token), append(in["sequences"], int32(c.sequence))
			in["positions"] = append(in["positions"], int32(first+i))
		}
	}
	all, err := s.run(in)
	ebbtest.Check(s.t, err)
	return slices.Collect(slices.Chunk(all, s.Config.Vocabulary))
}

func (s *stepper) run(in map[string][]int32) ([]float32, error) {
	scope := (*run.Scope)(s.scope)
	inputs := map[string]*run.Tensor{}
	feed := func(name string, d *tensor.Dense) { inputs[name] = (*run.Tensor)(ebbtest.Upload(s.scope, d)) }
	defer func() {
		for _, x := range inputs {
			x.Release()
		}
	}()
	for name, elements := range in {
		feed(name, tensor.Vector(elements...))
	}
	feed("states", tensor.NewDense(tensor.Float32, tensor.Shape{1, s.Config.Hidden}))
	hidden, err := s.body.Run(scope, inputs)
	if err != nil {
		return nil, err
	}
	inputs["states"].Release()
	inputs["states"] = hidden[0]
	logits, err := s.head.Run(scope, inputs)
	if err != nil {
		return nil, err
	}
	defer logits[0].Release()
	return run.ToSlice[float32](logits[0])
}

// read returns the logits of each token of a new sequence, which it reads in chunks of one size.
func (s *stepper) read(tokens []int32, size int) (logits [][]float32) {
	sequence := len(s.lengths)
	for part := range slices.Chunk(tokens, size) {
		logits = append(logits, s.step(nil, chunk{sequence, part})...)
	}
	return logits
}

func randomTokens(seed, count, vocabulary int) []int32 {
	random, tokens := rand.New(rand.NewPCG(uint64(seed), 0)), make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(vocabulary))
	}
	return tokens
}

func logSoftmax(logits []float32) []float64 {
	top, total, out := float64(slices.Max(logits)), 0.0, make([]float64, len(logits))
	for _, x := range logits {
		total += math.Exp(float64(x) - top)
	}
	shift := top + math.Log(total)
	for i, x := range logits {
		out[i] = float64(x) - shift
	}
	return out
}

// logprobDistance returns the largest difference between two models' log-probabilities, of any token at any position.
func logprobDistance(t *testing.T, got, want [][]float32) (worst float64) {
	t.Helper()
	if len(got) != len(want) || len(got[0]) != len(want[0]) {
		t.Fatalf("%d rows of %d logits, want %d of %d", len(got), len(got[0]), len(want), len(want[0]))
	}
	for row := range want {
		expected := logSoftmax(want[row])
		for i, x := range logSoftmax(got[row]) {
			worst = max(worst, math.Abs(x-expected[i]))
		}
	}
	return worst
}

func needWithin(t *testing.T, got, want [][]float32, limit float64) {
	t.Helper()
	distance := logprobDistance(t, got, want)
	t.Logf("log-probabilities differ by up to %.2g", distance)
	if math.IsNaN(distance) || distance > limit {
		t.Errorf("that is more than %v", limit)
	}
}

func needSameBits(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: %d rows, want %d", what, len(got), len(want))
	}
	for row := range want {
		if !slices.Equal(tensor.Raw(got[row]), tensor.Raw(want[row])) {
			t.Fatalf("%s: position %d has other bits: %v, want %v", what, row, got[row][:4], want[row][:4])
		}
	}
}
