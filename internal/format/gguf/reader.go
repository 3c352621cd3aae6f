package gguf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
)

const readAhead = 64 << 10

var errCutShort = errors.New("the file is cut short or damaged")

// A reader reads little-endian values from a range of a file. After its first error it returns zeros.
// It has its own buffer, since a vocabulary is a million small reads that should not be copied.
type reader struct {
	file        io.ReaderAt
	offset, end int64
	// unread is the end of buffer, and has the bytes from offset on.
	buffer, unread []byte
	err            error
}

func newReader(file io.ReaderAt, start, end int64) *reader {
	return &reader{file: file, offset: start, end: end}
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err, r.unread = err, nil
	}
}

// skip passes over count elements of a size.
func (r *reader) skip(count uint64, size int) {
	overflow, length := bits.Mul64(count, uint64(size))
	if overflow != 0 || length > uint64(r.end-r.offset) {
		r.fail(errCutShort)
		return
	}
	r.offset, r.unread = r.offset+int64(length), r.unread[min(length, uint64(len(r.unread))):]
}

// bytes returns the next n bytes, which are valid until the next read.
func (r *reader) bytes(n int) []byte {
	if len(r.unread) < n && !r.fill(n) {
		return nil
	}
	data := r.unread[:n]
	r.offset, r.unread = r.offset+int64(n), r.unread[n:]
	return data
}

// fill reports whether it could read at least n bytes.
func (r *reader) fill(n int) bool {
	if r.err != nil {
		return false
	}
	size := int(min(int64(max(n, readAhead)), r.end-r.offset))
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	read, err := r.file.ReadAt(r.buffer, r.offset)
	r.unread = r.buffer[:read]
	switch {
	case read >= n:
	case err == nil || errors.Is(err, io.EOF):
		r.fail(errCutShort)
	default:
		r.fail(err)
	}
	return r.err == nil
}

// uint reads an unsigned number of 1 to 8 bytes.
func (r *reader) uint(size int) uint64 {
	data := r.bytes(size)
	if len(data) == 8 {
		return binary.LittleEndian.Uint64(data)
	}
	var word [8]byte
	copy(word[:], data)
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
