// Package sample chooses the next token from a row of logits.
// It works in the row itself, so a request holds nothing that grows with the vocabulary.
package sample

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Settings say how a token is chosen. They apply in the order of transformers: bias, penalties,
// temperature, top-k, top-p and min-p. The zero value takes the likeliest token.
type Settings struct {
	Temperature float64 // 0 takes the likeliest token
	TopK        int     // keeps this many of the likeliest tokens, and any that tie with the last; 0 keeps all
	TopP        float64 // keeps the likeliest tokens up to this total probability; 0 or 1 keeps all
	MinP        float64 // drops tokens whose probability is below this fraction of the highest

	RepetitionPenalty float64 // scales down the logits of tokens in the prompt or the answer; 0 or 1 does nothing
	PresencePenalty   float64 // is subtracted from the logits of tokens in the answer
	FrequencyPenalty  float64 // is subtracted once for each time that a token is in the answer

	Bias map[int32]float32 // is added to logits
	Seed uint64
}

// Check names the first setting that is out of range for a vocabulary of that size.
func (s Settings) Check(vocabulary int) error {
	for _, setting := range []struct {
		name             string
		value, low, high float64
	}{
		{"temperature", s.Temperature, 0, 100},
		{"top_k", float64(s.TopK), 0, math.MaxInt32},
		{"top_p", s.TopP, 0, 1},
		{"min_p", s.MinP, 0, 1},
		{"repetition_penalty", s.RepetitionPenalty, 0, 100},
		{"presence_penalty", s.PresencePenalty, -2, 2},
		{"frequency_penalty", s.FrequencyPenalty, -2, 2},
	} {
		if math.IsNaN(setting.value) || setting.value < setting.low || setting.value > setting.high {
			return fmt.Errorf("%s is %v, but must be from %.0f to %.0f", setting.name, setting.value, setting.low, setting.high)
		}
	}
	for id, bias := range s.Bias {
		if id < 0 || int(id) >= vocabulary {
			return fmt.Errorf("logit_bias names token %d, but the model has %d tokens", id, vocabulary)
		}
		if math.IsNaN(float64(bias)) || math.IsInf(float64(bias), 1) {
			return fmt.Errorf("the logit_bias of token %d is %v", id, bias)
		}
	}
	return nil
}

// ErrNoToken means that every token is ruled out.
var ErrNoToken = errors.New("no token of the vocabulary can continue the answer")

var errNotFinite = errors.New("the model's logits are not finite numbers")

var never = float32(math.Inf(-1))

// A Sampler chooses the tokens of one answer.
type Sampler struct {
	Settings
	random *rand.PCG
	seen   map[int32]int32 // how often each token is in the answer; those of the prompt start at 0
}

// New returns a sampler for the answer to a prompt. The settings must have passed Check.
func New(settings Settings, prompt []int32) *Sampler {
	// Users pick small, consecutive seeds, so these are hashed into the generator's state.
	var key [32]byte
	for i := range 8 {
		key[i] = byte(settings.Seed >> (8 * i))
	}
	hash := rand.NewChaCha8(key)
	s := &Sampler{Settings: settings, random: rand.NewPCG(hash.Uint64(), hash.Uint64())}
	if s.RepetitionPenalty == 0 {
		s.RepetitionPenalty = 1
	}
	if s.RepetitionPenalty != 1 || s.PresencePenalty != 0 || s.FrequencyPenalty != 0 {
		s.seen = map[int32]int32{}
	}
	if s.RepetitionPenalty != 1 {
		for _, id := range prompt {
			s.seen[id] = 0
		}
	}
	return s
}

// Next chooses a token among those that are allowed, or among all if allowed is nil. It overwrites logits.
// Each call draws one random number, so the choice depends only on the seed, the position and the logits.
func (s *Sampler) Next(logits []float32, allowed func(id int32) bool) (int32, error) {
	draw := float64(s.random.Uint64()>>11) / (1 << 53)
	s.adjust(logits)
	id, err := likeliest(logits)
	if err != nil {
		return 0, err
	}
	greedy := s.Temperature < lowestTemperature
	if allowed != nil && (!greedy || !allowed(id)) {
		for i, logit := range logits {
			if logit != never && !allowed(int32(i)) {
				logits[i] = never
			}
		}
		id, err = likeliest(logits)
		if err != nil {
			return 0, err
		}
	}
	if !greedy {
		id = s.choose(logits, logits[id], draw)
	}
	if s.seen != nil {
		s.seen[id]++
	}
	return id, nil
}

// Below this, dividing by the temperature could overflow, and the likeliest token wins anyway.
const lowestTemperature = 1e-6

func (s *Sampler) adjust(logits []float32) {
	for id, bias := range s.Bias {
		logits[id] += bias
	}
	for id, count := range s.seen {
		logit := float64(logits[id])
		if logit > 0 {
			logit /= s.RepetitionPenalty
		} else {
			logit *= s.RepetitionPenalty
		}
		if count > 0 {
			logit -= s.PresencePenalty + s.FrequencyPenalty*float64(count)
		}
		logits[id] = float32(logit)
	}
}

// likeliest returns the first of the highest logits.
func likeliest(logits []float32) (int32, error) {
	id, highest := -1, never
	for i, logit := range logits {
		if logit <= highest {
			continue
		}
		if math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 1) {
			return 0, errNotFinite
		}
		id, highest = i, logit
	}
	if id < 0 {
		return 0, ErrNoToken
	}
	return int32(id), nil
}

// pick chooses among the weights that reach cutoff, in proportion to them, by a draw in [0, 1).
func pick(weights []float32, cutoff float32, draw float64) (id int32) {
	left := draw * total(weights, cutoff)
	for i, weight := range weights {
		if weight < cutoff {
			continue
		}
		id, left = int32(i), left-float64(weight)
		if left < 0 {
			break
		}
	}
	return id
}

// LogSumExp returns what must be subtracted from a logit to give its log-probability.
func LogSumExp(logits []float32) float64 {
	highest, sum := slices.Max(logits), 0.0
	var buffer [1024]float32
	for part := range slices.Chunk(logits, len(buffer)) {
		weights := buffer[:copy(buffer[:], part)]
		exponentiate(weights, highest, 1)
		sum += total(weights, 0)
	}
	return float64(highest) + math.Log(sum)
}

// Top returns the ids of the n highest logits, highest first. It is meant for a small n.
func Top(logits []float32, n int) []int32 {
	if n <= 0 {
		return nil
	}
	top := make([]int32, 0, min(n, len(logits))+1)
	for i, logit := range logits {
		at := len(top)
		for at > 0 && logit > logits[top[at-1]] {
			at--
		}
		if at < n {
			top = slices.Insert(top, at, int32(i))
			top = top[:min(n, len(top))]
		}
	}
	return top
}
