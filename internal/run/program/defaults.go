package program

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/ir/graph"
)

// maxVariants bounds the copies of a graph that callers, such as a server's clients, can cause.
const maxVariants = 64

// variants holds a model for each set of inputs with default values that has been fed. In the
// model itself those inputs are constants, so a run that feeds none of them pays nothing.
type variants struct {
	loaded  graph.Model // before any rewrite
	mu      sync.Mutex
	byNames map[string]*Model
}

func newVariants(source *graph.Model) *variants {
	v := &variants{loaded: *source, byNames: map[string]*Model{}}
	if len(source.Defaults) > 0 {
		v.loaded.Graph = source.Graph.CloneWithSubgraphs()
	}
	return v
}

func (v *variants) close() (err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, m := range v.byNames {
		err = errors.Join(err, m.Close())
	}
	return err
}

// variantFor returns the model that takes the given inputs, which is m unless some of them have default values.
func variantFor[T any](ctx context.Context, m *Model, given map[string]T) (*Model, error) {
	var names []string
	for _, d := range m.Source.Defaults {
		if _, fed := given[d.Name]; fed {
			names = append(names, d.Name)
		}
	}
	if names == nil {
		return m, nil
	}
	if err := m.Enter(); err != nil {
		return nil, err
	}
	defer m.Leave()
	v, key := m.variants, fmt.Sprintf("%q", names)
	v.mu.Lock()
	defer v.mu.Unlock()
	if known := v.byNames[key]; known != nil {
		return known, nil
	}
	if len(v.byNames) == maxVariants {
		return nil, fmt.Errorf("%s: it has been fed %d different sets of its inputs with default values, which is the limit", m.Name, maxVariants)
	}
	source, err := v.loaded.Overriding(names)
	if err != nil {
		return nil, err
	}
	variant, err := prepare(ctx, m.Runtime(), m.Name, source, func() error { return nil }) // m closes the files
	if err == nil {
		v.byNames[key] = variant
	}
	return variant, err
}
