package admit

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/mem"
)

var schedules = flag.Int("schedules", 20_000, "how many random schedules the simulation tries")

const (
	capacity = 100
	// Every schedule is finite, so one that goes on for this many events has starved somebody.
	maxEvents = 100_000
)

// A simCall is one call in a scope's script.
type simCall struct {
	// declares makes it a declaration of keeps bytes of inputs, and need more.
	declares bool
	// need is its preferred plan and minNeed its smallest, and keeps is the tensor that it leaves.
	need, minNeed, keeps int64
	// growth is what it finds that it needs besides, once it is running.
	growth int64
	// background means that it is queued, and that the caller waits for it only later.
	background bool
	// releases frees the scope's oldest tensor afterwards.
	releases bool
}

// A simScope runs its script one call at a time, as a scope's stream does.
type simScope struct {
	world   *world
	account Account
	script  []simCall
	// stays means that it never closes, like a table.
	stays bool

	request Request
	next    int
	tensors []int64
	// reserved is the memory of the call in progress, and learned the growth that it knows of.
	reserved, learned int64
	// passedWhileRunning counts the later requests that were granted before it while other work was running.
	passedWhileRunning     int
	arrived                int
	blocked, done, aborted bool
}

// A world is the memory and the scopes, with books of its own to check the machine against.
type world struct {
	random  *rand.Rand
	machine *Machine
	scopes  []*simScope
	used    int64
	events  int
	// mayInterrupt allows cancellations, expired waits and Close, and mayDeadlock allows a cycle to fail.
	mayInterrupt, mayDeadlock bool
	problem                   error
	seen                      *coverage
}

// coverage counts the decisions of each kind, so that the test cannot pass by never meeting one.
type coverage struct{ waits, replans, restarts, deadlocks, tooLarge, urgent int }

func (w *world) complain(format string, args ...any) {
	if w.problem == nil {
		w.problem = fmt.Errorf("event %d: %s%s", w.events, fmt.Sprintf(format, args...), w)
	}
}

func (w *world) String() (text string) {
	for _, s := range w.scopes {
		if r := &s.request; !s.done || s.holder() {
			text += fmt.Sprintf("\nstate %d, need %d to %d, held %d, claim %d, declared %d, overtaken %d, arrived %d, call %d of %v",
				r.State, r.MinNeed, r.Need, s.account.held, s.account.claim, s.account.declared, r.overtaken, s.arrived, s.next, s.script)
		}
	}
	return text
}

func (s *simScope) held() (bytes int64) {
	for _, size := range s.tensors {
		bytes += size
	}
	return bytes
}

func (s *simScope) waiting() bool { return s.request.State == Waiting }

func (s *simScope) running() bool { return s.request.State != Idle && !s.waiting() }

func (s *simScope) holder() bool { return s.held()+s.reserved+s.account.claim > 0 }

func (s *simScope) stuck() bool { return s.waiting() && (!s.request.Background || s.blocked) }

func (w *world) anyRunning() bool { return slices.ContainsFunc(w.scopes, (*simScope).running) }

// TryAlloc implements Allocator, and checks that the grant is in order.
func (s *simScope) TryAlloc() (bool, error) {
	w, more := s.world, s.request.Need-s.reserved
	if w.used+more > capacity {
		return false, nil
	}
	for _, earlier := range w.scopes {
		if !earlier.waiting() || earlier.arrived >= s.arrived || s.reserved > 0 {
			continue
		}
		if s.request.bypassing {
			stalled := func(other *simScope) bool {
				return other.account.Remote && other.holder() && !other.running() && !other.waiting()
			}
			if s.held()+s.request.Need > capacity/smallShare || !slices.ContainsFunc(w.scopes, stalled) {
				w.complain("a scope bypassed the queue although it is large, or nobody waits for a remote party")
			}
			break
		}
		if lastChance := s.request.overdue && !w.anyRunning(); !s.holder() && !lastChance {
			w.complain("a scope that holds nothing overtook a waiter before its wait limit, or while work ran")
		}
		if w.anyRunning() {
			earlier.passedWhileRunning++
		}
		if earlier.passedWhileRunning > maxOvertakes {
			w.complain("a waiter was overtaken %d times", earlier.passedWhileRunning)
		}
	}
	w.used, s.reserved = w.used+more, s.request.Need
	return true, nil
}

