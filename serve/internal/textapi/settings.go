package textapi

import (
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/ebb/ebb/text"
)

// maxChoices is the most answers to one prompt, as in OpenAI's API.
const maxChoices = 128

// settings are the parameters that /v1/completions and /v1/chat/completions share.
type settings struct {
	model                                      string
	stream, includeUsage, ignoreEOS            bool
	choices                                    int
	maxTokens, topK                            *int
	temperature, topP, minP, repetitionPenalty *float64
	presencePenalty, frequencyPenalty          float64
	bias                                       short[map[int32]float32]
	seed                                       *seed
	stop                                       texts
	format                                     responseFormat
}

// members returns the places of the shared parameters, with those of one route.
func (s *settings) members(more members) *members {
	s.choices = 1
	all := members{
		"model": &s.model, "stream": &s.stream, "n": &s.choices, "max_tokens": &s.maxTokens, "ignore_eos": &s.ignoreEOS,
		"temperature": &s.temperature, "top_k": &s.topK, "top_p": &s.topP, "min_p": &s.minP, "logit_bias": &s.bias,
		"repetition_penalty": &s.repetitionPenalty, "presence_penalty": &s.presencePenalty, "frequency_penalty": &s.frequencyPenalty,
		"seed": &s.seed, "stop": &s.stop, "response_format": &s.format,
		"stream_options": &members{"include_usage": &s.includeUsage, "include_obfuscation": &ignored{}, "continuous_usage_stats": &ignored{}},
	}
	for _, name := range []string{"user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "cache_prompt", "keep_alive"} {
		all[name] = &ignored{}
	}
	for name, place := range more {
		all[name] = place
	}
	return &all
}

// request returns all but the prompt and the limit of a request to a model, whose own sampling fills the gaps.
func (s *settings) request(g *text.Generator, adapter string) (text.Request, error) {
	if s.choices < 1 || s.choices > maxChoices {
		return text.Request{}, invalid("n", "n is %d, but must be from 1 to %d", s.choices, maxChoices)
	}
	for id, bias := range s.bias.value {
		if bias < -100 || bias > 100 {
			return text.Request{}, invalid("logit_bias", "the logit_bias of token %d is %v, but must be from -100 to 100", id, bias)
		}
	}
	sampling := g.Sampling()
	override(&sampling.Temperature, s.temperature)
	override(&sampling.TopK, s.topK)
	override(&sampling.TopP, s.topP)
	override(&sampling.MinP, s.minP)
	override(&sampling.RepetitionPenalty, s.repetitionPenalty)
	sampling.PresencePenalty, sampling.FrequencyPenalty, sampling.Bias = s.presencePenalty, s.frequencyPenalty, s.bias.value
	if sampling.TopK == -1 { // which is how vLLM's clients turn it off
		sampling.TopK = 0
	}
	if s.topP != nil && *s.topP == 0 { // which keeps one token here, and all of them in package text
		sampling.TopP = math.SmallestNonzeroFloat32
	}
	return text.Request{
		Sampling: &sampling, Seed: (*uint64)(s.seed), Adapter: adapter, IgnoreEOS: s.ignoreEOS, Schema: s.format.schema,
		Stop: slices.DeleteFunc(s.stop, func(stop string) bool { return stop == "" }),
	}, nil
}

func override[T any](setting, given *T) {
	if given != nil {
		*setting = *given
	}
}

// A seed may be negative, or beyond an int64.
type seed uint64

// UnmarshalJSON implements json.Unmarshaler.
func (s *seed) UnmarshalJSON(data []byte) error {
	if data[0] != '-' {
		return json.Unmarshal(data, (*uint64)(s))
	}
	var negative int64
	err := json.Unmarshal(data, &negative)
	*s = seed(negative)
	return err
}

// A responseFormat has a JSON schema, or nil for free text.
type responseFormat struct{ schema json.RawMessage }

// UnmarshalJSON implements json.Unmarshaler.
func (f *responseFormat) UnmarshalJSON(data []byte) error {
	var kind string
	named := members{"schema": &f.schema, "name": &ignored{}, "description": &ignored{}, "strict": &ignored{}}
	if err := (&members{"type": &kind, "json_schema": &named, "schema": &f.schema}).UnmarshalJSON(data); err != nil {
		return err
	}
	switch {
	case kind == "json_object" && f.schema == nil:
		f.schema = json.RawMessage(`{"type":"object"}`)
	case kind == "json_schema" && f.schema == nil:
		return errors.New(`it has no "json_schema" with a "schema"`)
	case kind == "text":
		f.schema = nil
	case kind != "json_object" && kind != "json_schema":
		return errors.New(`its "type" must be "text", "json_object" or "json_schema"`)
	}
	return nil
}
