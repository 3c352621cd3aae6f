package jobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/serve/internal/service"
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

type task struct {
	File
	id    string
	sends int
}

type submission struct {
	*queue
	rt    *ebb.Runtime
	model string
	Progress
}

// Submit has the workers of a model run some files, and saves the outputs. It skips a file
// whose output is newer, and does not resend a job that is still queued or whose result is
// waiting, so an interrupted call can be repeated. Only one file at a time is held in rt.
// Report, if set, is called as jobs are sent and end. A failed job goes into
// [Progress.Failures], and does not make Submit return an error.
func Submit(ctx context.Context, conn *nats.Conn, rt *ebb.Runtime, model string, files []File, report func(Progress)) (Progress, error) {
	if err := oip.CheckName(model); err != nil {
		return Progress{}, err
	}
	q, err := openQueue(ctx, conn)
	if err != nil {
		return Progress{}, err
	}
	s := &submission{queue: q, rt: rt, model: model}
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
		_, err = q.stream.Consumer(ctx, subjectToken(model))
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

// advance asks the server for a task's state, and then sends the job or saves its result if that is due.
func (s *submission) advance(ctx context.Context, t *task) (done bool, err error) {
	if t.id == "" {
		t.id, err = jobID(s.model, t.Input)
		if err != nil {
			return false, err
		}
	}
	// A job leaves the queue after its result is stored, so checking the queue first cannot miss both.
	if _, err := s.stream.GetLastMsgForSubject(ctx, subject(s.model, t.id)); !errors.Is(err, jetstream.ErrMsgNotFound) {
		return false, fromServer(err)
	}
	info, err := s.results.GetInfo(ctx, t.id)
	err = fromServer(err)
	if err == nil {
		err = s.gather(ctx, t, info)
	}
	if lost := errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, errDamaged); lost && t.sends < maxAttempts {
		return false, s.send(ctx, t)
	}
	return err == nil, err
}

// jobID hashes the model's name with the file's name and contents, so that a repeated call finds the same job.
func jobID(model, input string) (string, error) {
	f, err := os.Open(input)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q ", model, filepath.Base(input))
	_, err = io.Copy(sum, f)
	return fmt.Sprintf("%.16x", sum.Sum(nil)), err
}

func (s *submission) gather(ctx context.Context, t *task, info *jetstream.ObjectInfo) error {
	if failure := info.Headers.Get(errorKey); failure != "" {
		_ = s.results.Delete(ctx, t.id) // so that the next call tries again
		return errors.New(failure)
	}
	head, err := headLength(info.Headers)
	if err != nil {
		return err
	}
	scope := s.rt.Scope(ctx)
	defer scope.Close() // its errors have all been returned
	names, outputs, err := oip.ReadReply(service.Allocator(scope), s.results.body(ctx, info, head))
	if err == nil {
		err = feed.Save(t.Output, names, outputs)
	}
	if err == nil {
		_ = s.results.Delete(ctx, t.id) // if this fails, the object expires instead
	}
	return err
}

func (s *submission) send(ctx context.Context, t *task) error {
	scope := s.rt.Scope(ctx)
	defer scope.Close() // its errors have all been returned
	request, err := readRequest(scope, t.Input)
	if err != nil {
		return err
	}
	head, size, err := request.Sizes()
	if err != nil {
		return err
	}
	var inline bytes.Buffer
	if size <= int64(s.inputs.inlineBytes()) {
		err = request.Write(&inline)
	} else {
		err = s.inputs.put(ctx, t.id, headers(head), request.Write)
	}
	if err != nil {
		return err
	}
	_, err = s.js.PublishMsg(ctx, &nats.Msg{Subject: subject(s.model, t.id), Header: headers(head), Data: inline.Bytes()})
	if err == nil {
		s.Sent, t.sends = s.Sent+1, t.sends+1
	}
	return fromServer(err)
}

func readRequest(s *ebb.Scope, input string) (*oip.Message, error) {
	f, err := npy.Open(input)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	request, alloc := new(oip.Message), feed.NewAllocator(s, ebb.FromStrings)
	for _, a := range f.Arrays {
		t, err := alloc.FromArray(a, a.Type)
		if err != nil {
			return nil, err
		}
		request.Tensors = append(request.Tensors, oip.Named{Name: a.Name, Tensor: t, Binary: true})
	}
	return request, nil
}

// wrapError adds the input's name to an error, unless it is there already.
func (f File) wrapError(err error) error {
	if strings.Contains(err.Error(), f.Input) {
		return err
	}
	return fmt.Errorf("%s: %w", f.Input, err)
}
