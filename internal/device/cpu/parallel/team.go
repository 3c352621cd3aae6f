package parallel

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

// Work is a kernel's tasks. No two concurrent calls have the same slot.
type Work interface {
	Do(task, slot int)
}

// Team is one caller's access to a pool. It is reused, so that a call allocates nothing.
type Team struct {
	pool        *Pool
	assignments []assignment
	width       int
	procs       int // GOMAXPROCS, read once a run, or 0
	job         Work
	helpers     atomic.Int32
	parked      atomic.Bool // the caller is waiting on wake for its helpers
	wake        chan struct{}
	panic       atomic.Pointer[any]
}

// An assignment is one thread's range of the tasks of a call. A thread does its own range first, so
// that a core sees the same part of an image in successive layers, and then steals from the far end of
// the other ranges.
type assignment struct {
	team   *Team
	slot   int
	worker *worker
	tasks  atomic.Uint64 // first<<32 | end
	_      [64]byte
}

// MaxTasks is the maximum number of tasks in one call.
const MaxTasks = 1<<31 - 1

// NewTeam returns a team that draws on p.
func (p *Pool) NewTeam() *Team {
	t := &Team{pool: p, assignments: make([]assignment, p.Threads()), wake: make(chan struct{}, 1)}
	for i := range t.assignments {
		t.assignments[i].team, t.assignments[i].slot = t, i
	}
	return t
}

// Join counts the team's run among those that share the cores.
func (t *Team) Join() {
	t.procs = 0
	t.pool.runs.Add(1)
}

// Leave ends what Join began.
func (t *Team) Leave() { t.pool.runs.Add(-1) }

// Run does tasks 0 to n-1, in slots below width, and returns when all are done.
// A panic in any thread is raised again in the caller.
func (t *Team) Run(n, width int, job Work) {
	width = min(width, n)
	if width > 1 {
		if t.procs == 0 {
			t.procs = runtime.GOMAXPROCS(0)
		}
		width = min(width, t.pool.threadsPerRun(t.procs))
	}
	if width <= 1 || n > MaxTasks {
		for task := range n {
			job.Do(task, 0)
		}
		return
	}
	first, began := 0, clock()
	suspended := t.pool.payoff.suspended(began)
	if suspended {
		first = runWhileShort(n, job, began)
		if first == n {
			return
		}
		width, began = min(width, n-first), clock()
	}
	t.job, t.width = job, width
	for i := range width {
		t.assignments[i].tasks.Store(uint64(first+(n-first)*i/width)<<32 | uint64(first+(n-first)*(i+1)/width))
	}
	posted := t.recruit()
	result := outcome{tasks: n - first, callerTasks: t.work(0)}
	for i := 1; i < posted; i++ {
		if s := &t.assignments[i]; s.worker.mailbox.CompareAndSwap(s, nil) {
			t.helpers.Add(-1) // it never woke
		}
	}
	finished := clock()
	result.worked = finished - began
	result.waited = t.awaitHelpers(finished, result.stallLimit(), suspended)
	if posted > 1 && !suspended {
		t.pool.payoff.record(result.gain(), finished+result.waited)
	}
	if cause := t.panic.Swap(nil); cause != nil {
		panic(*cause)
	}
}

// runWhileShort does tasks in order until the rest promise to take long, and returns how many it did.
func runWhileShort(n int, job Work, began time.Duration) (done int) {
	for done < n {
		job.Do(done, 0)
		done++
		if done&(done-1) == 0 && (clock()-began)/time.Duration(done)*time.Duration(n-done) > minLongCall {
			break
		}
	}
	return done
}

// awaitHelpers waits for the tasks that workers have begun, and returns roughly how long that took.
// It parks after the limit, or at once on a busy machine, so that a preempted worker can have this core.
func (t *Team) awaitHelpers(began, limit time.Duration, busy bool) (waited time.Duration) {
	for spins := 1; t.helpers.Load() > 0; spins++ {
		kernel.Pause()
		if spins%(4*spinsPerCheck) != 0 {
			continue
		}
		if busy || waited > limit {
			t.parked.Store(true)
			for t.helpers.Load() > 0 {
				<-t.wake
			}
			t.parked.Store(false)
		} else {
			runtime.Gosched()
		}
		waited = clock() - began
	}
	return waited
}

func (t *Team) helperDone() {
	remaining := t.helpers.Add(-1)
	if remaining == 0 && t.parked.Load() {
		signal(t.wake)
	}
}

// recruit offers assignments to idle workers, and returns how many threads have one, the caller
// included.
func (t *Team) recruit() int {
	filled := 1
	for i := 0; i < len(t.pool.workers) && filled < t.width; i++ {
		s := &t.assignments[filled]
		s.worker = &t.pool.workers[i]
		t.helpers.Add(1)
		if t.pool.offer(s.worker, s) {
			filled++
		} else {
			t.helpers.Add(-1)
		}
	}
	return filled
}

// work does tasks until none is left to begin, and returns how many it did.
func (t *Team) work(slot int) (done int) {
	defer func() {
		if cause := recover(); cause != nil {
			kept := cause
			t.panic.Store(&kept)
		}
	}()
	for i := range t.width {
		s := &t.assignments[(slot+i)%t.width]
		for task, ok := s.take(i == 0); ok; task, ok = s.take(i == 0) {
			t.job.Do(task, slot)
			done++
		}
	}
	return done
}

func (s *assignment) take(front bool) (int, bool) {
	for {
		both := s.tasks.Load()
		first, end := int(both>>32), int(uint32(both))
		switch {
		case first >= end:
			return 0, false
		case front && s.tasks.CompareAndSwap(both, both+1<<32):
			return first, true
		case !front && s.tasks.CompareAndSwap(both, both-1):
			return end - 1, true
		}
	}
}
