package oip

import (
	"bytes"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
)

const chunkBytes = 64 << 10

// A spool keeps bytes of unknown length in the budget, but for the latest few. It is written,
// and then read once, which frees it.
type spool struct {
	scope      *ebb.Scope
	chunks     []*ebb.Tensor
	head, tail bytes.Buffer // what comes before the chunks, and after them
	size       int
}

func (s *spool) Write(p []byte) (int, error) {
	s.size += len(p)
	for s.tail.Write(p); s.tail.Len() >= chunkBytes; {
		chunk := ebb.FromSlice(s.scope, s.tail.Next(chunkBytes), chunkBytes)
		if err := feed.Cause(chunk); err != nil {
			return 0, err
		}
		s.chunks = append(s.chunks, chunk)
	}
	return len(p), nil
}

func (s *spool) Read(p []byte) (int, error) {
	if s.head.Len() == 0 && len(s.chunks) > 0 {
		err := s.chunks[0].Move().ViewBytes(func(data []byte) error {
			s.head.Write(data)
			return nil
		})
		if s.chunks = s.chunks[1:]; err != nil {
			return 0, err
		}
	}
	if s.head.Len() > 0 {
		return s.head.Read(p)
	}
	return s.tail.Read(p)
}
