package oip

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Allocator creates the tensors of a message.
type Allocator[T feed.Tensor] struct {
	feed.Allocator[T]
	// MakeStrings returns a tensor of strings, whose boxed form of that size fill has written.
	MakeStrings func(shape []int, size int, fill func(boxed []byte) error) (T, error)
}

// fillStrings creates a tensor of strings from their binary form, in which each follows its length.
// The bytes are spooled first, to learn their size. None of them passes through the Go heap whole.
func (r *reader[T]) fillStrings(e *entry, from io.Reader) error {
	const lengthBytes = 4
	packed, spooled := from.(*spool[T])
	if !spooled {
		packed = &spool[T]{alloc: r.alloc.Allocator}
		if _, err := io.Copy(packed, io.LimitReader(from, maxTextBytes+1)); err != nil {
			return truncatedAtEOF(err)
		}
	}
	if packed.size > maxTextBytes {
		return fmt.Errorf("its strings are over the limit of %d bytes in all", maxTextBytes)
	}
	count := tensor.Shape(e.Shape).Len()
	malformed := fmt.Errorf("its bytes are not %d strings, each after its length", count)
	if count > packed.size/lengthBytes {
		return malformed
	}
	source := bufio.NewReader(packed)
	t, err := r.alloc.MakeStrings(e.Shape, box.StringsSize(e.Shape, packed.size-count*lengthBytes), func(boxed []byte) error {
		var length [lengthBytes]byte
		unused, err := box.FillStrings(boxed, e.Shape, func(free []byte) (int, error) {
			if _, err := io.ReadFull(source, length[:]); err != nil {
				return 0, err
			}
			if n := binary.LittleEndian.Uint32(length[:]); int64(n) <= int64(len(free)) {
				return io.ReadFull(source, free[:n])
			}
			return 0, malformed
		})
		if err == nil && unused > 0 || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return malformed
		}
		return err
	})
	if err == nil && e.wanted == tensor.Map {
		t, err = r.parseMap(t)
	}
	return r.store(e, t, err)
}

// parseMap replaces a tensor of one string with the map that its JSON describes.
func (r *reader[T]) parseMap(text T) (T, error) {
	defer text.Release()
	var parsed *tensor.Dense
	err := text.ViewBytes(func(boxed []byte) (err error) {
		parsed, err = feed.ParseMap(box.OpenStrings(boxed).Bytes(0))
		return err
	})
	if err != nil {
		return text, err
	}
	return r.alloc.FromDense(parsed)
}
