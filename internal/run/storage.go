package run

import (
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/mem"
)

// A storage is the memory behind a tensor and its views. When the last reference goes, the storage
// itself is pushed as a release instruction, which follows its queued users and owns what it frees.
type storage struct {
	variable engine.Var
	maker    *scope
	size     int
	refs     atomic.Int32  // or exclusive
	version  atomic.Uint32 // counts the writes over it
	// withdrawn counts the releases that are to do nothing, since the call that was to be the last use never started.
	withdrawn atomic.Int32
	// Foreign memory is the caller's or another process's, so no operator writes its result over it.
	foreign bool
	// literal is the value that Full gave it, if it is a scalar that may take another operand's type.
	literal *float64
	// charged is the bytes that it adds to its maker's account.
	charged atomic.Int64

	// Instructions that have the variable use these.
	data  []byte
	block *mem.Block
	unmap func()
}

// exclusive is the count of references once a call has taken the last one, and may overwrite the storage.
const exclusive = -1

// newHandle returns a handle on new storage, which has no memory yet.
func newHandle(maker *scope, t tensor.DType, l tensor.Layout, size int) *handle {
	both := new(struct { // one allocation
		handle
		own storage
	})
	both.storage, both.dtype, both.layout, both.size = &both.own, t, l, size
	both.own.maker, both.own.size = maker, size
	both.own.refs.Store(1)
	return &both.handle
}

// fill gives the storage a block that has been charged to its maker's account.
func (st *storage) fill(block *mem.Block) {
	st.data, st.block = block.Bytes(), block
	st.noteCharge(exec.Cost(block))
}

// noteCharge records what the storage's memory costs, and makes [Runtime.Close] wait for its release.
func (st *storage) noteCharge(bytes int64) {
	st.charged.Store(bytes)
	if bytes > 0 {
		st.maker.rt.unreleased.Add(1)
	}
}

// ref adds a reference, unless the last one has gone.
func (st *storage) ref() bool {
	for n := st.refs.Load(); n > 0; n = st.refs.Load() {
		if st.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// revive is like ref, and also takes back a release that has not run yet. Only an instruction that
// has the variable can know that.
func (st *storage) revive() bool {
	for !st.ref() {
		if st.refs.CompareAndSwap(0, 1) {
			st.withdrawn.Add(1)
			return true
		}
		if st.refs.Load() == exclusive {
			return false
		}
	}
	return true
}

func (st *storage) unref() {
	if st.refs.Add(-1) == 0 {
		st.release()
	}
}

func (st *storage) release() {
	rt := st.maker.rt
	rt.engine.Release(&st.variable, rt.releasePriority, (*releasing)(st))
}

// releasing is a storage as the work of its release.
type releasing storage

func (st *releasing) Run() error {
	for n := st.withdrawn.Load(); n > 0; n = st.withdrawn.Load() {
		if st.withdrawn.CompareAndSwap(n, n-1) {
			return nil
		}
	}
	rt := st.maker.rt
	if st.block != nil {
		rt.Collector.Free(st.block)
	}
	if st.unmap != nil {
		st.unmap()
	}
	st.data, st.block = nil, nil
	if charged := st.charged.Load(); charged > 0 {
		rt.Admission.Release(st.maker.account, charged)
		rt.countRelease()
	}
	return nil
}

func (*releasing) Explain(cause error) error { return cause }

func (*releasing) Queued() {}

// value returns the handle's memory to an instruction that has its variable.
func (h *handle) value(in *engine.Instruction, write bool) exec.Value {
	if checking.On {
		in.Check(&h.storage.variable, write)
	}
	v := exec.Value{Type: h.dtype, Layout: h.layout, Foreign: h.storage.foreign}
	if size := h.size; size > 0 {
		v.Data = h.storage.data[h.offset : h.offset+size : h.offset+size]
	}
	return v
}
