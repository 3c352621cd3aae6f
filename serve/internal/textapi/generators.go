package textapi

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb/text"
)

// Generators are a server's language models, by name. An adapter is served as a model of its own name.
type Generators map[string]*text.Generator

// Names returns the sorted names of the models and their adapters.
func (all Generators) Names() []string {
	names := slices.Collect(maps.Keys(all))
	for _, g := range all {
		names = append(names, g.Adapters()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// baseOf returns the name of the model that is called name or has such an adapter, or "".
func (all Generators) baseOf(name string) string {
	if all[name] != nil {
		return name
	}
	for _, base := range slices.Sorted(maps.Keys(all)) {
		if slices.Contains(all[base].Adapters(), name) {
			return base
		}
	}
	return ""
}

// Describe returns a model as OpenAI's /v1/models lists it.
func (all Generators) Describe(name string) map[string]any {
	base := all.baseOf(name)
	description := map[string]any{"id": name, "object": "model", "created": 0, "owned_by": "ebb", "kind": "generator", "max_tokens": all[base].ContextLength()}
	if base != name {
		description["parent"] = base
	}
	return description
}

// chooseGenerator returns the language model that a request names, or the only one if it names none.
func (r *Request) chooseGenerator(name string) (g *text.Generator, adapter string, err error) {
	if name == "" {
		name = r.Model
	}
	names := r.Generators.Names()
	switch {
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "" && len(names) > 1:
		return nil, "", invalid("model", "say which of the models %q to use", names)
	case r.Generators.baseOf(name) != "":
	case r.Models[name] != nil:
		return nil, "", invalid("model", "the model %q is of kind %q, and this route needs a language model", name, r.Models[name].Kind())
	default:
		return nil, "", fmt.Errorf("%w: %.100q is not among the language models %q", ErrNoModel, name, names)
	}
	r.Model, r.Chosen = name, true
	base := r.Generators.baseOf(name)
	if base != name {
		adapter = name
	}
	return r.Generators[base], adapter, nil
}
