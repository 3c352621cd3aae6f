package text

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/text/chat"
	"github.com/ebb/ebb/text/internal/generate"
	"github.com/ebb/ebb/tokenizer"
)

var defaultPromptCache = generate.CacheLimits{Bytes: 256 << 20, Age: 10 * time.Minute}

// endsOfTurn are special tokens with which chat models end their turn. Many models' files leave them out of the end tokens.
var endsOfTurn = []string{"<|im_end|>", "<|eot_id|>", "<end_of_turn>"}

// WithQuantization has [LoadGenerator] quantize the matrices of a safetensors model as they are read:
// to 8 bits with "q8", or to 4 with "q4".
func WithQuantization(kind string) LoadOption { return func(o *loadOptions) { o.quantization = kind } }

// WithPromptCache limits how many bytes of keys and values a [Generator] keeps of finished requests, and for how long.
// The default is 256 MiB and 10 minutes. The latest request is kept even if it alone is larger, unless the size is 0.
// Whatever the limits, anything that needs the memory evicts them.
func WithPromptCache(bytes int64, age time.Duration) LoadOption {
	return func(o *loadOptions) { o.promptCache = generate.CacheLimits{Bytes: max(bytes, 0), Age: age} }
}

// IsGenerator reports whether a name is for [LoadGenerator], and not for [Load]. Of a model on the hub, it fetches only config.json.
func IsGenerator(ctx context.Context, name string, options ...LoadOption) (bool, error) {
	if !hub.IsName(name) {
		return gguf.Is(name) || arch.IsDecoder(name), nil
	}
	if strings.Contains(name, ":") { // it chooses a GGUF file
		return true, nil
	}
	folder, err := fetch(ctx, name, newLoadOptions(options), hub.Files(arch.ConfigFile))
	return err == nil && arch.IsDecoder(folder), err
}

// LoadGenerator opens a language model: a GGUF file, or a Hugging Face folder with config.json, a tokenizer and safetensors.
// Weights are read when a request first needs them, so the files must not change while the model is open.
//
// If there is no such path and [hub.IsName] holds, the model is fetched from the Hugging Face hub or found in its cache.
// A name such as "owner/model:Q4_K_M" chooses one of a repository's GGUF files.
func LoadGenerator(ctx context.Context, rt *ebb.Runtime, name string, options ...LoadOption) (*Generator, error) {
	scope := rt.Scope(ctx)
	core := (*run.Scope)(scope).Runtime()
	if err := scope.Close(); err != nil {
		return nil, err
	}
	if !core.Device.SharesHostMemory() {
		return nil, fmt.Errorf("%s: text is generated on the CPU only, and this runtime uses a GPU", name)
	}
	o := newLoadOptions(options)
	if !slices.Contains([]string{"", "q8", "q4"}, o.quantization) {
		return nil, fmt.Errorf("%w: the quantization %q is not q8 or q4", ErrInput, o.quantization)
	}
	path, err := fetch(ctx, name, o, arch.FetchDecoder)
	if err != nil {
		return nil, err
	}
	return loadGeneratorFrom(ctx, core, name, path, o)
}

func loadGeneratorFrom(ctx context.Context, rt *run.Runtime, name, path string, o *loadOptions) (_ *Generator, err error) {
	g := &Generator{name: name, reload: func(ctx context.Context) (*Generator, error) { return loadGeneratorFrom(ctx, rt, name, path, o) }}
	g.template = sync.OnceValues(func() (*chat.Template, error) { return chat.Load(path) })
	g.model.Program, err = program.Load(ctx, rt, name, func(string) (*graph.Model, error) {
		steps, err := g.openGraph(path, o)
		if err != nil {
			return nil, aboutModel(name, err)
		}
		return steps, nil
	})
	if err != nil {
		return nil, err
	}
	if err := g.start(ctx, rt, path, o); err != nil {
		return nil, errors.Join(aboutModel(name, err), g.model.Program.Close())
	}
	return g, nil
}

// aboutModel puts a model's name before an error, unless that already starts with the path of one of its files.
func aboutModel(name string, err error) error {
	if strings.HasPrefix(err.Error(), name+": ") || strings.HasPrefix(err.Error(), filepath.Clean(name)+string(filepath.Separator)) {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// openGraph reads the model's settings, and builds the graph of a step.
func (g *Generator) openGraph(path string, o *loadOptions) (*graph.Model, error) {
	d, err := openDecoder(path, o.quantization)
	if err != nil {
		return nil, err
	}
	g.model.Config, g.model.Groups, g.model.Cache = d.Config, d.PageGroups(), new(op.KVCache)
	adapt, err := g.openAdapters(d, o)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	steps, err := d.StepGraph(g.model.Cache, adapt)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return steps, nil
}

func openDecoder(path, quantization string) (*arch.Decoder, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return openDecoderFolder(path, quantization)
	case filepath.Ext(path) == ".safetensors" || filepath.Base(path) == arch.ConfigFile:
		return nil, fmt.Errorf("it is only a part of a model: give its folder, %s", filepath.Dir(path))
	case quantization != "":
		return nil, fmt.Errorf("%w: only safetensors are quantized as they are read, and a GGUF file keeps its own types", ErrInput)
	}
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	d, err := arch.DecoderFromGGUF(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return d, nil
}

func openDecoderFolder(folder, quantization string) (*arch.Decoder, error) {
	d, err := arch.OpenDecoder(folder, quantization)
	if err == nil {
		return d, nil
	}
	entries, _ := os.ReadDir(folder) // only for the advice
	for _, entry := range entries {
		file := filepath.Join(folder, entry.Name())
		if gguf.Is(file) {
			return nil, fmt.Errorf("%w. To use a GGUF file, give its own path, such as %s", err, file)
		}
	}
	return nil, err
}

// start loads the tokenizer, and starts the engine.
func (g *Generator) start(ctx context.Context, rt *run.Runtime, path string, o *loadOptions) (err error) {
	done, err := rt.DelayClose()
	if err != nil {
		return err
	}
	defer done()
	m, allocate := &g.model, tableAllocator(ctx, rt, &g.tableBytes)
	m.Tokenizer, err = tokenizer.Load(path, allocate)
	if err != nil {
		return err
	}
	spareRow, freeRow, err := allocate(int64(tensor.Bytes(tensor.Float32, m.Config.Vocabulary)))
	if err != nil {
		m.Tokenizer.Close()
		return err
	}
	m.SpareRow, m.TableBytes, m.EndTokens = tensor.As[float32](spareRow), g.tableBytes.Load(), slices.Clone(m.Config.EndTokens)
	for _, token := range endsOfTurn {
		if id, found := m.Tokenizer.ID(token); found && m.Tokenizer.IsSpecial(id) {
			m.EndTokens = append(m.EndTokens, id)
		}
	}
	g.engine = generate.New(m, o.promptCache)
	g.closer, err = rt.NewGraph(g.name, func() error {
		g.engine.Close(fmt.Errorf("%s: %w", g.name, ebb.ErrClosed))
		m.Tokenizer.Close()
		freeRow()
		return nil
	})
	return err
}
