// Package admit decides who gets memory next, and who waits. It knows nothing of tensors.
//
// A [Machine] holds all the rules. It turns events (a request, a release, a finished call, a
// cancellation, a close) into decisions (grant, replan, restart, fail), and has no lock, goroutine
// or clock, so a test can drive it through any schedule. A [Controller] adds one lock, and puts
// callers to sleep until their request is decided or their wait limit passes.
package admit

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/mem"
)

// Config describes the memory that is to be divided.
type Config struct {
	// Capacity is the budget, in whole pages.
	Capacity int64
	// Slack is the part of it that a crowd's inputs should leave unused.
	Slack int64
	// Free returns the most that one request could get now, counting what can be evicted.
	Free func() int64
	// NeverWaits means that a request which is not granted at once fails. So an estimate cannot
	// delay it, and is ignored.
	NeverWaits bool
}

// Machine is the state of admission. It is not safe for concurrent use.
type Machine struct {
	capacity   int64
	slack      int64
	free       func() int64
	neverWaits bool

	// queue has the requests that are in the states Waiting, Replan and Restart, oldest first.
	queue    []*Request
	arrivals uint64
	// held is the sum over all accounts. It leaves out what running calls give back when they finish.
	held int64
	// permanent is the part of held that is on permanent accounts.
	permanent int64
	// running counts the calls that will end, or ask again, without anybody's help.
	running int
	closed  bool
	// idle, if somebody has asked for it, is closed once nothing is running.
	idle chan struct{}

	// accounts are those that have a job, and greediest is the one with the largest call in progress.
	accounts  []*Account
	greediest *Account
	history   history
	// innermost is the account whose job each goroutine began last.
	innermost map[uint64]*Account

	debtors      []debtor
	debtorsValid bool
	// visits numbers the searches for a deadlock, each of which marks the accounts that it has counted.
	visits uint64
}

// NewMachine returns a machine in which nobody holds anything.
func NewMachine(config Config) *Machine {
	return &Machine{capacity: config.Capacity, slack: config.Slack, free: config.Free, neverWaits: config.NeverWaits, innermost: map[uint64]*Account{}}
}

// available returns the bytes that will be free once all running calls have finished.
func (m *Machine) available() int64 { return m.capacity - m.held }

// Submit asks for a request's memory, and leaves the answer so far in its State.
func (m *Machine) Submit(r *Request) {
	a, queued := r.Account, r.State == Replan || r.State == Restart
	if r.State == Idle {
		m.arrivals++
		r.arrival, r.overtaken, r.overdue, r.exempt = m.arrivals, 0, false, false
		m.beginJob(a, r.Need)
	}
	r.growing = r.State == Granted
	if !r.growing {
		m.withdrawPromise(r)
	}
	m.setState(r, Waiting)
	a.job.lastActive, a.job.longLived = m.history.ended, false
	a.lastWanted = a.held - r.credit() + r.Need
	m.raisePeak(a, a.lastWanted)
	m.noteInOuter(r)
	if a.job.peak >= m.largestWanted() {
		m.greediest = a
	}
	if m.closed || a.closed && r.declares() {
		m.fail(r, mem.ErrClosed)
		return
	}
	if len(m.queue) == 0 && m.tryGrant(r) {
		return
	}
	if !queued {
		at, _ := m.position(r)
		m.queue = slices.Insert(m.queue, at, r)
	}
	m.decide()
}

// raisePeak makes some bytes count towards the peak of an account's job, and of the job that it is inside.
func (m *Machine) raisePeak(a *Account, bytes int64) {
	a.job.peak = min(max(a.job.peak, bytes), m.capacity)
	if outer := a.outer(); outer != nil {
		outer.job.peak = min(max(outer.job.peak, outer.held+bytes), m.capacity)
	}
}

// grantBrief is Submit and Finish at once, for the commonest request: nobody waits, its job is under way,
// and there is memory for any recent peak. It reports whether that was the case, and the request is granted.
func (m *Machine) grantBrief(r *Request) bool {
	a := r.Account
	simple := len(m.queue) == 0 && !m.closed && r.State == Idle && a.job.began != 0 && a.job.outer == nil && a.declared == 0
	if !simple || m.available()-r.Need < max(m.capacity/2, m.history.largestRecent().peak, m.history.expect(a).peak) {
		return false
	}
	if allocated, err := r.Allocator.TryAlloc(); !allocated || err != nil {
		return false
	}
	m.add(a, r.Keeps)
	a.job.peak, a.job.calls, a.job.lastActive, a.job.longLived = max(a.job.peak, a.held), a.job.calls+1, m.history.ended, false
	return true
}

// Finish ends a request in any state but Waiting. Its call has given back all of its memory,
// except for the bytes of the tensors that it leaves to its account.
func (m *Machine) Finish(r *Request, kept int64) {
	a := r.Account
	a.job.lastActive = m.history.ended // however long the request has waited
	if r.State == Granted {
		a.job.calls++
		if outer := a.outer(); outer != nil {
			outer.job.calls++
		}
		if r.Used > r.Need {
			m.raisePeak(a, a.held-r.credit()+r.Used)
		}
	}
	m.dequeue(r)
	m.setState(r, Idle)
	m.add(a, kept-r.promised)
	r.promised, r.growing = 0, false
	m.endJobIfEmpty(a)
	m.decide()
}

// Cancel fails a request that is waiting.
func (m *Machine) Cancel(r *Request, why error) {
	m.fail(r, why)
	m.decide()
}

