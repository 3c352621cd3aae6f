package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/text"
)

// A namedAdapter is one use of the flag --adapter.
type namedAdapter struct{ name, folder string }

// parseAdapter reads DIR or NAME=DIR. The default name is the folder's own.
func parseAdapter(word string) (namedAdapter, error) {
	name, folder, named := strings.Cut(word, "=")
	if _, err := os.Stat(word); err == nil || !named {
		full, _ := filepath.Abs(word)
		name, folder = filepath.Base(full), word
	}
	if name == "" || folder == "" {
		return namedAdapter{}, errors.New("it should be DIR or NAME=DIR")
	}
	return namedAdapter{name, folder}, nil
}

// forModel returns the flags for one of a server's language models. An adapter whose name is MODEL:NAME belongs to
// that model, and one without a colon to the only one.
func (f *languageFlags) forModel(name string, isFirst bool) (*languageFlags, error) {
	own := *f
	own.adapters = nil
	for _, a := range f.adapters {
		switch saysModel := strings.Contains(a.name, ":"); {
		case !saysModel && !isFirst:
			return nil, fmt.Errorf("several language models are served, so name the adapter's own, as in --adapter %s:%s=%s", name, a.name, a.folder)
		case !saysModel || strings.HasPrefix(a.name, name+":"):
			own.adapters = append(own.adapters, a)
		}
	}
	return &own, nil
}

// checkAdapters fails unless each adapter belongs to one of the served models, and has a name that none of them has.
func (all *servedModels) checkAdapters(adapters []namedAdapter) error {
	var served []string
	for _, g := range all.generators {
		served = append(served, g.Adapters()...)
	}
	for _, a := range adapters {
		if _, taken := all.versions[a.name]; taken {
			return fmt.Errorf("a model and an adapter are both called %q: name the adapter as in --adapter NAME=%s", a.name, a.folder)
		}
		if !slices.Contains(served, a.name) {
			return fmt.Errorf("the adapter %q belongs to no language model that is served", a.name)
		}
	}
	return nil
}

func adapterOptions(adapters []namedAdapter) (options []text.LoadOption) {
	for _, a := range adapters {
		options = append(options, text.WithAdapter(a.name, a.folder))
	}
	return options
}
