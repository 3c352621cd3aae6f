package run

import (
	"context"

	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/mem"
)

// Holder is an account for work that keeps blocks across many calls and serves many callers, as text generation does
// with its key-value cache. Its calls have no wait limit, since each caller has a limit of its own.
type Holder struct {
	rt      *Runtime
	account admit.Account
	onWait  waitHook
}

// A waitHook surrounds a wait for memory.
type waitHook func(wait func())

// Yield implements the Worker of an [admit.Call].
func (h waitHook) Yield(wait func()) { h(wait) }

// NewHolder returns a holder, which must be closed. Whenever one of its calls has to wait for memory,
// it calls onWait, which must call wait.
func (rt *Runtime) NewHolder(onWait func(wait func())) *Holder {
	return &Holder{rt: rt, account: admit.Account{Site: callSite(), ServesHolders: true}, onWait: onWait}
}

// Scope returns a scope on the holder's account, which stays open when the scope closes.
func (h *Holder) Scope(ctx context.Context) *Scope {
	state := &scope{ctx: ctx, account: &h.account, holder: h}
	state.sited.Do(func() {})
	state.excused.Store(true)
	return h.rt.newScope(state)
}

func (h *Holder) prepare(j *exec.Job) { j.Account, j.Worker, j.Patient = &h.account, h.onWait, true }

// Alloc is [exec.Executor.AllocAll]. The holder must Release the bytes of the blocks once it has freed or cached them.
func (h *Holder) Alloc(ctx context.Context, d exec.Demand) (blocks []*mem.Block, missing int64, err error) {
	j := &exec.Job{Context: ctx}
	h.prepare(j)
	return h.rt.AllocAll(j, d)
}

// Charge adds blocks to the account that were only cached, and that can no longer be evicted.
func (h *Holder) Charge(bytes int64) {
	if bytes > 0 {
		h.rt.Admission.Charge(&h.account, bytes)
	}
}

// Release takes blocks off the account that have been freed, or can now be evicted.
func (h *Holder) Release(bytes int64) {
	if bytes > 0 {
		h.rt.Admission.Release(&h.account, bytes)
	}
}

// HeldByOthers returns the bytes of the tensors of all other scopes and holders.
func (h *Holder) HeldByOthers() int64 { return h.rt.Admission.HeldByOthers(&h.account) }

// Close closes the account.
func (h *Holder) Close() { h.rt.Admission.CloseAccount(&h.account) }
