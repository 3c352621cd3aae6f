package run

import (
	"errors"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/sys/sharedfile"
)

// Shared returns a row-major tensor that lives in a mapped file.
func (s *Scope) Shared(file string, t tensor.DType, shape []int) *Tensor {
	state := s.state
	h, err := state.rowMajor(t, shape)
	if !state.rt.Device.SharesHostMemory() {
		err = errors.New("a tensor on a GPU cannot live in a file")
	}
	if err != nil {
		return s.Refuse("Shared", err)
	}
	st, work := h.storage, state.newTask("Shared", h.storage.size)
	st.foreign = true
	work.Write(&st.variable)
	work.run = func() error {
		rt, job, size := state.rt, work.startJob(), pages.Round(int64(st.size))
		defer func() { job.Finish(st.charged.Load()) }()
		if err := rt.Charge(job, size); err != nil {
			return err
		}
		data, unmap, err := sharedfile.Map(file, st.size)
		if err != nil {
			rt.Pool.Refund(size)
			return err
		}
		st.charged.Store(size)
		st.data, st.unmap = data, func() {
			unmap()
			rt.Pool.Refund(size)
		}
		return nil
	}
	work.Queued()
	if err := state.stream.Do(&work.Instruction); err != nil {
		st.unref()
		return s.Refuse("Shared", err)
	}
	return s.adopt(h)
}
