// Generate continues a text with a language model. Its key-value cache has a fixed length, so
// one plan serves every token, and the peak is known before the first.
//
// It takes a folder with model.onnx and tokenizer.json, for a decoder with GPT-2's kind of
// tokenizer, as Hugging Face's Optimum exports one. For GPT-2 (OpenAI, MIT):
//
//	optimum-cli export onnx --model openai-community/gpt2 --task text-generation-with-past gpt2
//	go run ./examples/generate -model gpt2 -budget 128 "The tide goes out"
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb"
)

const pastPrefix = "past_key_values."

// A decoder is a model and the key-value cache for one text. Its mask hides the positions in the
// cache that are still empty.
type decoder struct {
	model  *ebb.Model
	cache  ebb.Inputs // each of shape [1, heads, length, size]
	mask   []int64    // one element for each position in the cache, and one for the new token
	filled int
}

// newDecoder plans a step, and allocates the cache only if the plan fits the budget.
func newDecoder(s *ebb.Scope, model *ebb.Model, length int) (*decoder, *ebb.Plan, error) {
	specs := map[string]ebb.Spec{"input_ids": {Shape: []int{1, 1}}, "position_ids": {Shape: []int{1, 1}}, "attention_mask": {Shape: []int{1, length + 1}}}
	past := slices.DeleteFunc(model.Inputs(), func(p ebb.Port) bool { return !strings.HasPrefix(p.Name, pastPrefix) || len(p.Shape) != 4 })
	for _, p := range past {
		specs[p.Name] = ebb.Spec{Shape: []int{1, p.Shape[1], length, p.Shape[3]}}
	}
	plan, err := model.Plan(specs)
	if err != nil || len(past) == 0 {
		return nil, nil, cmp.Or(err, errors.New("the model has no key-value cache"))
	}
	d := &decoder{model: model, cache: ebb.Inputs{}, mask: append(make([]int64, length), 1)}
	for _, p := range past {
		d.cache[p.Name] = s.Cast(ebb.Full[float32](s, 0, specs[p.Name].Shape...).Move(), p.Type)
	}
	return d, plan, nil
}

// step takes a token, and returns the most likely next one.
func (d *decoder) step(s *ebb.Scope, token int64) (int64, error) {
	inputs := maps.Clone(d.cache)
	inputs["input_ids"], inputs["position_ids"] = ebb.Full(s, token, 1, 1), ebb.Full(s, int64(d.filled), 1, 1)
	inputs["attention_mask"] = ebb.FromSlice(s, d.mask, 1, len(d.mask))
	out, err := d.model.Run(s, inputs)
	if err != nil {
		return 0, err
	}
	for name, past := range d.cache { // the model returns the cache with the new token at its end
		present := out["present."+strings.TrimPrefix(name, pastPrefix)]
		if err := s.CopyTo(s.Index(past, 2, d.filled), s.Index(present, 2, -1)); err != nil {
			return 0, err
		}
	}
	d.mask[d.filled] = 1
	d.filled++
	best, err := ebb.ToSlice[int64](s.ArgMax(out["logits"], -1))
	if err != nil {
		return 0, err
	}
	return best[0], nil
}

// generate calls write with each new token, until it has made count tokens or write returns false.
func generate(ctx context.Context, rt *ebb.Runtime, model *ebb.Model, prompt []int64, count int, write func(token int64) bool) (*ebb.Plan, error) {
	if len(prompt) == 0 || count < 1 {
		return nil, errors.New("it needs a prompt, and at least one token to write")
	}
	text := rt.Scope(ctx)
	defer text.Close()
	d, plan, err := newDecoder(text, model, len(prompt)+count-1)
	for next := int64(0); err == nil && d.filled < len(d.mask)-1; {
		if d.filled < len(prompt) {
			next = prompt[d.filled]
		}
		s := rt.Scope(ctx) // closing it frees every tensor of the step
		next, err = d.step(s, next)
		err = errors.Join(err, s.Close())
		if err == nil && d.filled >= len(prompt) && !write(next) {
			break
		}
	}
	return plan, err
}

func run(ctx context.Context, rt *ebb.Runtime, dir, prompt string, count int) error {
	words, err := loadTokenizer(filepath.Join(dir, "tokenizer.json"))
	if err != nil {
		return err
	}
	model, err := rt.Load(ctx, filepath.Join(dir, "model.onnx"))
	if err != nil {
		return err
	}
	fmt.Print(prompt)
	plan, err := generate(ctx, rt, model, words.encode(prompt), count, func(token int64) bool {
		text, ordinary := words.texts[token]
		fmt.Print(text)
		return ordinary // a special token ends the text
	})
	fmt.Println()
	if err == nil {
		fmt.Fprintf(os.Stderr, "the plan said %.1f MiB, and the peak was %.1f\n", float64(plan.Peak)/ebb.MiB, float64(rt.Stats().Peak)/ebb.MiB)
	}
	return err
}

func main() {
	log.SetFlags(0)
	dir := flag.String("model", "gpt2", "the `folder` with model.onnx and tokenizer.json")
	count, budget := flag.Int("tokens", 60, "how many tokens to write"), flag.Int64("budget", 1024, "the budget in MiB")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: generate -model FOLDER PROMPT; `go doc ./examples/generate` says where the model comes from")
	}
	rt, err := ebb.New(ebb.WithBudget(*budget * ebb.MiB))
	if err == nil {
		err = errors.Join(run(context.Background(), rt, *dir, strings.Join(flag.Args(), " "), *count), rt.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}
