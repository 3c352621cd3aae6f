package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/gofrs/flock"

	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// ErrInUse is the error of [Lock] if another run has the checkpoint.
var ErrInUse = errors.New("another run is using it")

// Lock claims a checkpoint's file, which need not exist yet, until unlock is called or the process ends. It also
// checks that the file can be written, and removes what killed saves have left in its folder.
//
// The lock is on a hidden file beside the checkpoint. On a file system that has no locks, Lock succeeds without one.
func Lock(file string) (unlock func() error, err error) {
	if err := atomicfile.Check(file); err != nil {
		return nil, err
	}
	folder, name := filepath.Split(atomicfile.Target(file))
	path := filepath.Join(folder, "."+name+".lock")
	for {
		lock := flock.New(path)
		locked, err := lock.TryLock()
		switch {
		case err != nil:
			return func() error { return ignoreMissing(os.Remove(path)) }, nil //nolint:nilerr // there are no locks here
		case !locked:
			return nil, fmt.Errorf("%s: %w", file, ErrInUse)
		case isAt(lock, path):
			return func() error { return release(lock) }, nil
		}
		if err := lock.Unlock(); err != nil { // its last holder removed it meanwhile
			return nil, err
		}
	}
}

func isAt(lock *flock.Flock, path string) bool {
	held, heldErr := lock.Stat()
	named, namedErr := os.Stat(path)
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

// release removes the file while it is still locked, so that nobody can lock it in between. Windows
// removes no file that is open, which has the same effect.
func release(lock *flock.Flock) error {
	if runtime.GOOS == "windows" {
		defer os.Remove(lock.Path())
		return lock.Unlock()
	}
	return errors.Join(ignoreMissing(os.Remove(lock.Path())), lock.Unlock())
}

func ignoreMissing(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
