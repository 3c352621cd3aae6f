package parallel

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type workFunc func(task, slot int)

func (f workFunc) Do(task, slot int) { f(task, slot) }

func TestEachTaskRunsOnceAndNoSlotIsShared(t *testing.T) {
	p := New(4)
	defer p.Close()
	var callers sync.WaitGroup
	for caller := range 3 {
		callers.Go(func() {
			team := p.NewTeam()
			for n := range 100 * (1 + caller) {
				var busy [3]atomic.Bool
				done := make([]int, n)
				team.Join()
				team.Run(n, len(busy), workFunc(func(task, slot int) {
					if busy[slot].Swap(true) {
						t.Errorf("slot %d is in use twice", slot)
					}
					done[task]++
					busy[slot].Store(false)
				}))
				team.Leave()
				for task, times := range done {
					if times != 1 {
						t.Errorf("task %d of %d ran %d times", task, n, times)
					}
				}
			}
		})
	}
	callers.Wait()
}

func TestAPanicComesBackToTheCallerAndIdleWorkersPark(t *testing.T) {
	p := New(2)
	defer p.Close()
	team := p.NewTeam()
	team.procs = 2
	defer func() {
		if cause := recover(); cause != "planted" {
			t.Errorf("recovered %v", cause)
		}
		for deadline := time.Now().Add(20 * time.Second); !p.workers[0].parked.Load(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the worker never parked")
			}
		}
	}()
	team.Run(64, 2, workFunc(func(task, _ int) {
		if task == 63 {
			panic("planted")
		}
	}))
}
