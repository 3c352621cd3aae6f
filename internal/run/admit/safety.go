package admit

import (
	"cmp"
	"slices"
)

// This file is the banker's rule: a request is granted only if its scope could still finish
// afterwards, once the scopes that can finish before it have given their memory back. That needs
// each scope's peak beforehand, which the machine knows with more or less certainty.

// certainty is how the machine knows a scope's peak.
type certainty uint8

const (
	// guessed is the largest peak of any recent job. The scope may just as well be a table that
	// stays for ever, so a guess counts only while the scope is in a call and something is running.
	guessed certainty = iota
	// remembered is the peak of recent jobs that began like this one. Since those ended, this one is
	// expected to end too, and others wait for it even between its calls.
	remembered
	// declared is what the scope said itself.
	declared
)

// A debtor is a scope that is expected to finish, and then to give back what it holds.
type debtor struct {
	account   *Account
	certainty certainty
	// remaining is how much more than it holds it may need at once.
	remaining int64
}

// estimate returns the account as a debtor.
func (m *Machine) estimate(a *Account) debtor {
	j := &a.job
	if a.declared > 0 {
		return debtor{a, declared, max(a.declared, a.wanted()) - a.held}
	}
	d, like := debtor{account: a, certainty: remembered}, m.history.expect(a)
	stale := j.longLived || m.history.ended-j.lastActive >= recentJobs && a.running+a.waiting == 0
	if like.peak == 0 || stale || a.closed {
		d.certainty, like = guessed, m.history.largestRecent()
		if m.history.ended == 0 { // nothing is known yet, so leave half of the budget for the first call
			like = profile{peak: m.capacity / 2, calls: 1}
		}
		like.peak = max(like.peak, m.largestWanted())
	}
	if j.calls < like.calls { // or else it has done all that those jobs did
		d.remaining = max(like.peak, j.peak, a.held) - a.held
	}
	d.remaining = max(d.remaining, a.wanted()-a.held)
	return d
}

// largestWanted returns the peak of the greediest scope, while that is in a call.
// It tells a burst of first calls what they are in for, before any of them has ended.
func (m *Machine) largestWanted() int64 {
	if a := m.greediest; a != nil && a.running+a.waiting > 0 {
		return a.job.peak
	}
	return 0
}

// listDebtors returns the scopes that may be expected to finish, those that need least first.
// The list stays valid until the next event.
func (m *Machine) listDebtors() []debtor {
	if m.debtorsValid {
		return m.debtors
	}
	m.debtors, m.debtorsValid = m.debtors[:0], true
	for _, a := range m.accounts {
		if d := m.estimate(a); a.held > 0 && (d.certainty > guessed || a.running+a.waiting > 0) {
			m.debtors = append(m.debtors, d)
		}
	}
	slices.SortFunc(m.debtors, func(a, b debtor) int { return cmp.Compare(a.remaining, b.remaining) })
	return m.debtors
}

// Inputs of one part in negligibleInputs of the slack cannot fill a budget, so they need not wait for it to be free.
const negligibleInputs = 64

// safe reports whether the request's scope could finish if the request were granted now.
func (m *Machine) safe(r *Request) bool {
	if r.growing || r.exempt { // a growing run was judged when it started, and it can start again
		return true
	}
	own := m.estimate(r.Account)
	if r.declares() {
		own = debtor{r.Account, declared, r.Keeps - r.Account.claim + r.declared}
	}
	trusted := min(own.certainty, remembered)
	switch {
	case r.overdue && m.running == 0, m.neverWaits:
		trusted = declared
	case own.certainty == guessed && m.running == 0:
		return true
	}
	available := m.available()
	if r.declares() && r.Keeps > m.slack/negligibleInputs { // or else waiting inputs fill the budget, and each run takes the slack
		available -= m.slack
	}
	if own.certainty < trusted || own.remaining <= available {
		return true
	}
	// The grant moves bytes from available to the scope, which lowers its remaining need by as much.
	taken := max(r.Keeps-r.credit(), 0)
	available, own.remaining = available-taken, own.remaining-taken
	for _, d := range m.listDebtors() {
		switch {
		case d.account == r.Account || d.account == r.Account.outer() || d.certainty < trusted:
		case own.remaining <= available:
			return true
		case d.remaining > available:
			return false
		default:
			available += d.account.held
		}
	}
	return true // nobody else is expected to give anything back, so waiting would not help
}

// allDebtorsWait reports whether every scope that others are waiting for is itself waiting.
func (m *Machine) allDebtorsWait() bool {
	return !slices.ContainsFunc(m.listDebtors(), func(d debtor) bool { return d.certainty > guessed && d.account.waiting == 0 })
}