func (s *simScope) giveBack() {
	s.world.used -= s.reserved
	s.reserved = 0
}

// step does the next thing that the scope can do.
func (s *simScope) step() {
	m, r := s.world.machine, &s.request
	switch r.State {
	case Idle:
		s.begin()
	case Waiting: // the caller of queued work comes to wait for it
		s.blocked = true
		m.Blocked(&s.account, +1)
	case Replan:
		s.world.seen.replans++
		if smallest := s.script[s.next].minNeed + s.learned; smallest > r.Offer {
			r.MinNeed = smallest
		} else {
			r.Need = r.Offer
		}
		m.Submit(r)
	case Restart:
		s.world.seen.restarts++
		s.giveBack()
		r.MinNeed = 0
		m.Submit(r)
	case Granted:
		s.proceed()
	case Failed:
		s.giveBack()
		s.aborted = true
		s.finish(0)
	}
}

func (s *simScope) begin() {
	w := s.world
	if s.aborted || s.next == len(s.script) {
		s.done = true
		if !s.stays || s.aborted {
			s.close()
		}
		return
	}
	c := s.script[s.next]
	s.request = Request{Account: &s.account, Allocator: s, Need: c.need, MinNeed: c.need, Keeps: c.keeps, Background: c.background}
	if c.declares {
		s.request = Declaration(&s.account, c.keeps, c.need)
	} else if c.minNeed < c.need {
		s.request.MinNeed = 0
	}
	s.learned, s.passedWhileRunning, s.arrived = 0, 0, w.events
	w.machine.Submit(&s.request)
}

// proceed asks for the growth of a call that has just started, or else finishes it.
func (s *simScope) proceed() {
	c, r := s.script[s.next], &s.request
	if s.learned < c.growth {
		s.learned = c.growth
		r.Need = s.reserved + c.growth
		r.MinNeed = r.Need
		s.world.machine.Submit(r)
		return
	}
	s.giveBack()
	kept := int64(0)
	if !c.declares {
		kept = c.keeps
		s.tensors, s.world.used = append(s.tensors, kept), s.world.used+kept
	}
	s.next++
	s.finish(kept)
	if c.releases && len(s.tensors) > 0 {
		s.release()
	}
}

func (s *simScope) finish(kept int64) {
	s.world.machine.Finish(&s.request, kept)
	if s.blocked {
		s.blocked = false
		s.world.machine.Blocked(&s.account, -1)
	}
}

func (s *simScope) release() {
	size := s.tensors[0]
	s.tensors, s.world.used = s.tensors[1:], s.world.used-size
	s.world.machine.Release(&s.account, size)
}

func (s *simScope) close() {
	for len(s.tensors) > 0 {
		s.release()
	}
	s.world.machine.CloseAccount(&s.account)
}

// run steps random scopes until all are done. When none can move, it checks that this is
// justified, and lets the oldest wait expire.
func (w *world) run() {
	for w.problem == nil && slices.ContainsFunc(w.scopes, func(s *simScope) bool { return !s.done }) {
		w.events++
		if w.events > maxEvents {
			w.complain("it does not end")
		}
		var able, waiting []*simScope
		for _, s := range w.scopes {
			if !s.done && !s.stuck() {
				able = append(able, s)
			}
			if s.waiting() {
				waiting = append(waiting, s)
			}
		}
		switch {
		case able == nil:
			w.stall(waiting)
		case w.mayInterrupt && waiting != nil && w.random.IntN(40) == 0:
			w.interrupt(waiting[w.random.IntN(len(waiting))])
		default:
			able[w.random.IntN(len(able))].step()
		}
		w.check()
	}
}

func (w *world) interrupt(s *simScope) {
	switch choice := w.random.IntN(20); {
	case choice == 0:
		w.machine.Close()
	case choice < 10:
		w.machine.Cancel(&s.request, errors.New("cancelled"))
	default:
		w.machine.Expire(&s.request)
	}
}

// stall handles a state in which every scope that is not done is waiting. Only a table can excuse that.
func (w *world) stall(waiting []*simScope) {
	if !slices.ContainsFunc(w.scopes, func(s *simScope) bool { return s.done && s.holder() }) {
		w.complain("all wait, and nobody was failed")
	}
	if !w.mayDeadlock {
		w.complain("scopes that each fit beside the table wait for it")
	}
	w.machine.Expire(&slices.MinFunc(waiting, func(a, b *simScope) int { return a.arrived - b.arrived }).request)
}

