// Package stream reads ranges of bytes from a file, or from a compressed stream that can only go forward.
package stream

import (
	"bufio"
	"errors"
	"io"
)

// Reader reads ranges of bytes. It is not safe for concurrent use.
type Reader struct {
	at       io.ReaderAt
	open     func() (io.Reader, error)
	current  *bufio.Reader
	position int64
}

// At returns a reader with random access to r.
func At(r io.ReaderAt) *Reader { return &Reader{at: r} }

// Sequential returns a reader that skips forward, and opens the stream again to go back.
func Sequential(open func() (io.Reader, error)) *Reader { return &Reader{open: open} }

// Read fills dst with the bytes that start at offset.
func (r *Reader) Read(dst []byte, offset int64) (err error) {
	if r.at != nil {
		_, err = io.ReadFull(io.NewSectionReader(r.at, offset, int64(len(dst))), dst)
	} else if err = r.advance(dst, offset); err != nil {
		r.current = nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short")
	}
	return err
}

func (r *Reader) advance(dst []byte, offset int64) error {
	if r.current == nil || offset < r.position {
		opened, err := r.open()
		if err != nil {
			return err
		}
		r.current, r.position = bufio.NewReaderSize(opened, 32<<10), 0
	}
	if _, err := r.current.Discard(int(offset - r.position)); err != nil {
		return err
	}
	r.position = offset + int64(len(dst))
	_, err := io.ReadFull(r.current, dst)
	return err
}
