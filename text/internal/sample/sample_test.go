package sample

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// bySorting gives each token's probability in the textbook way.
func bySorting(s Settings, logits []float32) []float64 {
	order := Top(logits, len(logits))
	if s.TopK > 0 {
		order = order[:min(s.TopK, len(order))]
	}
	weight := func(id int32) float64 { return math.Exp(float64(logits[id]-logits[order[0]]) / s.Temperature) }
	var all, kept float64
	for _, id := range order {
		all += weight(id)
	}
	probabilities := make([]float64, len(logits))
	for _, id := range order {
		if kept < cmp.Or(s.TopP, 1)*all && weight(id) >= s.MinP {
			probabilities[id] = weight(id)
			kept += weight(id)
		}
	}
	for i := range probabilities {
		probabilities[i] /= kept
	}
	return probabilities
}

func randomLogits(r *rand.Rand, n int) []float32 {
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(10 + 2*r.NormFloat64())
	}
	return logits
}

func TestFiltersKeepTheTokensThatSortingKeeps(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		s := Settings{Temperature: 0.5 + r.Float64(), TopK: r.IntN(2) * r.IntN(400), TopP: float64(r.IntN(2)) * r.Float64(), MinP: float64(r.IntN(2)) * r.Float64() / 10}
		weights := randomLogits(r, 1+r.IntN(300))
		want := bySorting(s, weights)
		exponentiate(weights, slices.Max(weights), float32(1/s.Temperature))
		cutoff := New(s, nil).cutoff(weights, slices.Max(weights))
		for id, weight := range weights {
			if (weight >= cutoff) != (want[id] > 0) {
				t.Fatalf("%+v: token %d has the weight %v against a cutoff of %v, but its probability should be %v", s, id, weight, cutoff, want[id])
			}
		}
	}
}

func TestFirstTokensOfConsecutiveSeedsFollowTheProbabilities(t *testing.T) {
	const draws = 10_000
	s, logits := Settings{Temperature: 1.5, TopK: 12, TopP: 0.95}, randomLogits(rand.New(rand.NewPCG(3, 4)), 40)
	even := func(id int32) bool { return id%2 == 0 }
	counts := make([]float64, len(logits))
	for s.Seed = range uint64(draws) {
		id, err := New(s, nil).Next(slices.Clone(logits), even)
		if err != nil {
			t.Fatal(err)
		}
		counts[id]++
	}
	for id := 1; id < len(logits); id += 2 {
		logits[id] = never
	}
	for id, p := range bySorting(s, logits) {
		if math.Abs(counts[id]-p*draws) > 4*math.Sqrt(draws*p*(1-p)) {
			t.Errorf("token %d came %v times, want about %.0f", id, counts[id], p*draws)
		}
	}
}

func TestPenaltiesAndBias(t *testing.T) {
	for _, c := range []struct {
		Settings
		want []int32
	}{
		{Settings{}, []int32{0, 0, 0, 0}},
		{Settings{Bias: map[int32]float32{3: 10}}, []int32{3, 3, 3, 3}},
		{Settings{RepetitionPenalty: 2}, []int32{1, 2, 0, 0}}, // the prompt counts
		{Settings{PresencePenalty: 0.6}, []int32{0, 1, 0, 0}}, // here it does not
		{Settings{FrequencyPenalty: 0.3}, []int32{0, 0, 1, 0}},
	} {
		var got []int32
		sampler := New(c.Settings, []int32{0})
		for range c.want {
			id, _ := sampler.Next([]float32{4, 3.5, 3, -1}, nil)
			got = append(got, id)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v, want %v", c.Settings, got, c.want)
		}
	}
}

func TestErrors(t *testing.T) {
	nan := math.NaN()
	if _, err := New(Settings{}, nil).Next([]float32{1, float32(nan), 2}, nil); !errors.Is(err, errNotFinite) {
		t.Errorf("NaN gave %v", err)
	}
	if _, err := New(Settings{}, nil).Next([]float32{1, 2}, func(int32) bool { return false }); !errors.Is(err, ErrNoToken) {
		t.Errorf("with no token allowed, got %v", err)
	}
	for name, s := range map[string]Settings{"temperature": {Temperature: nan}, "top_p": {TopP: 1.1}, "top_k": {TopK: -2}, "logit_bias": {Bias: map[int32]float32{5: 1}}} {
		if err := s.Check(5); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("a bad %s gave %v", name, err)
		}
	}
}

func TestLogSumExpAndTop(t *testing.T) {
	logits, sum := randomLogits(rand.New(rand.NewPCG(5, 6)), 2500), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	if got := LogSumExp(logits); math.Abs(got-math.Log(sum)) > 1e-5 {
		t.Errorf("got %v, want %v", got, math.Log(sum))
	}
	if got := Top([]float32{1, 5, 3, 5, 4}, 3); !slices.Equal(got, []int32{1, 3, 4}) {
		t.Errorf("the top three are %v", got)
	}
}

func BenchmarkNext(b *testing.B) {
	logits := randomLogits(rand.New(rand.NewPCG(1, 2)), 150_000)
	row := slices.Clone(logits)
	for name, s := range map[string]Settings{"greedy": {}, "filtered": {Temperature: 0.7, TopK: 20, TopP: 0.9}} {
		b.Run(name, func(b *testing.B) {
			sampler := New(s, nil)
			for b.Loop() {
				copy(row, logits)
				if _, err := sampler.Next(row, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
