package parallel

import (
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// suspendedFraction simulates ten seconds of calls, and returns for how much of them workers were suspended.
func suspendedFraction(p *payoff, now time.Duration, call func(i int) outcome) float64 {
	const length, step = 10 * time.Second, 100 * time.Microsecond
	var suspended time.Duration
	for i, end := 0, now+length; now < end; i++ {
		if p.suspended(now) {
			now, suspended = now+step, suspended+step
			continue
		}
		o := call(i)
		now += o.worked + o.waited
		p.record(o.gain(), now)
	}
	return float64(suspended) / float64(length)
}

func TestWorkersAreSuspendedOnlyWhileTheyDoNotPay(t *testing.T) {
	helped := outcome{tasks: 16, callerTasks: 8, worked: 20 * time.Microsecond}
	alone := outcome{tasks: 16, callerTasks: 16, worked: 40 * time.Microsecond}
	stalled := outcome{tasks: 16, callerTasks: 15, worked: 38 * time.Microsecond, waited: 4 * time.Millisecond}
	uneven := outcome{tasks: 2, callerTasks: 1, worked: time.Millisecond, waited: 5 * time.Millisecond}
	every := func(period int, rare outcome) func(int) outcome {
		return func(i int) outcome {
			if i%period == 0 {
				return rare
			}
			return helped
		}
	}
	for name, c := range map[string]struct {
		call      func(int) outcome
		low, high float64
	}{
		"a quiet machine":        {every(1, helped), 0, 0},
		"rare interruptions":     {every(2000, stalled), 0, 0},
		"workers that wake late": {every(10, alone), 0, 0},
		"uneven tasks":           {every(1, uneven), 0, 0},
		"preempted workers":      {every(100, stalled), 0.9, 1.1},
		"workers that never run": {every(1, alone), 0.9, 1.1},
	} {
		var p payoff
		if got := suspendedFraction(&p, 0, c.call); got < c.low || got > c.high {
			t.Errorf("with %s, workers were suspended for %.2f of the time", name, got)
		}
		if got := suspendedFraction(&p, 11*time.Second, every(1, helped)); got > 0 || p.doublings.Load() > 0 {
			t.Errorf("after %s, workers stayed suspended for %.2f of the time", name, got)
		}
	}
}

func TestALongCallUsesSuspendedWorkersAndParksForThem(t *testing.T) {
	p := New(2)
	defer p.Close()
	p.payoff.until.Store(math.MaxInt64)
	team, done := p.NewTeam(), make([]int, 9)
	team.procs = 2
	var started atomic.Bool
	team.Run(len(done), 2, workFunc(func(task, slot int) {
		done[task]++
		switch {
		case task == 0:
			for began := clock(); clock()-began < minLongCall; {
				runtime.Gosched()
			}
		case slot == 0:
			for !started.Load() {
				runtime.Gosched()
			}
		default:
			started.Store(true)
			for !team.parked.Load() {
				runtime.Gosched()
			}
		}
	}))
	if slices.Min(done) != 1 || slices.Max(done) != 1 {
		t.Errorf("the tasks ran %v times", done)
	}
}
