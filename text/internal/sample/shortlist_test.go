package sample

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAShortlistChoosesAsTheWholeVocabularyDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 300 {
		logits, grain := make([]float32, 1+random.IntN(3000)), []float64{1e-3, 0.5, 100}[trial%3] // coarse ones tie
		for i := range logits {
			logits[i] = float32(grain * math.Round(2*random.NormFloat64()/grain))
			if i > 0 && random.IntN(4) == 0 {
				logits[i] = never
			}
		}
		if trial%5 == 0 {
			slices.Sort(logits)
		}
		s := New(Settings{Temperature: 0.8, TopK: 1 + random.IntN(150), TopP: float64(trial%2) * 0.9, MinP: 0.01}, nil)
		highest, draw, weights := slices.Max(logits), random.Float64(), slices.Clone(logits)
		exponentiate(weights, highest, float32(1/s.Temperature))
		want := pick(weights, s.cutoff(weights, slices.Max(weights)), draw)
		if got := s.choose(logits, highest, draw); got != want {
			t.Fatalf("trial %d, %+v: got token %d, want %d", trial, s.Settings, got, want)
		}
	}
}
