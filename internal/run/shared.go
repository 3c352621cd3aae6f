package run

import (
	"errors"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/sys/sharedfile"
)

// Shared returns a row-major tensor that lives in a mapped file.
func (s *Scope) Shared(file string, t tensor.DType, shape []int) *Tensor {
	if !s.state.rt.Device.SharesHostMemory() {
		return s.Refuse("Shared", errors.New("a tensor on a GPU cannot live in a file"))
	}
	return s.external("Shared", t, shape, func(size int) ([]byte, func(), error) { return sharedfile.Map(file, size) })
}

// ChargeHeap waits until the budget can be charged for some bytes of Go's heap, until the scope closes.
func (s *Scope) ChargeHeap(bytes int64) error {
	if !s.state.rt.Device.SharesHostMemory() { // the budget is for another memory
		return nil
	}
	charge := s.external("ChargeHeap", tensor.Uint8, []int{int(bytes)}, func(int) ([]byte, func(), error) { return nil, func() {}, nil })
	return Cause(Seen(charge.Refusal()))
}

// external returns a tensor that is charged to the budget, but whose memory comes from open and not from the pool.
func (s *Scope) external(method string, t tensor.DType, shape []int, open func(size int) (data []byte, free func(), err error)) *Tensor {
	state := s.state
	h, err := state.rowMajor(t, shape)
	if err != nil {
		return s.Refuse(method, err)
	}
	st, work := h.storage, state.newTask(method, h.storage.size)
	st.foreign = true
	work.Write(&st.variable)
	work.run = func() error {
		rt, job, size := state.rt, work.startJob(), pages.Round(int64(st.size))
		defer func() { job.Finish(st.charged.Load()) }()
		if err := rt.Charge(job, size); err != nil {
			return err
		}
		data, free, err := open(st.size)
		if err != nil {
			rt.Pool.Refund(size)
			return err
		}
		st.noteCharge(size)
		st.data, st.unmap = data, func() {
			free()
			rt.Pool.Refund(size)
		}
		return nil
	}
	work.Queued()
	if err := state.stream.Do(&work.Instruction); err != nil {
		st.unref()
		return s.Refuse(method, err)
	}
	return s.adopt(h)
}
