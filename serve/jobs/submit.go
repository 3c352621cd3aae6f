package jobs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
)

const (
	// Jobs finish roughly in order, so a round of polling stops after it finds this many unfinished.
	lookAhead = 64
	// Submit gives up on a server that has been unreachable for this long.
	maxOutage = 2 * time.Minute
)

// File is a job: a .npz or .npy file of inputs, and the .npz file for its outputs.
type File struct{ Input, Output string }

// Progress says how far [Submit] has come.
type Progress struct {
	// Sent counts the jobs that this call has sent. Done also counts those that earlier calls finished.
	Sent, Done int
	// Failures has an error for each job that failed.
	Failures []error
	// Unserved means that no worker has ever asked for the model's jobs.
	Unserved bool
}

type submission struct {
	*queue
	rt    *ebb.Runtime
	model string
	// read turns a file into the body of its job.
	read func(s *ebb.Scope, input string) (request, error)
	Progress
}

// Submit has the workers of a model run some files, and saves the outputs. It skips a file
// whose output is newer, and does not resend a job that is still queued or whose result is
// waiting, so an interrupted call can be repeated, and several can run at once. Only one file at a time is held in rt.
// Report, if set, is called as jobs are sent and end. A failed job goes into
// [Progress.Failures], and does not make Submit return an error.
func Submit(ctx context.Context, conn *nats.Conn, rt *ebb.Runtime, model string, files []File, report func(Progress)) (Progress, error) {
	if err := oip.CheckName(model); err != nil {
		return Progress{}, err
	}
	return (&submission{rt: rt, model: model, read: readArrays}).run(ctx, conn, files, report)
}

func (s *submission) run(ctx context.Context, conn *nats.Conn, files []File, report func(Progress)) (_ Progress, err error) {
	s.queue, err = openQueue(ctx, conn)
	if err != nil {
		return Progress{}, err
	}
	if s.stream.CachedInfo().Config.Retention == jetstream.InterestPolicy {
		if _, err := s.findConsumer(ctx, s.model); err != nil {
			return Progress{}, fmt.Errorf("the stream %s has interest retention, so it would drop jobs: start a worker first, or create it with work-queue retention: %w", streamName, err)
		}
	}
	var tasks []*task
	for _, f := range files {
		if f.isDone() {
			s.Done++
		} else {
			tasks = append(tasks, &task{File: f})
		}
	}
	if report == nil {
		report = func(Progress) {}
	}
	for answered := time.Now(); len(tasks) > 0; sleep(ctx, pollInterval) {
		_, err = s.findConsumer(ctx, s.model)
		s.Unserved = errors.Is(err, jetstream.ErrConsumerNotFound)
		tasks, err = s.round(ctx, tasks, func() {
			answered = time.Now()
			report(s.Progress)
		})
		if ctx.Err() != nil {
			return s.Progress, context.Cause(ctx)
		}
		if err != nil && (conn.IsClosed() || time.Since(answered) > maxOutage) {
			return s.Progress, err
		}
	}
	return s.Progress, nil
}

func (f File) isDone() bool {
	in, inErr := os.Stat(f.Input)
	out, outErr := os.Stat(f.Output)
	return inErr == nil && outErr == nil && !out.ModTime().Before(in.ModTime())
}

// round advances tasks, and returns those that have not ended. It stops at an error from the server.
func (s *submission) round(ctx context.Context, tasks []*task, advanced func()) (left []*task, _ error) {
	waiting := 0
	for i, t := range tasks {
		if t.id != "" && waiting >= lookAhead {
			left = append(left, t)
			continue
		}
		done, err := s.advance(ctx, t)
		switch {
		case isTransient(err) || errors.Is(err, nats.ErrConnectionClosed) || ctx.Err() != nil:
			return append(left, tasks[i:]...), err
		case err != nil:
			s.Failures = append(s.Failures, t.wrapError(err))
		case done:
			s.Done++
		default:
			left, waiting = append(left, t), waiting+1
		}
		advanced()
	}
	return left, nil
}

// wrapError adds the input's name to an error, unless it is there already.
func (f File) wrapError(err error) error {
	if strings.Contains(err.Error(), f.Input) {
		return err
	}
	return fmt.Errorf("%s: %w", f.Input, err)
}
