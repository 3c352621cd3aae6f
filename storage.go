package ebb

import (
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/mem"
)

// A storage is the memory behind a tensor and its views. When the last reference goes,
// it is pushed as its own release instruction, which so owns what it frees.
type storage struct {
	variable engine.Var
	maker    *scope
	size     int
	refs     atomic.Int32
	version  atomic.Uint32 // counts the writes over it
	// Foreign memory is the caller's or another process's, and is never overwritten in passing.
	foreign bool

	// Charged is the ledger's era, once it has memory that counts against the budget.
	charged atomic.Uint32

	// Instructions that have the variable use these.
	data  []byte
	block *mem.Block
	unmap func()
}

// newHandle returns a handle on new storage, which has no memory yet.
func newHandle(maker *scope, t DType, l tensor.Layout, size int) *handle {
	both := new(struct { // one allocation
		handle
		own storage
	})
	both.storage, both.dtype, both.layout, both.size = &both.own, t, l, size
	both.own.maker, both.own.size = maker, size
	both.own.refs.Store(1)
	return &both.handle
}

func (st *storage) fill(data []byte, block *mem.Block) {
	st.data, st.block = data, block
	st.charged.Store(st.maker.rt.ledger.Charge(&st.maker.account, int64(st.size)))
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

func (st *storage) unref() {
	if st.refs.Add(-1) == 0 {
		st.release()
	}
}

func (st *storage) release() {
	if rt := st.maker.rt; !rt.settings.Hoard || !st.maker.hoard(st) {
		rt.engine.Release(&st.variable, rt.releases, (*releasing)(st))
	}
}

// releasing is a storage as the work of its release.
type releasing storage

func (st *releasing) Run() error {
	rt, account := st.maker.rt, &st.maker.account
	if st.block != nil {
		rt.executor.Collector.Free(st.block)
	}
	if st.unmap != nil {
		st.unmap()
	}
	st.data, st.block = nil, nil
	if charged := st.charged.Load(); charged != 0 && rt.ledger.Refund(account, int64(st.size), charged) {
		rt.quota.Return(account, false)
	}
	return nil
}

func (*releasing) Explain(cause error) error { return cause }

func (*releasing) Queued() {}

// An operand is a tensor that a call has taken, with a reference to its storage.
type operand struct {
	*handle
	// Sole means that it was moved and nothing else refers to its storage, or ever can again.
	sole bool
}

// take makes operands of tensors, and releases those that were moved, even if it fails.
func (rt *Runtime) take(operands []operand, tensors ...*Tensor) (err error) {
	for i, t := range tensors {
		if problem := rt.claim(t); problem == nil {
			operands[i].handle = t.handle
		} else if err == nil {
			err = problem
		}
	}
	for i := range operands {
		o := &operands[i]
		if o.handle != nil && o.state.CompareAndSwap(moving, released) {
			o.drop()
			o.sole = !rt.settings.Hoard && o.storage.refs.CompareAndSwap(1, 0)
		}
	}
	if runtime.KeepAlive(tensors); err != nil {
		giveBack(operands)
	}
	return err
}

func (rt *Runtime) claim(t *Tensor) error {
	if t.missing() {
		return errNoTensor
	}
	switch h := t.handle; {
	case h.err != nil:
		return h.err
	case h.owner.rt != rt:
		return errors.New("a tensor belongs to another runtime")
	case h.state.Load() != released && h.storage.ref():
		return nil
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.closed {
		return ErrClosed
	}
	return ErrReleased
}

// giveBack drops the references of operands, after their instruction has been pushed.
func giveBack(operands []operand) {
	for _, o := range operands {
		if o.sole {
			o.storage.release()
		} else if o.handle != nil {
			o.storage.unref()
		}
	}
}

// share turns the operand's reference into one for a new handle.
func (o *operand) share() *storage {
	st := o.storage
	if o.sole {
		st.refs.Store(1)
	}
	*o = operand{}
	return st
}

// donated reports whether an instruction may take over the operand's memory.
func (o *operand) donated() bool {
	return o.sole && !o.storage.foreign && o.offset == 0 && o.size == o.storage.size
}

func declare(in *engine.Instruction, operands []operand) {
	for _, o := range operands {
		if o.sole {
			in.Write(&o.storage.variable)
		} else {
			in.Read(&o.storage.variable)
		}
	}
}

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
