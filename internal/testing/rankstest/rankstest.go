// Package rankstest runs the ranks of a job as goroutines, or under a real mpirun.
package rankstest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// Run calls rank for each of some ranks at once, and closes their groups. It returns what each call returned.
// A job of one rank gets the nil group.
func Run[T any](t testing.TB, size int, rank func(*ebb.Group) T) []T {
	t.Helper()
	if size == 1 {
		return []T{rank(nil)}
	}
	results := make([]T, size)
	var all sync.WaitGroup
	for i, transport := range ranks.InProcess(size) {
		all.Go(func() {
			group, err := ranks.Join(transport, 0)
			if err != nil {
				t.Error(err)
				return
			}
			defer func() {
				if err := group.Leave(nil); err != nil {
					t.Errorf("rank %d: %v", i, err)
				}
			}()
			results[i] = rank((*ebb.Group)(group))
		})
	}
	all.Wait()
	return results
}

// Launcher returns the mpirun of the installation that EBB_MPI_HOME names, or skips the test.
func Launcher(t testing.TB) string {
	home := os.Getenv("EBB_MPI_HOME")
	if home == "" {
		t.Skip("set EBB_MPI_HOME to a folder with bin/mpirun and lib/libmpi_abi.so, as .ci/run does")
	}
	return filepath.Join(home, "bin", "mpirun")
}
