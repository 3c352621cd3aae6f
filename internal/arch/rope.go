package arch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
)

// Rotary position embeddings (RoPE) turn elements i and i+size/2 of each head of the queries and keys, as a pair, by
// the token's position times a rate. A scaling slows some rates, so that a model reads longer texts than it was first trained on.

// ropeSpellings are the places that config.json has had for these settings.
type ropeSpellings struct {
	// Since version 5, transformers writes only RopeParameters.
	RopeParameters    json.RawMessage `json:"rope_parameters"`
	RopeScaling       json.RawMessage `json:"rope_scaling"`
	RopeTheta         float64         `json:"rope_theta"`
	RotatedFraction   float64         `json:"partial_rotary_factor"`
	OriginalPositions float64         `json:"original_max_position_embeddings"`
	Interleaved       bool            `json:"rope_interleaved"`
}

type ropeSettings struct {
	Type              string  `json:"rope_type"`
	OldType           string  `json:"type"`
	Theta             float64 `json:"rope_theta"`
	RotatedFraction   float64 `json:"partial_rotary_factor"`
	Factor            float64 `json:"factor"`
	OriginalPositions float64 `json:"original_max_position_embeddings"`
	// For llama3.
	LowFrequency  float64 `json:"low_freq_factor"`
	HighFrequency float64 `json:"high_freq_factor"`
	// For yarn.
	AttentionFactor *float64 `json:"attention_factor"`
	BetaFast        float64  `json:"beta_fast"`
	BetaSlow        float64  `json:"beta_slow"`
	MScale          float64  `json:"mscale"`
	MScaleAll       float64  `json:"mscale_all_dim"`
	Truncate        *bool    `json:"truncate"`

	// divisors, if set, has a number for each rate to be divided by. That is how GGUF stores llama3's scaling.
	divisors []float32
	// computeRates sets these. The cosines and sines are multiplied by magnitude.
	rates     []float32
	magnitude float64
}

// readRope reads the settings in the given JSON objects, of which the later ones take precedence.
func (s *ropeSpellings) readRope(theta float64, objects ...json.RawMessage) (*ropeSettings, error) {
	r := &ropeSettings{Theta: theta, RotatedFraction: s.RotatedFraction}
	for _, object := range objects {
		if object == nil {
			continue
		}
		earlierType := r.Type
		r.Type, r.OldType = "", ""
		if err := json.Unmarshal(object, r); err != nil {
			return nil, fmt.Errorf("its settings for RoPE: %w", err)
		}
		r.Type = cmp.Or(r.Type, r.OldType, earlierType)
	}
	r.OriginalPositions = cmp.Or(s.OriginalPositions, r.OriginalPositions)
	if s.Interleaved {
		return nil, notImplemented("rope_interleaved", true)
	}
	return r, nil
}

// readCommonRope reads the settings of a family whose layers all rotate alike.
func (c *DecoderConfig) readCommonRope(s *decoderSettings) (err error) {
	var byLayer map[string]json.RawMessage
	if json.Unmarshal(s.RopeParameters, &byLayer) == nil && (byLayer[fullAttention] != nil || byLayer[slidingAttention] != nil) {
		return fmt.Errorf("rope_parameters for each type of layer are not implemented for %s", c.Family)
	}
	c.rope, err = s.readRope(s.RopeTheta, s.RopeParameters, s.RopeScaling)
	return err
}

// computeRates checks the settings, and works out the rates and the magnitude.
func (r *ropeSettings) computeRates(c *DecoderConfig) error {
	if r.RotatedFraction != 0 && r.RotatedFraction != 1 {
		return notImplemented("partial_rotary_factor", r.RotatedFraction)
	}
	r.OriginalPositions, r.magnitude = cmp.Or(r.OriginalPositions, float64(c.Positions)), 1
	// slowed returns how far a rate moves towards rate/Factor, from 0 to 1.
	var slowed func(pair int, rate float64) float64
	switch r.Type {
	case "", "default", "dynamic": // dynamic scaling starts only beyond the model's positions, where ebb does not go
		r.Factor, slowed = 1, func(int, float64) float64 { return 0 }
	case "linear":
		slowed = func(int, float64) float64 { return 1 }
	case "llama3":
		if r.LowFrequency <= 0 || r.HighFrequency < r.LowFrequency {
			return fmt.Errorf("its low_freq_factor %v and high_freq_factor %v are not valid", r.LowFrequency, r.HighFrequency)
		}
		slowed = func(_ int, rate float64) float64 {
			turns := r.OriginalPositions * rate / (2 * math.Pi)
			return 1 - ramp(turns, r.LowFrequency, r.HighFrequency)
		}
	case "yarn":
		slowed = r.yarn(c)
	default:
		return notImplemented("rope_type", r.Type)
	}

	r.rates = make([]float32, c.HeadSize/2)
	valid := r.Theta > 0 && r.Factor > 0 && r.OriginalPositions > 0 && isFinite(r.magnitude)
	for i := range r.rates {
		// The roundings to float32 are those of transformers. A rate's error is multiplied by the position.
		rate := float64(1 / float32(math.Pow(r.Theta, float64(float32(i)/float32(len(r.rates))))))
		part := slowed(i, rate)
		r.rates[i] = float32(rate*(1-part) + rate/r.Factor*part)
		if r.divisors != nil {
			r.rates[i] /= r.divisors[i]
		}
		valid = valid && isFinite(float64(r.rates[i]))
	}
	if !valid {
		return fmt.Errorf("its settings for RoPE are not valid: the type %q with a theta of %v and a factor of %v", r.Type, r.Theta, r.Factor)
	}
	return nil
}

// yarn slows the pairs that make few turns over the original positions, and sets the magnitude.
// See Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models", 2023.
func (r *ropeSettings) yarn(c *DecoderConfig) func(pair int, rate float64) float64 {
	r.Factor = cmp.Or(r.Factor, float64(c.Positions)/r.OriginalPositions)
	magnitude := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(r.Factor, 1)) }
	r.magnitude = magnitude(1)
	if r.MScale != 0 && r.MScaleAll != 0 {
		r.magnitude = magnitude(r.MScale) / magnitude(r.MScaleAll)
	}
	r.magnitude = valueOr(r.AttentionFactor, r.magnitude)

	pairWithTurns := func(turns float64) float64 {
		return float64(c.HeadSize/2) * math.Log(r.OriginalPositions/(2*math.Pi*turns)) / math.Log(r.Theta)
	}
	first, last := pairWithTurns(cmp.Or(r.BetaFast, 32)), pairWithTurns(cmp.Or(r.BetaSlow, 1))
	if valueOr(r.Truncate, true) {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, float64(c.HeadSize-1))
	return func(pair int, _ float64) float64 { return ramp(float64(pair), first, last) }
}

// ramp rises from 0 where x is low to 1 where it is high.
func ramp(x, low, high float64) float64 {
	return min(max((x-low)/cmp.Or(high-low, 0.001), 0), 1)
}
