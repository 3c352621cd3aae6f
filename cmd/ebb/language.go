package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/text"
)

// languageFlags are the flags of the commands that load a language model.
type languageFlags struct {
	quantization string
	adapters     []namedAdapter
}

func (f *languageFlags) register(flags *pflag.FlagSet) {
	flags.Func("quantize", "quantize a safetensors language model as it loads, to a `TYPE`: q8 or q4", func(word string) error {
		f.quantization = strings.ToLower(word)
		if f.quantization != "q8" && f.quantization != "q4" {
			return errors.New("it should be q8 or q4")
		}
		return nil
	})
	flags.Lookup("quantize").Annotations = map[string][]string{choicesKey: {"q8", "q4"}}
	flags.Func("adapter", "apply the LoRA adapter in `DIR`; a server takes many, each as [NAME=]DIR, and a request chooses one as its model", func(word string) error {
		adapter, err := parseAdapter(word)
		f.adapters = append(f.adapters, adapter)
		return err
	})
}

func (f *languageFlags) load(c *cobra.Command, common *commonFlags, rt *ebb.Runtime, name string) (*text.Generator, error) {
	options := append(adapterOptions(f.adapters), text.WithHub(common.hubClient(c)), text.WithQuantization(f.quantization))
	return text.LoadGenerator(c.Context(), rt, name, options...)
}
