package atomicfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Entry is one file of a folder.
type Entry struct {
	Name string
	Fill func(io.Writer) error
}

// WriteFolder replaces some files of a folder, which it creates if need be. It gives none of them its name until all
// are written, so a full disk or a failed Fill leaves the folder as it was. The first entry gets its name last.
func WriteFolder(folder string, entries []Entry) error {
	return inFolder(folder, func() error { return writeEntries(folder, entries) }, true)
}

// CheckFolder fails if WriteFolder could not create files there, so that a long job can fail before it starts.
func CheckFolder(folder string) error {
	return inFolder(folder, func() error { return Check(filepath.Join(folder, "check")) }, false)
}

// inFolder creates a folder if there is none, and calls do. A new folder stays only if that succeeds and keep is set.
func inFolder(folder string, do func() error, keep bool) error {
	err := os.Mkdir(folder, 0o777)
	created := err == nil
	if cause, ok := errors.AsType[*fs.PathError](err); ok && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot write %s: %w", folder, cause.Err)
	}
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot write %s: it is not a folder", folder)
	}
	err = do()
	if created && (err != nil || !keep) {
		err = errors.Join(err, os.Remove(folder))
	}
	return err
}

func writeEntries(folder string, entries []Entry) error {
	if len(entries) == 0 {
		return nil
	}
	return Build(filepath.Join(folder, entries[0].Name), func(f *File) error {
		if err := entries[0].Fill(f); err != nil {
			return err
		}
		if err := f.Flush(); err != nil {
			return err
		}
		return writeEntries(folder, entries[1:])
	})
}
