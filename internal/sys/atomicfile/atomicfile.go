// Package atomicfile replaces a file atomically, so that a failure leaves the old contents in place.
//
// The usual libraries each lack something that ebb's output files need. google/renameio has no
// atomic write on Windows. moby/sys/atomicwriter cannot abandon a write when the producer of the
// data fails, ignores the umask, and refuses symbolic links and pipes. natefinch/atomic makes new
// files readable only by their owner, and replaces a link or a pipe instead of writing through it.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// Check fails if Write could not create the file, so that a long job can fail before it starts.
// It also removes the temporary files that killed processes have left in the same folder.
func Check(name string) error {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return fmt.Errorf("cannot write %s: it is a folder", name)
	} else if err == nil && !info.Mode().IsRegular() {
		return nil
	}
	sweep(filepath.Dir(Target(name)))
	f, release, err := createTemp(name)
	if err != nil {
		return err
	}
	defer release()
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// Write replaces a file with what fill writes. If anything fails, the old file is unchanged.
// A device or a pipe is written directly.
func Write(name string, fill func(io.Writer) error) error {
	return Build(name, func(f *File) error { return fill(f) })
}

// File is a buffered file that has not been given its name yet.
type File struct {
	*bufio.Writer
	file *os.File
}

// WriteAt replaces bytes that were written before. It fails on a pipe.
func (f *File) WriteAt(data []byte, offset int64) (int, error) {
	if err := f.Flush(); err != nil {
		return 0, err
	}
	return f.file.WriteAt(data, offset)
}

// Build is [Write] for a caller that goes back to change what it has written.
func Build(name string, fill func(*File) error) error {
	old, statErr := os.Stat(name)
	if statErr == nil && !old.Mode().IsRegular() {
		f, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(writeBuffered(f, fill), f.Close())
	}
	f, release, err := createTemp(name)
	if err != nil {
		return err
	}
	defer release()
	err = writeBuffered(f, fill)
	if err == nil && statErr == nil {
		err = f.Chmod(old.Mode().Perm())
	}
	if err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = os.Rename(f.Name(), Target(name))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot write %s: %w", name, err), os.Remove(f.Name()))
	}
	return nil
}

func writeBuffered(f *os.File, fill func(*File) error) error {
	w := &File{bufio.NewWriter(f), f}
	if err := fill(w); err != nil {
		return err
	}
	return w.Flush()
}

// Target returns the file that Write replaces, which it finds by following any symbolic links.
func Target(name string) string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		return target
	}
	return name
}

// createTemp creates a temporary file in the folder of name's target, because a rename is only
// atomic within one file system. No sweep removes the file before release is called.
func createTemp(name string) (f *os.File, release func(), err error) {
	for {
		f, err = os.OpenFile(filepath.Join(filepath.Dir(Target(name)), fmt.Sprintf(".ebb-%x", rand.Uint64())), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, nil, fmt.Errorf("cannot write %s: %w", name, cause.Err)
		}
		release, err = claim(f.Name())
		switch {
		case err == nil:
			return f, release, nil
		case !errors.Is(err, fs.ErrNotExist): // the file system has no locks, so no sweep can claim the file either
			return f, func() {}, nil
		}
		if err := f.Close(); err != nil { // a sweep came between creating and claiming it
			return nil, nil, err
		}
	}
}
