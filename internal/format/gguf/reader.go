package gguf

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

var errCutShort = errors.New("the file is cut short or damaged")

// A reader reads little-endian values from a range of a file. After its first error it returns zeros.
type reader struct {
	buffered    *bufio.Reader
	offset, end int64
	scratch     []byte
	err         error
}

func newReader(file io.ReaderAt, start, end int64) *reader {
	section := io.NewSectionReader(file, start, end-start)
	return &reader{buffered: bufio.NewReaderSize(section, int(min(end-start, 1<<16))), offset: start, end: end}
}

func (r *reader) fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errCutShort
	}
	if r.err == nil {
		r.err = err
	}
}

// advance moves the offset past count elements of a size, and reports whether the range has them.
func (r *reader) advance(count uint64, size int) bool {
	if count > uint64(r.end-r.offset)/uint64(size) {
		r.fail(errCutShort)
	}
	if r.err != nil {
		return false
	}
	r.offset += int64(count) * int64(size)
	return true
}

func (r *reader) skip(count uint64, size int) {
	if r.advance(count, size) {
		_, err := r.buffered.Discard(int(count) * size)
		r.fail(err)
	}
}

// bytes returns the next n bytes, which are valid until the next read.
func (r *reader) bytes(n int) []byte {
	if !r.advance(uint64(n), 1) {
		return nil
	}
	r.scratch = slices.Grow(r.scratch[:0], n)[:n]
	_, err := io.ReadFull(r.buffered, r.scratch)
	r.fail(err)
	return r.scratch
}

// uint reads an unsigned number of 1 to 8 bytes.
func (r *reader) uint(size int) uint64 {
	var word [8]byte
	copy(word[:], r.bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

// text reads a string, which is valid until the next read.
func (r *reader) text(limit int) []byte {
	length := r.uint(8)
	if length > uint64(limit) {
		r.fail(fmt.Errorf("a string claims %d bytes, and the limit is %d", length, limit))
		return nil
	}
	return r.bytes(int(length))
}