// Expire says that a waiting request has reached its wait limit. If nothing is running and only its turn or an
// estimate holds it back, it is granted. The scopes that it waited for in vain are then taken to
// be long-lived, so that nobody waits for them again.
func (m *Machine) Expire(r *Request) {
	r.overdue = true
	m.decide()
	if r.State == Waiting {
		if !r.Patient {
			m.Cancel(r, ErrExpired)
		}
		return
	}
	for _, a := range m.accounts {
		a.job.longLived = a.job.longLived || a.running+a.waiting == 0
	}
	m.debtorsValid = false
	m.decide()
}

// Pressed reports whether a request has been overtaken as often as it may be. Holders should then take on no new work.
func (m *Machine) Pressed() bool { return slices.ContainsFunc(m.queue, (*Request).urgent) }

// Charge adds to an account a tensor that needed no request, since it took over the memory of another.
func (m *Machine) Charge(a *Account, bytes int64) {
	m.beginJob(a, bytes)
	m.add(a, bytes)
}

// Release takes the bytes of a tensor off its account, after its memory has been freed.
func (m *Machine) Release(a *Account, bytes int64) {
	m.add(a, -bytes)
	m.endJobIfEmpty(a)
	m.decide()
}

// Freed says that a running call has given back some of its memory early.
func (m *Machine) Freed() { m.decide() }

// Working adds change to the count of running work that has no request, such as planning.
func (m *Machine) Working(change int) {
	m.running += change
	m.decide()
}

// Idle returns a channel that is closed as soon as nothing is running and no request can be granted.
func (m *Machine) Idle() <-chan struct{} {
	if m.idle == nil {
		m.idle = make(chan struct{})
	}
	idle := m.idle
	m.signalIdle()
	return idle
}

func (m *Machine) signalIdle() {
	if m.idle != nil && m.running == 0 {
		close(m.idle)
		m.idle = nil
	}
}

// Blocked adds change to the count of goroutines that wait for an account's queued work,
// and so cannot release its tensors.
func (m *Machine) Blocked(a *Account, change int32) {
	a.blocked += change
	if a.waiting > 0 {
		m.decide()
	}
}

// CloseAccount ends an account's job and its declaration, even one that is still waiting.
// The tensors that outlive the account stay charged to it.
func (m *Machine) CloseAccount(a *Account) {
	a.closed = true
	for _, r := range slices.Clone(m.queue) {
		if r.Account == a && r.declares() {
			m.fail(r, mem.ErrClosed)
		}
	}
	m.add(a, -a.claim)
	a.claim, a.declared = 0, 0
	m.endJobIfEmpty(a)
	m.decide()
}

// Close fails all requests, now and later, with [mem.ErrClosed].
func (m *Machine) Close() {
	m.closed = true
	for _, r := range slices.Clone(m.queue) {
		if r.State == Waiting {
			m.fail(r, mem.ErrClosed)
		}
	}
}

func (m *Machine) add(a *Account, bytes int64) {
	a.held += bytes
	m.held += bytes
	if a.Permanent {
		m.permanent += bytes
	}
	m.debtorsValid = false
}

func (m *Machine) withdrawPromise(r *Request) {
	m.add(r.Account, -r.promised)
	r.promised = 0
}

// setState moves a request to a state, keeps the counts, and wakes its caller for a decision.
func (m *Machine) setState(r *Request, state State) {
	m.count(r, -1)
	r.State, m.debtorsValid = state, false
	m.count(r, +1)
	if r.decided != nil && state != Waiting {
		select {
		case r.decided <- struct{}{}:
		default:
		}
	}
}

func (m *Machine) count(r *Request, change int32) {
	switch r.State {
	case Waiting:
		r.Account.waiting += change
	case Granted, Replan, Restart, Failed: // until it finishes, a failed run still holds its memory
		r.Account.running += change
		m.running += int(change)
	case Idle:
	}
}

func (m *Machine) fail(r *Request, why error) {
	m.dequeue(r)
	r.Err = why
	m.setState(r, Failed)
}

func (m *Machine) position(r *Request) (at int, queued bool) {
	if len(m.queue) == 0 {
		return 0, false
	}
	return slices.BinarySearchFunc(m.queue, r.arrival, func(other *Request, arrival uint64) int { return cmp.Compare(other.arrival, arrival) })
}

func (m *Machine) dequeue(r *Request) {
	if at, queued := m.position(r); queued {
		m.queue = slices.Delete(m.queue, at, at+1)
	}
}

func (m *Machine) beginJob(a *Account, first int64) {
	if a.job.began != 0 {
		return
	}
	m.arrivals++
	a.job = job{profile: profile{first: first}, began: m.arrivals, index: len(m.accounts), lastActive: m.history.ended}
	m.accounts = append(m.accounts, a)
	m.nest(a)
}

// endJobIfEmpty ends the job of an account that holds nothing or has closed, and remembers its course.
func (m *Machine) endJobIfEmpty(a *Account) {
	if a.job.began == 0 || a.running+a.waiting > 0 || !a.closed && (a.held > 0 || a.declared > 0) {
		return
	}
	if a.job.calls > 0 {
		m.history.add(a.Site, a.job.profile)
	}
	m.unnest(a)
	last := len(m.accounts) - 1
	m.accounts[a.job.index] = m.accounts[last]
	m.accounts[a.job.index].job.index = a.job.index
	m.accounts[last], m.accounts = nil, m.accounts[:last]
	a.job.began, m.debtorsValid = 0, false
}