// check holds after every event.
func (w *world) check() {
	if w.used > capacity {
		w.complain("%d bytes are in use", w.used)
	}
	var waiting []*simScope
	for _, s := range w.scopes {
		if s.waiting() {
			waiting = append(waiting, s)
		}
		if s.request.State == Failed && s.request.Err != nil {
			w.checkFailure(s)
			s.request.Err = nil // checked
		}
	}
	if waiting == nil {
		return
	}
	w.seen.waits++
	slices.SortFunc(waiting, func(a, b *simScope) int { return a.arrived - b.arrived })
	if slices.ContainsFunc(waiting, func(s *simScope) bool { return s.request.overtaken >= maxOvertakes }) {
		w.seen.urgent++
	} else {
		w.checkNobodyWaitsNeedlessly(waiting)
	}
}

// checkNobodyWaitsNeedlessly fails if a request whose turn it is could be granted beyond any doubt:
// there is memory for it, and for the largest peak that the machine can have heard of.
func (w *world) checkNobodyWaitsNeedlessly(waiting []*simScope) {
	committed, largest := int64(0), int64(capacity/2)
	for _, s := range w.scopes {
		committed += s.account.held
		largest = max(largest, s.account.declared, s.account.job.peak, s.request.Keeps+s.request.declared+s.account.held)
		if s.request.State == Replan || s.request.State == Restart || s.waiting() && s.reserved > 0 {
			return // the turn is that run's
		}
	}
	largest = max(largest, w.machine.history.largestRecent().peak)
	for i, s := range waiting {
		itsTurn := s.holder() || i == 0 && !slices.ContainsFunc(waiting, (*simScope).holder)
		if itsTurn && w.used+s.request.Need <= capacity && largest-s.account.held <= capacity-w.machine.slack-committed {
			w.complain("a request for %d waits, with %d in use and %d committed", s.request.Need, w.used, committed)
		}
	}
}

// checkFailure accepts a failure that the test caused, work that can never fit, and one victim of a true cycle.
func (w *world) checkFailure(failed *simScope) {
	smallest := func(s *simScope) int64 {
		if c := s.script[s.next]; !c.declares {
			return c.minNeed + s.learned
		}
		return s.script[s.next].keeps
	}
	switch err := failed.request.Err; {
	case errors.Is(err, errNeverFits):
		w.seen.tooLarge++
		if smallest(failed)+failed.held() <= capacity {
			w.complain("%d bytes beside %d were called too large", smallest(failed), failed.held())
		}
	case errors.Is(err, ErrDeadlock):
		w.seen.deadlocks++
		if !w.mayDeadlock {
			w.complain("a scope failed, although the needs of all were known")
		}
		cycle := slices.DeleteFunc(slices.Clone(w.scopes), func(s *simScope) bool {
			return !s.holder() || !s.stuck() && s.request.State != Failed
		})
		outside := int64(capacity)
		for _, s := range cycle {
			outside -= s.held() + s.account.claim
		}
		for _, s := range cycle {
			if (s == failed || s.stuck()) && smallest(s)-s.account.claim <= outside {
				w.complain("a scope failed, although one needs %d and the cycle leaves %d", smallest(s), outside)
			}
			if s.stuck() && s.account.job.began > failed.account.job.began {
				w.complain("the scope that failed was not the youngest")
			}
		}
	case errors.Is(err, ErrExpired), errors.Is(err, mem.ErrClosed), w.mayInterrupt:
	default:
		w.complain("a scope failed with %v", err)
	}
}

