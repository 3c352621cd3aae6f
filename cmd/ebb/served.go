package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/traindata"
	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/text"
)

// servedModels are a server's models by name. A name may be in the first map and in one other. The runtime closes them.
type servedModels struct {
	tensors    map[string]*ebb.Model
	texts      map[string]*text.Model
	generators map[string]*text.Generator
	// versions has every model, and is 1 except in a Triton repository.
	versions map[string]int
}

// loadServed loads each MODEL or NAME=MODEL, which is a file, a folder or a name on the hub.
func loadServed(c *cobra.Command, common *commonFlags, rt *ebb.Runtime, language *languageFlags, args []string) (*servedModels, error) {
	all := &servedModels{tensors: map[string]*ebb.Model{}, texts: map[string]*text.Model{}, generators: map[string]*text.Generator{}, versions: map[string]int{}}
	for _, arg := range args {
		found, err := findServed(c, arg)
		if err != nil {
			return nil, err
		}
		for _, model := range found {
			if _, taken := all.versions[model.name]; taken {
				return nil, fmt.Errorf("two models are called %q: name them as in NAME=%s", model.name, model.source)
			}
			all.versions[model.name] = model.version
			if err := all.load(c, common, rt, language, model.name, model.source); err != nil {
				return nil, err
			}
		}
	}
	if language.quantization != "" && len(all.generators) == 0 {
		return nil, errors.New("--quantize applies to language models, and none is served")
	}
	return all, all.checkAdapters(language.adapters)
}

func splitName(arg string) (name, source string) {
	name, source, named := strings.Cut(arg, "=")
	if _, err := os.Stat(arg); err != nil && named {
		return name, source
	}
	if hub.IsName(arg) {
		name, _, _ = strings.Cut(arg, "@")
		return name, arg
	}
	full, _ := filepath.Abs(arg)
	return strings.TrimSuffix(strings.TrimSuffix(filepath.Base(full), ".onnx"), ".gguf"), arg
}

func (all *servedModels) load(c *cobra.Command, common *commonFlags, rt *ebb.Runtime, language *languageFlags, name, source string) error {
	generates, err := text.IsGenerator(c.Context(), source, text.WithHub(common.hubClient(c)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a model of sentence-transformers may have no config.json at its top
		return err
	}
	loadText := func() error {
		if generates {
			own, err := language.forModel(name, len(all.generators) == 0)
			if err != nil {
				return err
			}
			model, err := own.load(c, common, rt, source)
			if err == nil {
				all.generators[name] = model
			}
			return err
		}
		model, err := text.Load(c.Context(), rt, source, text.WithHub(common.hubClient(c)))
		if err == nil {
			all.texts[name] = model
		}
		return err
	}
	if hub.IsName(source) || gguf.Is(source) {
		return loadText()
	}
	entries, notFolder := os.ReadDir(source)
	if notFolder != nil {
		return all.loadONNX(c, rt, name, source)
	}
	configured := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "config.json" })
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return filepath.Ext(e.Name()) != ".onnx" || e.Name()[0] == '.' })
	switch {
	case len(entries) != 1 && configured:
		return loadText()
	case len(entries) != 1:
		return fmt.Errorf("the folder %s has %d .onnx files, and not one, and no config.json of a text model", source, len(entries))
	}
	err = all.loadONNX(c, rt, name, filepath.Join(source, entries[0].Name()))
	if err != nil || !configured {
		return err
	}
	if err := loadText(); err != nil { // whatever lies beside the ONNX file must not keep it from being served
		fmt.Fprintf(c.ErrOrStderr(), "%s has only its /v2 routes, since it is no text model: %s\n", printable(name), printable(err.Error()))
	}
	return nil
}

func (all *servedModels) loadONNX(c *cobra.Command, rt *ebb.Runtime, name, file string) (err error) {
	all.tensors[name], err = rt.Load(c.Context(), file)
	if err != nil {
		return err
	}
	saved, _ := traindata.LoadFile(file) // serving needs none of it
	if saved.Scaling != nil || saved.Pictures != nil && (saved.Pictures.Mean != nil || saved.Pictures.Deviation != nil) {
		fmt.Fprintf(c.ErrOrStderr(), "%s was trained on scaled inputs, and the server does not scale them: its clients must, as its metadata ebb.input says\n", printable(name))
	}
	return nil
}
