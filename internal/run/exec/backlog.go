package exec

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
)

// backlogAllowance is how much of Go's heap the plans of waiting jobs may take before no more are made.
const backlogAllowance = 1 << 20

// errBacklog stops a job from planning while the backlog is full. It never reaches a caller.
var errBacklog = errors.New("too many plans are waiting for memory")

// backlog counts the plans that were made for jobs which have neither paid for them nor started. A job keeps its
// plan alive even if the cache drops it, so a crowd with many shapes would otherwise hold one plan for each caller.
type backlog struct {
	bytes atomic.Int64
	// turn is held by the first of the jobs that wait to plan, and shrunk wakes that job.
	turn, shrunk chan struct{}
}

func (b *backlog) full() bool { return b.bytes.Load() > backlogAllowance }

// checkBacklog returns errBacklog if the job should put its planning off. The job may be nil.
func (j *Job) checkBacklog() error {
	if j != nil && j.run.defers && j.run.paid == 0 && j.backlog.full() {
		return errBacklog
	}
	return nil
}

// joinBacklog counts a plan that the job has just made.
func (j *Job) joinBacklog(p *plan.Plan) {
	if r := j.run; r.paid == 0 {
		bytes := p.Bytes()
		r.backlog += bytes
		j.backlog.bytes.Add(bytes)
	}
}

// leaveBacklog stops counting the job's plans, once it has started or failed.
func (j *Job) leaveBacklog() {
	r := j.run
	if r == nil || r.backlog == 0 {
		return
	}
	j.backlog.bytes.Add(-r.backlog)
	r.backlog = 0
	select {
	case j.backlog.shrunk <- struct{}{}:
	default:
	}
}

// planInTurn makes the job's preferred plan once the backlog has shrunk. It goes ahead sooner if nothing is running,
// since the jobs in the backlog may then be waiting for this one's inputs, and at its wait limit.
func (j *Job) planInTurn() (*Prepared, error) {
	ctx, cancel := context.WithTimeout(j.Context, j.config.Wait-j.Waited)
	defer cancel()
	began := time.Now()
	select {
	case j.backlog.turn <- struct{}{}:
		defer func() { <-j.backlog.turn }()
		j.awaitBacklog(ctx)
	case <-ctx.Done():
	}
	j.Waited += time.Since(began)
	if err := j.interrupted(); err != nil {
		return nil, err
	}
	return j.preferredPlan()
}

func (j *Job) awaitBacklog(ctx context.Context) {
	for j.backlog.full() {
		select {
		case <-j.backlog.shrunk:
		case <-j.Admission.Idle():
			return
		case <-ctx.Done():
			return
		}
	}
}
