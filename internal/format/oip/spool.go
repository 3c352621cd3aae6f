package oip

import (
	"bytes"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const chunkBytes = 64 << 10

// A spool buffers a stream of unknown length. It stores full chunks as tensors, so that they are
// charged to the budget. It is written first and then read once, and reading frees the chunks.
type spool[T feed.Tensor] struct {
	alloc      feed.Allocator[T]
	chunks     []T
	head, tail bytes.Buffer // the chunk being read, and the chunk being filled
	size       int
}

func (s *spool[T]) Write(p []byte) (int, error) {
	s.size += len(p)
	s.tail.Write(p)
	for s.tail.Len() >= chunkBytes {
		chunk, err := s.alloc.Make(tensor.Uint8, []int{chunkBytes}, func(data []byte) error {
			copy(data, s.tail.Next(chunkBytes))
			return nil
		})
		if err != nil {
			return 0, err
		}
		s.chunks = append(s.chunks, chunk)
	}
	return len(p), nil
}

func (s *spool[T]) Read(p []byte) (int, error) {
	if s.head.Len() == 0 && len(s.chunks) > 0 {
		err := s.chunks[0].ViewBytes(func(data []byte) error {
			s.head.Write(data)
			return nil
		})
		s.chunks[0].Release()
		s.chunks = s.chunks[1:]
		if err != nil {
			return 0, err
		}
	}
	if s.head.Len() > 0 {
		return s.head.Read(p)
	}
	return s.tail.Read(p)
}
