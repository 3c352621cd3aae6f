package admit

import "slices"

// decide makes every decision that the state allows. It follows each event.
func (m *Machine) decide() {
	for len(m.queue) > 0 && (m.serveNext() || m.serveSmall() || m.restartYoungest() || m.serveOutOfTurn() || m.serveUnsafe() || m.breakDeadlock()) {
		continue // one decision may allow the next
	}
	m.signalIdle()
}

// serveNext grants one request, or asks it for a smaller plan, and reports whether it did.
//
// Urgent requests go first, then the other work that holds memory, and then the oldest of the rest.
// Work that holds memory overtakes an urgent request only while nothing is running, because the
// urgent one may then be waiting for the very memory that the other would free by finishing.
func (m *Machine) serveNext() bool {
	anyUrgent := false
	for i, r := range m.queue {
		if !r.urgent() {
			continue
		}
		inOrder := i == 0 || r.growing || r.holds() && (!anyUrgent || m.running == 0)
		if inOrder && m.serve(r) {
			return true
		}
		anyUrgent = true
	}
	if anyUrgent && m.running > 0 {
		return false
	}
	anyHolder := false
	for _, r := range m.queue {
		if r.holds() && !r.urgent() && m.serve(r) {
			return true
		}
		anyHolder = anyHolder || r.holds()
	}
	first := m.queue[0]
	return !anyHolder && !first.urgent() && m.serve(first)
}

// A request is small if its scope wants at most one part in smallShare of the capacity.
const smallShare = 4

// serveSmall grants a small request out of turn while memory that the oldest one may be waiting for is held
// for a remote party, who may be slow. Only jobs that began before the oldest request arrived count,
// and those have time limits of their own, so it cannot starve.
func (m *Machine) serveSmall() bool {
	stalled := func(a *Account) bool {
		return a.Remote && a.held > 0 && a.running+a.waiting == 0 && a.job.began < m.queue[0].arrival
	}
	if len(m.queue) < 2 || !slices.ContainsFunc(m.accounts, stalled) {
		return false
	}
	for _, r := range m.queue[1:] {
		if r.State != Waiting || r.growing || max(r.Account.wanted()+r.declared, r.Account.declared) > m.capacity/smallShare {
			continue
		}
		r.bypassing = true
		granted := m.tryGrant(r)
		r.bypassing = false
		if granted {
			return true
		}
	}
	return false
}

// serve grants a request. If nothing is running, no more memory is on its way, so a request that
// does not fit is asked to make do with what is free.
func (m *Machine) serve(r *Request) bool {
	if r.State != Waiting {
		return false
	}
	if m.tryGrant(r) {
		return true
	}
	if m.running > 0 || r.MinNeed >= r.Need || !m.safe(r) {
		return false
	}
	offer := min(m.free(), m.available()+r.credit())
	if offer < r.MinNeed || offer >= r.Need {
		return false
	}
	r.Offer = offer
	m.setState(r, Replan)
	return true
}

// tryGrant gives a request its memory if that is safe and there is enough. It reports whether the
// request is decided, which it also is if its allocator fails.
func (m *Machine) tryGrant(r *Request) bool {
	if r.Need-r.credit() > m.available() || !m.safe(r) {
		return false
	}
	a := r.Account
	if r.declares() {
		m.add(a, r.Keeps-a.claim)
		a.claim, a.declared = r.Keeps, min(a.held+r.declared, m.capacity)
	} else if allocated, err := r.Allocator.TryAlloc(); err != nil {
		m.fail(r, err)
		return true
	} else if !allocated {
		return false
	}
	if r.growing {
		m.dequeue(r)
		m.setState(r, Granted)
		return true
	}
	if !r.declares() {
		claimed := min(a.claim, r.Keeps)
		m.add(a, r.Keeps-claimed)
		a.claim, r.promised = a.claim-claimed, r.Keeps
	}
	if at, _ := m.position(r); !r.bypassing {
		for _, earlier := range m.queue[:at] {
			earlier.overtaken++
		}
	}
	m.dequeue(r)
	m.setState(r, Granted)
	return true
}

// restartYoungest has the youngest run that waits for more memory give back what it has, if
// nothing is running. A run has no side effects, so it loses only time.
func (m *Machine) restartYoungest() bool {
	if m.running > 0 {
		return false
	}
	for _, r := range slices.Backward(m.queue) {
		if r.growing {
			m.setState(r, Restart)
			return true
		}
	}
	return false
}

// serveOutOfTurn grants a request that holds no memory ahead of those who wait for more, if nothing is
// running and its turn may never come: its goroutine holds memory in another scope, which may be what
// they are waiting for, or it has reached its wait limit.
func (m *Machine) serveOutOfTurn() bool {
	if m.running > 0 {
		return false
	}
	for _, r := range m.queue {
		outer := r.Account.outer()
		if !r.holds() && (r.overdue || outer != nil && outer.held > 0) && m.serve(r) {
			return true
		}
	}
	return false
}

// serveUnsafe lets a holder go on against the banker's rule, if nothing is running and all who were
// expected to finish are waiting. The estimates cannot then be met, but they may be too high.
func (m *Machine) serveUnsafe() bool {
	if m.running > 0 || !m.allDebtorsWait() {
		return false
	}
	for _, r := range m.queue {
		r.exempt = r.holds()
		if r.exempt && m.serve(r) {
			return true
		}
		r.exempt = false
	}
	return false
}

// stuck reports whether a request's scope can release nothing until the request is decided.
func stuck(r *Request) bool { return r.State == Waiting && (!r.Background || r.Account.blocked > 0) }

// breakDeadlock fails one request if some can never be granted, whatever the scopes that are not
// waiting may release. It reports whether it did.
func (m *Machine) breakDeadlock() bool {
	var youngest *Request
	capacity := m.capacity - m.permanent
	stuckBytes, minNeed := int64(0), capacity
	m.visits++
	for _, r := range m.queue {
		a := r.Account
		if r.growing { // it will start again, and may then find a smaller plan
			return false
		}
		if !stuck(r) {
			continue
		}
		if r.MinNeed+a.held-r.credit() > m.capacity {
			m.fail(r, errNeverFits)
			return true
		}
		if a.held == 0 || a.Permanent {
			continue
		}
		minNeed = min(minNeed, r.MinNeed-r.credit())
		if a.visited != m.visits { // a scope that several goroutines share may be in the queue twice
			a.visited, stuckBytes = m.visits, stuckBytes+a.held
		}
		if youngest == nil || a.job.began > youngest.Account.job.began {
			youngest = r
		}
	}
	if youngest == nil {
		return false
	}
	// Small tensors share pages, so the allocator can be full although the sums say otherwise.
	everyoneWaits := m.running == 0 && stuckBytes == m.held-m.permanent
	if minNeed <= capacity-stuckBytes && !everyoneWaits {
		return false
	}
	if stuckBytes == youngest.Account.held && everyoneWaits {
		m.fail(youngest, errNeverFits)
	} else {
		m.fail(youngest, ErrDeadlock)
	}
	return true
}
