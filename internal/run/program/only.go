package program

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
)

// maxSubsets bounds the copies of a graph that callers, such as a server's clients, can cause by choosing outputs.
const maxSubsets = 8

// Only returns a view of the model that has just the named outputs, in that order. A repeated name counts once.
func (m *Model) Only(names []string) (*Model, error) {
	if len(names) == 0 {
		return nil, fmt.Errorf("%s: name at least one output", m.Name)
	}
	ports, source := m.Source.Outputs, *m.Source
	view := *m
	view.Source, view.selected, source.Outputs = &source, nil, nil
	for _, name := range names {
		named := func(p graph.Port) bool { return p.Name == name }
		at := slices.IndexFunc(ports, named)
		if at < 0 {
			return nil, fmt.Errorf("%s: there is no output %.100q; the model gives %v", m.Name, name, ports)
		}
		if slices.ContainsFunc(source.Outputs, named) {
			continue
		}
		source.Outputs = append(source.Outputs, ports[at])
		if m.selected != nil {
			at = m.selected[at]
		}
		view.selected = append(view.selected, at)
	}
	return &view, nil
}

// Close closes the model's graph, unless the model is only a view of another.
func (m *Model) Close() error {
	if m.selected != nil {
		return nil
	}
	return m.Graph.Close()
}

// modelFor returns the model that takes the given inputs and has m's outputs.
func modelFor[T any](ctx context.Context, m *Model, given map[string]T) (*Model, error) {
	variant, err := variantFor(ctx, m, given)
	if err != nil || variant == m || m.selected == nil {
		return variant, err
	}
	view, source := *variant, *variant.Source
	view.Source, view.selected, source.Outputs = &source, m.selected, m.Source.Outputs
	return &view, nil
}

// program returns the program that computes the model's outputs.
func (m *Model) program() *plan.Program {
	whole := len(m.selected) == len(m.Program.Graph.Outputs) && slices.IsSorted(m.selected)
	if m.selected == nil || whole {
		return m.Program
	}
	return m.subsets.get(m.Program, m.selected)
}

// subsets keeps the programs for the lists of outputs that were used last, so that views with the same outputs share plans.
type subsets struct {
	mu     sync.Mutex
	recent []subset // the latest last
}

type subset struct {
	outputs []int
	program *plan.Program
}

func (s *subsets) get(whole *plan.Program, outputs []int) *plan.Program {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found subset
	if i := slices.IndexFunc(s.recent, func(c subset) bool { return slices.Equal(c.outputs, outputs) }); i >= 0 {
		found = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	} else {
		found = subset{outputs, whole.Only(outputs)}
	}
	if len(s.recent) == maxSubsets {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, found)
	return found.program
}
