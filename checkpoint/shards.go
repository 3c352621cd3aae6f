package checkpoint

import (
	"io"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// A stored is a tensor as the file has it. The file is the same for any number of ranks, so where each
// holds only a shard of the optimizer's state, the file has all of it, in the shape of its parameter.
type stored struct {
	*ebb.Tensor
	shape []int
	// shards is the group that it is divided among, or nil.
	shards *ranks.Group
}

// group returns the ranks that save together. Weights alone are the same on all, so any rank can save them by itself.
func (t Training) group() *ranks.Group {
	if t.Optimizer == nil {
		return nil
	}
	return (*ranks.Group)(t.Optimizer.Group())
}

// writeOnRankZero calls write on every rank, since each has shards to send. Only what rank 0 writes is kept.
func (t Training) writeOnRankZero(file string, write func(io.Writer) error) error {
	if t.group().Rank() != 0 {
		return write(io.Discard)
	}
	return atomicfile.Write(file, write)
}

func (s stored) write(w io.Writer) error {
	return s.ViewBytes(func(data []byte) error {
		if s.shards.Size() > 1 {
			return s.shards.WriteShards(w, s.shape, data)
		}
		_, err := w.Write(data)
		return err
	})
}

// read reads this rank's part of the tensor that starts at an offset.
func (s stored) read(file io.ReaderAt, offset int64) error {
	first, _ := s.shards.Shard(s.shape, s.shards.Rank())
	return s.Overwrite(func(data []byte) error {
		_, err := io.ReadFull(io.NewSectionReader(file, offset+int64(first*s.DType().Size()), int64(len(data))), data)
		return err
	})
}
