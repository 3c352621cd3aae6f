package ebb_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// overheadModelVariable is set in the child process of the test below, and names the model's file.
const overheadModelVariable = "EBB_OVERHEAD_MODEL"

// encoder returns a stack of attention and feed-forward layers of ten nodes each, for an input of shape [tokens,width].
func encoder(layers, width int) *graph.Graph {
	b := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	x := b.Input("x")
	x.Type = tensor.Float32
	for range layers {
		scores := b.Do("MatMul", b.Do("MatMul", x, b.Weights(width, width)), b.Do("Transpose", x))
		x = b.Do("Add", x, b.Do("MatMul", b.Do("Softmax", scores), x))
		hidden := b.Do("Tanh", b.Do("MatMul", x, b.Weights(width, 4*width)))
		x = b.Do("Softmax", b.Do("MatMul", hidden, b.Weights(4*width, width)))
	}
	b.Outputs = []*graph.Value{x}
	return &b.Graph
}

// A process's resident peak never falls, so each case runs in a child process, which starts this test again.
func TestAProgramThatSetsNothingStaysWithinItsAllowance(t *testing.T) {
	if resident(t); testing.Short() {
		t.Skip("plans many shapes")
	}
	const allowance, callers = 24 * ebb.MiB, 32
	for _, c := range []struct {
		name          string
		layers, width int
		budget        int64
	}{
		{"shrunk to fit", 12, 128, 768 * ebb.KiB},
		{"thousands of nodes", 460, 16, 24 * ebb.MiB},
	} {
		t.Run(c.name, func(t *testing.T) {
			file := os.Getenv(overheadModelVariable)
			if file == "" {
				file = filepath.Join(t.TempDir(), graphtest.ModelFile)
				must(0, os.WriteFile(file, graphtest.Encode(encoder(c.layers, c.width)), 0o600))
				runAgainInChild(t, overheadModelVariable+"="+file)
				return
			}
			rt := newRuntime(t, c.budget, ebb.WithWait(time.Hour))
			model := must(rt.Load(t.Context(), file))
			var all sync.WaitGroup
			for i := range callers {
				all.Go(func() {
					s := rt.Scope(t.Context())
					// A borrowed input takes none of the budget, so all the callers plan at once.
					x := ebb.Borrow(s, make([]float32, (64+i)*c.width), 64+i, c.width)
					_, err := model.Call(s, x)
					if err := errors.Join(err, s.Close()); err != nil {
						t.Error(err)
					}
				})
			}
			all.Wait()
			over := host.PeakResident() - c.budget
			t.Logf("the process peaked %.1f MiB over its budget, of which %d%% was used", float64(over)/float64(ebb.MiB), 100*rt.Stats().Peak/c.budget)
			if over > allowance {
				t.Errorf("that is more than %d MiB", allowance/ebb.MiB)
			}
		})
	}
}

// runAgainInChild runs the current test in a new process, with one more variable and Go's default collector.
func runAgainInChild(t *testing.T, variable string) {
	t.Helper()
	child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = slices.DeleteFunc(append(os.Environ(), variable), func(setting string) bool {
		return strings.HasPrefix(setting, "GOGC=") || strings.HasPrefix(setting, "GOMEMLIMIT=")
	})
	output, err := child.CombinedOutput()
	t.Logf("%s", output)
	if err != nil || !strings.Contains(string(output), "the process peaked") {
		t.Errorf("the child failed or measured nothing: %v", err)
	}
}
