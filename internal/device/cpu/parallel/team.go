package parallel

import (
	"runtime"
	"sync/atomic"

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
	t := &Team{pool: p, assignments: make([]assignment, p.Threads())}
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
	t.job, t.width = job, width
	for i := range width {
		t.assignments[i].tasks.Store(uint64(n*i/width)<<32 | uint64(n*(i+1)/width))
	}
	posted := t.recruit()
	t.work(0)
	for i := 1; i < posted; i++ {
		if s := &t.assignments[i]; s.worker.mailbox.CompareAndSwap(s, nil) {
			t.helpers.Add(-1) // it never woke
		}
	}
	for spins := 1; t.helpers.Load() > 0; spins++ {
		kernel.Pause()
		if spins%(4*spinsPerCheck) == 0 {
			runtime.Gosched()
		}
	}
	if cause := t.panic.Swap(nil); cause != nil {
		panic(*cause)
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

func (t *Team) work(slot int) {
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
		}
	}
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
