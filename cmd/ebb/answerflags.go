package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/textfile"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

// answerFlags are the flags that generate and chat share.
type answerFlags struct {
	languageFlags
	request        text.Request
	sampling       []func(*text.Sampling) // each overrides one of the model's own settings
	schema, system string
	switches       map[string]any
}

func (f *answerFlags) register(flags *pflag.FlagSet) {
	f.languageFlags.register(flags)
	setting := func(name, usage string, low, high float64, field func(*text.Sampling) *float64) {
		flags.Func(name, usage, func(word string) error {
			x, err := strconv.ParseFloat(word, 64)
			if err != nil || math.IsNaN(x) || x < low || x > high {
				return fmt.Errorf("it should be a number from %v to %v", low, high)
			}
			f.sampling = append(f.sampling, func(s *text.Sampling) { *field(s) = x })
			return nil
		})
	}
	setting("temperature", "sample at the temperature `T`; 0 takes the likeliest token (default: the model's, or 1)", 0, 100, func(s *text.Sampling) *float64 { return &s.Temperature })
	setting("top-p", "keep the likeliest tokens up to a total probability `P` (default: the model's, or all)", 0, 1, func(s *text.Sampling) *float64 { return &s.TopP })
	setting("min-p", "drop tokens whose probability is below a fraction `P` of the highest", 0, 1, func(s *text.Sampling) *float64 { return &s.MinP })
	setting("repetition-penalty", "scale down the logits of tokens that have occurred by a `FACTOR` such as 1.1", 0, 100, func(s *text.Sampling) *float64 { return &s.RepetitionPenalty })
	setting("presence-penalty", "subtract `X` from the logits of tokens in the answer", -2, 2, func(s *text.Sampling) *float64 { return &s.PresencePenalty })
	setting("frequency-penalty", "subtract `X` for each time that a token is in the answer", -2, 2, func(s *text.Sampling) *float64 { return &s.FrequencyPenalty })
	flags.Func("top-k", "keep the `K` likeliest tokens; 0 keeps all (default: the model's, or all)", func(word string) error {
		var k int
		f.sampling = append(f.sampling, func(s *text.Sampling) { s.TopK = k })
		return wholeNumber(&k, 0)(word)
	})
	flags.Func("seed", "sample with the seed `N`, so that the answer is the same each time (default: a random one)", func(word string) error {
		seed, err := strconv.ParseUint(word, 10, 64)
		if err != nil {
			return errors.New("it should be a whole number, 0 or more")
		}
		f.request.Seed = &seed
		return nil
	})
	flags.Func("max-tokens", "write at most `N` tokens (default: until the model ends its answer)", wholeNumber(&f.request.MaxTokens, 1))
	flags.StringArrayVar(&f.request.Stop, "stop", nil, "end the answer before this `TEXT` (repeatable)")
	flags.StringVar(&f.schema, "schema", "", "answer in JSON that follows the schema in a `FILE`, or one given in place")
	flags.StringVar(&f.system, "system", "", "start with a system message, a `TEXT`")
	flags.Func("switch", "set a variable of the chat template, as `NAME=VALUE`, such as enable_thinking=false (repeatable)", f.setSwitch)
}

// setSwitch reads a value as JSON, or else as a string.
func (f *answerFlags) setSwitch(word string) error {
	name, value, found := strings.Cut(word, "=")
	if !found || name == "" {
		return errors.New("it should be NAME=VALUE, as in enable_thinking=false")
	}
	if f.switches == nil {
		f.switches = map[string]any{}
	}
	switch {
	case strings.EqualFold(value, "true") || strings.EqualFold(value, "false"): // a string would count as true
		f.switches[name] = strings.EqualFold(value, "true")
	case json.Valid([]byte(value)):
		f.switches[name] = json.RawMessage(value)
	default:
		f.switches[name] = value
	}
	return nil
}

func (f *answerFlags) readSchema() ([]byte, error) {
	if f.schema == "" {
		return nil, nil
	}
	if strings.HasPrefix(strings.TrimSpace(f.schema), "{") {
		return []byte(f.schema), nil
	}
	file, err := os.Open(f.schema)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	schema, err := textfile.ReadWhole(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.schema, err)
	}
	return []byte(schema), nil
}

// conversation returns one that has only the system message, if there is one.
func (f *answerFlags) conversation() chat.Conversation {
	c := chat.Conversation{Switches: f.switches, SkipThinking: f.schema != ""}
	if f.system != "" {
		c.Messages = []chat.Message{{Role: "system", Content: f.system}}
	}
	return c
}
