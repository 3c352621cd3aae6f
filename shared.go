package ebb

import (
	"errors"
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"
)

// Shared returns a row-major tensor that lives in a file which other processes can map too,
// such as one under /dev/shm. A file that is missing or empty is given the right size, and
// any other must have it. Nobody may shorten it while it is mapped.
//
// The mapping is charged to the budget until the tensor is released, and the file stays.
// Only [Scope.CopyTo] writes to it. Processes must agree among themselves on when.
func (s *Scope) Shared(file string, t DType, shape ...int) *Tensor {
	state := s.state
	h, err := state.rowMajor(t, shape)
	if !state.rt.device.SharesHostMemory() {
		err = errors.New("a tensor on a GPU cannot live in a file")
	}
	if err != nil {
		return s.refuse("Shared", err)
	}
	st, work := h.storage, state.newTask("Shared", h.storage.size)
	st.foreign = true
	work.Write(&st.variable)
	work.run = func() error {
		charge, err := state.rt.executor.Reserve(work.job(), int64(st.size))
		if err != nil {
			return err
		}
		data, err := mapFile(file, st.size)
		if err != nil {
			charge.Release()
			return err
		}
		st.fill(data, nil)
		st.unmap = func() {
			if data != nil {
				_ = data.Unmap() // fails only for what is not a mapping
			}
			charge.Release()
		}
		return nil
	}
	work.Queued()
	if err := state.stream.Do(&work.Instruction); err != nil {
		st.unref()
		return s.refuse("Shared", err)
	}
	return s.adopt(h)
}

func mapFile(name string, size int) (mmap.MMap, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close() // the mapping does not need it, and nothing is written through it
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New(name + " is not a regular file")
	case info.Size() == 0:
		err = f.Truncate(int64(size))
	case info.Size() != int64(size):
		err = fmt.Errorf("%s has %d bytes, and the tensor has %d", name, info.Size(), size)
	}
	if err != nil || size == 0 {
		return nil, err
	}
	return mmap.MapRegion(f, size, mmap.RDWR, 0, 0)
}