// randomScript returns some calls of up to size bytes, and the most that a scope wants at once in running them.
func randomScript(random *rand.Rand, size int64, calls int) (script []simCall, peak int64) {
	var tensors []int64
	held := int64(0)
	for range 1 + random.IntN(calls) {
		c := simCall{keeps: 1 + random.Int64N(max(size/3, 1)), releases: random.IntN(2) == 0 && held > 0}
		c.need = c.keeps
		c.minNeed, c.background = c.need, random.IntN(4) == 0
		if random.IntN(2) == 0 { // a model run
			c.need += random.Int64N(size)
			c.minNeed, c.background = c.need, false
			if random.IntN(2) == 0 {
				c.minNeed = c.keeps + random.Int64N(c.need-c.keeps+1)
			}
			if random.IntN(3) == 0 {
				c.growth = 1 + random.Int64N(size)
			}
		}
		peak = max(peak, held+c.need+c.growth)
		script, tensors, held = append(script, c), append(tensors, c.keeps), held+c.keeps
		if c.releases {
			tensors, held = tensors[1:], held-tensors[0]
		}
	}
	return script, peak
}

func fittingScript(random *rand.Rand, limit int64) ([]simCall, int64) {
	for {
		if script, peak := randomScript(random, 5+random.Int64N(60), 6); peak <= limit {
			return script, peak
		}
	}
}

func (w *world) add(site uintptr, script []simCall) *simScope {
	s := &simScope{world: w, script: script}
	s.account.Site, s.account.Remote = site, site == 1
	w.scopes = append(w.scopes, s)
	return s
}

// The scenarios fill a world with scopes.
var scenarios = []func(w *world){
	// Identical jobs that each fit alone, perhaps beside a table, never fail once one has run.
	func(w *world) {
		table := w.random.Int64N(2) * w.random.Int64N(40)
		if table > 0 {
			w.add(1, []simCall{{need: table, minNeed: table, keeps: table}}).stays = true
			w.run()
		}
		script, _ := fittingScript(w.random, capacity-table)
		w.add(2, script)
		w.run()
		for range 2 + w.random.IntN(10) {
			w.add(2, script)
		}
	},
	// Jobs of any kind never fail if they declare their needs.
	func(w *world) {
		for site := range 2 + w.random.IntN(8) {
			script, peak := fittingScript(w.random, capacity)
			inputs := script[0].keeps
			w.add(uintptr(site), append([]simCall{{declares: true, keeps: inputs, need: peak - inputs}}, script...))
		}
	},
	// With nothing known, or with anything going wrong, only a true cycle fails.
	func(w *world) {
		w.mayDeadlock, w.mayInterrupt = true, w.random.IntN(2) == 0
		for range 2 + w.random.IntN(8) {
			script, peak := randomScript(w.random, 5+w.random.Int64N(80), 6)
			if w.random.IntN(5) == 0 {
				script = append([]simCall{{declares: true, keeps: 1 + w.random.Int64N(30), need: w.random.Int64N(min(peak, capacity))}}, script...)
			}
			w.add(uintptr(w.random.IntN(3)), script).stays = w.random.IntN(8) == 0
		}
	},
	// A large job gets its turn among small ones that always hold something.
	func(w *world) {
		w.mayDeadlock = true
		for range 3 {
			w.add(1, append([]simCall{{need: 1, minNeed: 1, keeps: 1}}, slices.Repeat([]simCall{{need: 20, minNeed: 20, keeps: 1, releases: true}}, 12)...))
		}
		w.add(2, []simCall{{need: 1, minNeed: 1, keeps: 1}, {need: 90, minNeed: 90, keeps: 1}})
	},
}

func TestRandomSchedules(t *testing.T) {
	var seen coverage
	for seed := range uint64(*schedules) {
		w := &world{random: rand.New(rand.NewPCG(seed, 15)), seen: &seen}
		w.machine = NewMachine(Config{Capacity: capacity, Slack: w.random.Int64N(2) * capacity / 4, Free: func() int64 { return capacity - w.used }})
		scenarios[seed%uint64(len(scenarios))](w)
		w.run()
		for _, s := range w.scopes {
			s.close()
		}
		if m := w.machine; m.held != 0 || m.running != 0 || len(m.queue)+len(m.accounts) != 0 {
			w.complain("%d bytes, %d calls, %d waiters and %d accounts are left", m.held, m.running, len(m.queue), len(m.accounts))
		}
		if w.problem != nil {
			t.Fatalf("seed %d: %v", seed, w.problem)
		}
	}
	t.Logf("%d schedules: %+v", *schedules, seen)
	if min(seen.waits, seen.replans, seen.restarts, seen.deadlocks, seen.tooLarge, seen.urgent) == 0 {
		t.Errorf("some kind of decision never came up: %+v", seen)
	}
}
