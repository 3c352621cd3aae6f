package run

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
)

// Graph is a computation that scopes can invoke: a model, or a traced function for one set of
// shapes. Its plans and resident weights are cached until it closes.
type Graph struct {
	Name    string
	Program *plan.Program // nil until Define
	// Files are those that its weights come from.
	Files []*graph.Model

	rt        *Runtime
	heapBytes int64
	cleanUp   func() error
	mu        sync.Mutex
	closed    bool
	users     sync.WaitGroup
	closing   sync.Once
}

// NewGraph returns an empty graph. When it closes, with the runtime at the latest, it calls cleanUp.
// If the runtime is closed already, NewGraph calls cleanUp itself and fails.
func (rt *Runtime) NewGraph(name string, cleanUp func() error) (*Graph, error) {
	g := &Graph{Name: name, rt: rt, cleanUp: cleanUp}
	rt.mu.Lock()
	closed := rt.closed
	if !closed {
		rt.graphs[g] = struct{}{}
	}
	rt.mu.Unlock()
	if closed {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, ErrClosed), cleanUp())
	}
	return g, nil
}

// Define gives the graph its nodes, which must be swept and must not change afterwards.
// A large graph is charged to the budget, and may have to wait for that.
func (g *Graph) Define(ctx context.Context, nodes *graph.Graph) error {
	if err := g.Enter(); err != nil {
		return err
	}
	defer g.Leave()
	g.heapBytes = nodes.HeapBytes()
	if err := g.rt.AddGraph(ctx, g.heapBytes); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.Program = plan.NewProgram(nodes)
	return nil
}

// Runtime returns the runtime that the graph belongs to.
func (g *Graph) Runtime() *Runtime { return g.rt }

// Enter keeps the graph open until Leave.
func (g *Graph) Enter() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return fmt.Errorf("%s: %w", g.Name, ErrClosed)
	}
	g.users.Add(1)
	return nil
}

// Leave undoes Enter.
func (g *Graph) Leave() { g.users.Done() }

// Verify fails if a file of its weights has changed.
func (g *Graph) Verify() error {
	for _, f := range g.Files {
		if err := f.Verify(); err != nil {
			return err
		}
	}
	return nil
}

// WeightBytes returns the bytes of its weights that are in memory.
func (g *Graph) WeightBytes() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rt.ResidentWeights(g.Program)
}

// Close waits for the calls under way, and frees the plans and weights. Closing twice is harmless.
func (g *Graph) Close() (err error) {
	g.closing.Do(func() {
		g.mu.Lock()
		g.closed = true
		g.mu.Unlock()
		g.users.Wait()
		if g.Program != nil {
			g.rt.Forget(g.Program)
		}
		g.rt.RemoveGraph(g.heapBytes)
		err = g.cleanUp()
		g.rt.mu.Lock()
		defer g.rt.mu.Unlock()
		delete(g.rt.graphs, g)
	})
	return err
}
