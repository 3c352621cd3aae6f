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

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/serve/internal/service"
)

// A task is one file on its way through the queue. Other calls may be working on the same job, and any
// of them may collect its result, so a task goes by what the server says and not by what it has sent.
type task struct {
	File
	id string
	// revision is that of the job's result when it was last sent, and published is the sequence
	// number that the server then gave it, or 0 if it has not been sent at this revision.
	revision, published uint64
	// losses counts the times that the job or its result has vanished without anybody collecting it.
	losses int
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
	if queued, err := s.isQueued(ctx, t); queued || err != nil {
		return false, fromServer(err)
	}
	info, revision, err := s.results.find(ctx, t.id)
	lost := t.published != 0 && revision == t.revision
	if err == nil {
		err = s.gather(ctx, t, info)
		if !isLost(err) {
			return err == nil, err
		}
		_, now, _ := s.results.find(ctx, t.id)
		if now != revision { // another call has collected it meanwhile
			return false, nil
		}
		_ = s.results.Delete(ctx, t.id) // if this fails, the next round finds it again
		return false, t.countLoss(err)
	}
	switch {
	case !isLost(err):
		return false, err
	case t.isDone(): // by another call with the same output
		return true, nil
	case lost && t.countLoss(err) != nil:
		return false, fmt.Errorf("its job left the queue %d times without a result", t.losses)
	}
	return false, s.send(ctx, t, revision)
}

// countLoss returns its cause once the task has been lost too often to try again.
func (t *task) countLoss(cause error) error {
	t.losses++
	if t.losses < maxAttempts {
		return nil
	}
	return cause
}

func (s *submission) isQueued(ctx context.Context, t *task) (bool, error) {
	message, err := s.stream.GetLastMsgForSubject(ctx, subject(s.model, t.id))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return s.isPending(ctx, s.model, message.Sequence)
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
		if info.Headers.Get(resendKey) != "" {
			return fmt.Errorf("%w: %s", errDamaged, failure)
		}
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

// A request is the body of a job.
type request interface {
	Sizes() (head, size int64, err error)
	Write(io.Writer) error
}

// send queues a task's job. Calls that saw the same revision of its result give it the same
// Nats-Msg-Id, so the server queues it once, while a job that is sent anew gets another.
func (s *submission) send(ctx context.Context, t *task, revision uint64) error {
	scope := s.rt.Scope(ctx)
	defer scope.Close() // its errors have all been returned
	request, err := s.read(scope, t.Input)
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
	if revision != t.revision {
		t.revision, t.published = revision, 0
	}
	message := &nats.Msg{Subject: subject(s.model, t.id), Header: headers(head), Data: inline.Bytes()}
	ack, err := s.js.PublishMsg(ctx, message, jetstream.WithMsgID(fmt.Sprint(t.id, "-", t.revision, "-", t.published)))
	if err != nil {
		return fromServer(err)
	}
	t.published = ack.Sequence
	if !ack.Duplicate {
		s.Sent++
	}
	return nil
}

func readArrays(s *ebb.Scope, input string) (request, error) {
	f, err := npy.Open(input)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	message, alloc := new(oip.Message), feed.NewAllocator(s, ebb.FromStrings)
	for _, a := range f.Arrays {
		t, err := alloc.FromArray(a, a.Type)
		if err != nil {
			return nil, err
		}
		message.Tensors = append(message.Tensors, oip.Named{Name: a.Name, Tensor: t, Binary: true})
	}
	return message, nil
}
