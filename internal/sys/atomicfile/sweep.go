package atomicfile

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	"github.com/gofrs/flock"
)

var temporaryName = regexp.MustCompile(`^\.ebb-[0-9a-f]{1,16}$`)

// claim marks a temporary file as being written, until release is called or the process ends. It fails if
// another process has the file, or has removed it. Windows needs no lock, since it removes no file that is open.
func claim(path string) (release func(), err error) {
	if runtime.GOOS == "windows" {
		return func() {}, nil
	}
	lock := flock.New(path, flock.SetFlag(os.O_RDWR))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(path); !locked || err != nil {
		_ = lock.Unlock() // it only closes the file
		return nil, os.ErrNotExist
	}
	return func() { _ = lock.Unlock() }, nil
}

// sweep removes the temporary files that killed processes have left in a folder. What it cannot remove does no harm.
func sweep(folder string) {
	f, err := os.Open(folder)
	if err != nil {
		return
	}
	defer f.Close()
	for err == nil {
		var entries []os.DirEntry
		entries, err = f.ReadDir(256)
		for _, e := range entries {
			if !e.Type().IsRegular() || !temporaryName.MatchString(e.Name()) {
				continue
			}
			path := filepath.Join(folder, e.Name())
			if release, err := claim(path); err == nil {
				_ = os.Remove(path)
				release()
			}
		}
	}
}
