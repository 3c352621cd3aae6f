package admit

// The history counts "lately" in jobs, since the machine has no clock.
const (
	// recentJobs is how many ended jobs are remembered, in all and for each site. A holder that
	// stays idle while that many end is taken to be long-lived, like a table or a model's parameters.
	recentJobs = 64
	// A job says nothing about another whose first request is this many times larger or smaller.
	maxSizeRatio = 4
)

// A profile is the course of a job so far.
type profile struct {
	// first is the size of its first request, and peak the most that it has wanted to hold at once.
	first, peak int64
	// calls is how many of its requests have finished.
	calls int
}

func (p *profile) cover(other profile) {
	p.peak, p.calls = max(p.peak, other.peak), max(p.calls, other.calls)
}

// A ring holds the profiles of the latest jobs.
type ring struct {
	profiles [recentJobs]profile
	added    int
}

func (r *ring) add(p profile) {
	r.profiles[r.added%recentJobs] = p
	r.added++
}

func (r *ring) all() []profile { return r.profiles[:min(r.added, recentJobs)] }

// A history remembers the jobs that ended lately.
type history struct {
	ended  uint64
	recent ring
	bySite map[uintptr]*ring
	// largest covers all the recent jobs, as of largestAt.
	largest   profile
	largestAt uint64
}

func (h *history) add(site uintptr, p profile) {
	if h.bySite == nil {
		h.bySite = map[uintptr]*ring{}
	}
	if h.bySite[site] == nil {
		h.bySite[site] = new(ring)
	}
	h.ended++
	h.recent.add(p)
	h.bySite[site].add(p)
}

// expect returns a profile that covers the recent jobs that began as the account's did: at the same
// site, and with a request of a similar size. Its peak is 0 if there were none.
func (h *history) expect(a *Account) profile {
	j := &a.job
	if j.expectedAt == h.ended {
		return j.expected
	}
	j.expected, j.expectedAt = profile{}, h.ended
	if site := h.bySite[a.Site]; site != nil {
		for _, p := range site.all() {
			if max(p.first, j.first)/maxSizeRatio <= min(p.first, j.first) {
				j.expected.cover(p)
			}
		}
	}
	return j.expected
}

// largestRecent returns a profile that covers all the recent jobs, wherever they began.
func (h *history) largestRecent() profile {
	if h.largestAt != h.ended {
		h.largest, h.largestAt = profile{}, h.ended
		for _, p := range h.recent.all() {
			h.largest.cover(p)
		}
	}
	return h.largest
}
