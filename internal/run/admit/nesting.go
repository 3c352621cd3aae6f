package admit

// A goroutine may hold tensors in one scope while it works in another, as with a scope for a page and
// one for each of its lines. The outer job then ends only after the inner one, and needs the memory of both.

// nest records which job the account's new job began inside, if any.
func (m *Machine) nest(a *Account) {
	if a.Goroutine == 0 {
		return
	}
	// Scopes from one site follow each other, as when a goroutine prepares inputs for others to run.
	outer := m.innermost[a.Goroutine]
	if outer != nil && outer.Site == a.Site {
		outer = outer.outer()
	}
	if outer != nil {
		a.job.outer, a.job.outerBegan = outer, outer.job.began
	}
	m.innermost[a.Goroutine] = a
}

// unnest undoes nest, for a job that has ended.
func (m *Machine) unnest(a *Account) {
	if m.innermost[a.Goroutine] != a {
		return
	}
	if outer := a.outer(); outer != nil {
		m.innermost[a.Goroutine] = outer
	} else {
		delete(m.innermost, a.Goroutine)
	}
}

// outer returns the account whose job this one's began inside, while that job lasts.
func (a *Account) outer() *Account {
	if outer := a.job.outer; outer != nil && outer.job.began == a.job.outerBegan {
		return outer
	}
	return nil
}

// noteInOuter makes a request count as activity of the job that its own is inside. If others
// expect that job to finish, the request is work that holds memory.
func (m *Machine) noteInOuter(r *Request) {
	outer := r.Account.outer()
	r.insideHolder = false
	if outer != nil {
		outer.job.lastActive = m.history.ended
		r.insideHolder = outer.held > 0 && m.estimate(outer).certainty > guessed
	}
}
