package onnx

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/weight"
)

// maxText bounds a name or an attribute, which are read onto the Go heap.
const maxText = 16 << 20

var errDamaged = errors.New("not a valid ONNX file: it is damaged or cut short")

// An extent is a range of bytes in the file.
type extent struct{ start, end int64 }

func (e extent) size() int64 { return e.end - e.start }

// A field is one entry of a protobuf message. Payloads stay in the file.
type field struct {
	number  protowire.Number
	kind    protowire.Type
	value   uint64 // of a varint or a fixed-size field
	payload extent // of a length-delimited field
}

// A wire decodes protobuf messages through a small buffered window onto the file. After the first failure it
// reads nothing more, so callers need to check err only once.
type wire struct {
	file   *weight.File
	window []byte
	start  int64 // the window's offset in the file
	err    error
}

func newWire(file *weight.File) *wire { return &wire{file: file, window: make([]byte, 0, 16<<10)} }

func (w *wire) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *wire) failf(format string, args ...any) { w.fail(fmt.Errorf(format, args...)) }

// peek returns up to n bytes from the start of e. The window must be able to hold n bytes.
func (w *wire) peek(e extent, n int) []byte {
	n = int(min(int64(n), e.size()))
	if e.start < w.start || e.start+int64(n) > w.start+int64(len(w.window)) {
		w.start, w.window = e.start, w.window[:min(int64(cap(w.window)), w.file.Size-e.start)]
		w.fail(w.file.Read(w.window, w.start))
	}
	return w.window[e.start-w.start:][:n]
}

// scalar consumes a value of the given wire type from the front of e.
func (w *wire) scalar(e *extent, kind protowire.Type) uint64 {
	data := w.peek(*e, 10)
	value, n := uint64(0), -1
	switch kind {
	case protowire.VarintType:
		value, n = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		value, n = protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		var short uint32
		short, n = protowire.ConsumeFixed32(data)
		value = uint64(short)
	}
	if n < 0 {
		w.fail(errDamaged)
		return 0
	}
	e.start += int64(n)
	return value
}

// next consumes a field from the front of a message, if there is one.
func (w *wire) next(message *extent) (field, bool) {
	if message.size() == 0 || w.err != nil {
		return field{}, false
	}
	var f field
	f.number, f.kind = protowire.DecodeTag(w.scalar(message, protowire.VarintType))
	if f.number <= 0 {
		w.fail(errDamaged)
	}
	if f.kind != protowire.BytesType {
		f.value = w.scalar(message, f.kind)
	} else if size := w.scalar(message, protowire.VarintType); size > uint64(message.size()) {
		w.fail(errDamaged)
	} else {
		f.payload = extent{message.start, message.start + int64(size)}
		message.start = f.payload.end
	}
	return f, w.err == nil
}

// fields iterates over a message.
func (w *wire) fields(message extent) func(yield func(field) bool) {
	return func(yield func(field) bool) {
		for {
			if f, ok := w.next(&message); !ok || !yield(f) {
				return
			}
		}
	}
}

// numbers iterates over a repeated numeric field, packed or not.
func (w *wire) numbers(f field, kind protowire.Type) func(yield func(uint64) bool) {
	return func(yield func(uint64) bool) {
		switch {
		case f.kind != protowire.BytesType:
			yield(f.value)
		case f.payload.size() > maxText:
			w.failf("a list of %d bytes is over the limit of %d", f.payload.size(), maxText)
		default:
			for e := f.payload; e.size() > 0 && w.err == nil; {
				if !yield(w.scalar(&e, kind)) {
					return
				}
			}
		}
	}
}

func (w *wire) text(f field) string {
	n := f.payload.size()
	switch {
	case n == 0:
		return ""
	case n <= int64(cap(w.window)):
		return string(w.peek(f.payload, int(n)))
	case n > maxText:
		w.failf("a string of %d bytes is over the limit of %d", n, maxText)
		return ""
	}
	data := make([]byte, n)
	w.fail(w.file.Read(data, f.payload.start))
	return string(data)
}
