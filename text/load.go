package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
	"github.com/ebb/ebb/tokenizer"
)

const (
	tokenizerSettingsFile = "tokenizer_config.json"
	// defaultMaxTokens is the limit of a model whose files give none.
	defaultMaxTokens = 512
)

// Load opens a Hugging Face folder, which has config.json, a tokenizer, and either safetensors or an ONNX file.
// The path may also be that of an ONNX file in such a folder or in a subfolder, which is then the one to run.
// Weights are read when a text first needs them, so the files must not change while the model is open.
//
// If there is no such path and [hub.IsName] holds, the model is fetched from the Hugging Face hub or found in its
// cache. Only the files that are needed are fetched.
func Load(ctx context.Context, rt *ebb.Runtime, name string, options ...LoadOption) (*Model, error) {
	path, err := fetch(ctx, name, newLoadOptions(options), arch.FetchEncoder)
	if err != nil {
		return nil, err
	}
	return loadFrom(ctx, rt, name, path)
}

func loadFrom(ctx context.Context, rt *ebb.Runtime, name, path string) (_ *Model, err error) {
	scope := rt.Scope(ctx)
	core := (*run.Scope)(scope).Runtime()
	if err := scope.Close(); err != nil {
		return nil, err
	}
	m := &Model{name: name, reload: func(ctx context.Context) (*Model, error) { return loadFrom(ctx, rt, name, path) }}
	m.program, err = program.Load(ctx, core, name, func(string) (*graph.Model, error) {
		err := m.open(path)
		if err != nil && (arch.IsDecoder(path) || gguf.Is(path)) {
			err = fmt.Errorf("%w: it generates text, so use `ebb generate` or LoadGenerator", ErrWrongKind)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return m.encoder.Model, nil
	})
	if err != nil {
		return nil, err
	}
	if err := m.loadTokenizer(ctx, core); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), m.program.Close())
	}
	m.batcher.backend = m
	return m, nil
}

// locate returns the folder of the model at a path, and its ONNX file if the path names one.
func locate(path string) (folder, onnxFile string, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", "", err
	case info.IsDir():
		return path, "", nil
	case !strings.EqualFold(filepath.Ext(path), ".onnx"):
		return "", "", errors.New("it is neither a model's folder nor an ONNX file")
	}
	folder = filepath.Dir(path)
	if _, err := os.Stat(filepath.Join(folder, arch.ConfigFile)); err != nil {
		folder = filepath.Join(folder, "..")
	}
	return folder, path, nil
}

// open reads the model's settings, and builds its graph.
func (m *Model) open(path string) error {
	folder, onnxFile, err := locate(path)
	if err != nil {
		return err
	}
	m.sentence, err = arch.ReadSentence(folder)
	if err != nil {
		return err
	}
	config, err := arch.ReadConfig(m.sentence.Folder)
	if err != nil {
		return err
	}
	m.encoder, err = arch.Open(m.sentence.Folder, onnxFile, config, m.sentence)
	if err != nil {
		return err
	}
	m.kind = map[arch.Task]Kind{arch.Vectors: Embedder, arch.TextLabels: Classifier, arch.TokenLabels: Tagger}[config.Task()]
	if m.kind == Classifier && len(config.Labels) == 1 {
		m.kind = Reranker
	}
	return nil
}

// tokenizerLimit returns the most tokens that the tokenizer in a folder allows a text, or 0 if it does not say.
func tokenizerLimit(folder string) (int, error) {
	var settings struct {
		MaxTokens float64 `json:"model_max_length"` // 1e30 stands for none
	}
	err := arch.ReadJSON(filepath.Join(folder, tokenizerSettingsFile), &settings, true)
	if settings.MaxTokens > 1<<30 {
		return 0, err
	}
	return max(int(settings.MaxTokens), 0), err
}

func (m *Model) loadTokenizer(ctx context.Context, rt *run.Runtime) error {
	limit, err := tokenizerLimit(m.sentence.Folder)
	if err != nil {
		return err
	}
	m.maxTokens = cmp.Or(max(m.sentence.MaxTokens, 0), limit, m.encoder.MaxTokens, defaultMaxTokens)
	m.maxTokens = min(m.maxTokens, cmp.Or(m.encoder.MaxTokens, m.maxTokens))

	done, err := rt.DelayClose()
	if err != nil {
		return err
	}
	defer done()
	m.tokenizer, err = tokenizer.Load(m.sentence.Folder, tableAllocator(ctx, rt, &m.tableBytes))
	if err != nil {
		return err
	}
	m.closer, err = rt.NewGraph(m.name, func() error {
		m.batcher.close(fmt.Errorf("%s: %w", m.name, ebb.ErrClosed))
		m.tokenizer.Close()
		return nil
	})
	return err
}

// tableAllocator places a tokenizer's tables in the runtime's budget, unless that is a GPU's memory. It keeps their size in total.
func tableAllocator(ctx context.Context, rt *run.Runtime, total *atomic.Int64) tokenizer.Allocator {
	if !rt.Device.SharesHostMemory() {
		return nil
	}
	return func(size int64) ([]byte, func(), error) {
		// Whole pages make the total exact, since smaller blocks would share pages with each other and with tensors.
		cost := pages.Round(size)
		if need := total.Load() + cost; need > rt.Capacity() { // it would wait for its own tables
			return nil, nil, &mem.Error{Kind: mem.ErrTooLarge, Need: need, Stats: rt.Pool.Stats()}
		}
		// Going through admission lets the tables wait their turn, and evict other models' idle weights. Like weights
		// they then belong to no scope, so nobody waits for them to be released.
		job := &exec.Job{Context: ctx}
		job.Account = new(admit.Account)
		block, err := rt.Alloc(job, cost)
		job.Finish(0)
		rt.Admission.CloseAccount(job.Account)
		if err != nil {
			return nil, nil, err
		}
		total.Add(cost)
		return block.Bytes()[:size], func() {
			total.Add(-cost)
			block.Free()
			rt.Admission.Freed()
		}, nil
	}
}
