package admit

import "sync/atomic"

// An Era says when a tensor was charged. It is never 0.
type Era = uint32

// Ledger sums the tensors of all accounts, and those among them that are known to last.
type Ledger struct {
	held, lasting atomic.Int64
	settlings     atomic.Uint32
}

// Charge adds a tensor to an account.
func (l *Ledger) Charge(a *Account, bytes int64) Era {
	l.held.Add(bytes)
	a.held.Add(bytes)
	return l.settlings.Load() + 1
}

// Refund takes a tensor off an account, and reports whether it was the last.
func (l *Ledger) Refund(a *Account, bytes int64, charged Era) (last bool) {
	if l.held.Add(-bytes); l.Lasts(charged) {
		l.lasting.Add(-bytes)
	}
	return a.held.Add(-bytes) == 0
}

// Held returns the bytes of all tensors.
func (l *Ledger) Held() int64 { return l.held.Load() }

// Settle takes the present tensors to be lasting ones, each until its release.
func (l *Ledger) Settle() {
	l.settlings.Add(1)
	l.lasting.Store(l.held.Load())
}

// Lasts reports whether a tensor of that era is a lasting one.
func (l *Ledger) Lasts(charged Era) bool { return charged <= l.settlings.Load() }

// Lasting returns the bytes of the lasting tensors. It may be off by those that came or went during Settle.
func (l *Ledger) Lasting() int64 { return l.lasting.Load() }
