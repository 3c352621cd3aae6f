package weight

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"
)

// ErrChanged is wrapped by the error for a file that has changed since it was opened.
var ErrChanged = errors.New("load the model again")

// File is an open model or data file. It stays open, so that replacing the file
// under its name does not disturb a loaded model.
type File struct {
	Name string
	Size int64

	file     fs.File
	reader   io.ReaderAt
	modified time.Time
	// changed is the latest change time at which the file's samples still had the checksum sampled.
	changed atomic.Int64
	sampled uint32
}

// NewFile takes ownership of f, and closes it on failure.
func NewFile(name string, f fs.File) (*File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	file := &File{Name: name, Size: info.Size(), file: f, modified: info.ModTime()}
	switch r := f.(type) {
	case io.ReaderAt:
		file.reader = r
	case io.ReadSeeker:
		file.reader = &seekingReader{r: r}
	}
	switch {
	case info.IsDir():
		err = fmt.Errorf("%s is a folder, not a file", name)
	case file.reader == nil || !info.Mode().IsRegular():
		err = fmt.Errorf("%s cannot be read at any offset, as weights must be: save it to a file first", name)
	case changeTime(info) != 0: // without one, Verify never looks at the samples
		file.changed.Store(changeTime(info))
		file.sampled, err = file.sample()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return file, nil
}

// sample returns a checksum of pieces from all over the file. Reading all of it would double the time to load a model.
func (f *File) sample() (sum uint32, err error) {
	const pieces, pieceBytes = 16, 4 << 10
	piece := make([]byte, min(pieceBytes, f.Size))
	for i := int64(0); i < pieces && len(piece) > 0 && err == nil; i++ {
		err = f.Read(piece, (f.Size-int64(len(piece)))*i/(pieces-1))
		sum = crc32.Update(sum, crc32.IEEETable, piece)
	}
	return sum, err
}

// Read fills dst from an offset on.
func (f *File) Read(dst []byte, offset int64) error {
	n, err := f.reader.ReadAt(dst, offset)
	switch {
	case n == len(dst):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%s has been cut short since it was opened: %w", f.Name, ErrChanged)
	}
	return err
}

// Verify fails if the file has been written to since it was opened.
func (f *File) Verify() error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	same := info.Size() == f.Size && info.ModTime().Equal(f.modified)
	// A copy may keep the size and the modification time, but not the change time. That alone proves
	// nothing, since chmod and rename move it too.
	if changed := changeTime(info); same && changed != f.changed.Load() {
		sum, err := f.sample()
		if err != nil {
			return err
		}
		if same = sum == f.sampled; same {
			f.changed.Store(changed)
		}
	}
	if !same {
		return fmt.Errorf("%s has changed since it was opened: %w", f.Name, ErrChanged)
	}
	return nil
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

// At returns the source whose bytes lie in f from an offset on.
func (f *File) At(offset int64) Source { return fileRange{f, offset} }

type fileRange struct {
	file  *File
	start int64
}

func (r fileRange) Read(dst []byte, offset int) error { return r.file.Read(dst, r.start+int64(offset)) }

type seekingReader struct {
	mu sync.Mutex
	r  io.ReadSeeker
}

func (s *seekingReader) ReadAt(dst []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.r.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return io.ReadFull(s.r, dst)
}
