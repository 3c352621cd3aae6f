package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/serve/internal/service"
)

// A job is given up after this many deliveries, whether its workers failed or died.
const mostTries = 5

var errOvertaken = errors.New("another try has ended the job")

// A job is a message that a worker has taken.
type job struct {
	*Worker
	jetstream.Msg
	source *source
	share  int64 // of what the worker has promised
}

func (j *job) promise(bytes int64) {
	j.promised.Add(bytes - j.share)
	j.share = bytes
}

func (j *job) id() string { return j.Subject()[strings.LastIndexByte(j.Subject(), '.')+1:] }

func (j *job) do(ctx context.Context) {
	defer j.wake()
	defer j.running.Add(-1)
	defer j.promise(0)
	began, lease := time.Now(), j.source.consumer.CachedInfo().Config.AckWait
	beating, stop := context.WithCancel(ctx)
	go func() {
		for sleep(beating, lease/4) {
			_ = j.InProgress() // at worst the job is done twice
		}
	}()
	outcome, err := j.settle(ctx)
	if stop(); outcome == "retried" {
		_ = j.NakWithDelay(lease / 8) // or else the lease runs out
	} else if outcome != "overtaken" && j.DoubleAck(ctx) == nil && len(j.Data()) == 0 {
		_ = j.queue.inputs.Delete(ctx, j.id()) // or else it expires
	}
	level, details := slog.LevelInfo, []any{"model", j.source.Name, "id", j.id(), "outcome", outcome, "took", time.Since(began)}
	if err != nil {
		level, details = slog.LevelWarn, append(details, "error", err.Error())
	}
	j.config.Logger.Log(ctx, level, "job", details...)
	j.ended.WithLabelValues(j.source.Name, outcome).Inc()
}

// settle stores the job's result or its failure, unless another try may go better.
func (j *job) settle(ctx context.Context) (outcome string, err error) {
	about, err := j.Metadata()
	if err != nil {
		return "retried", err
	}
	if about.NumDelivered > mostTries {
		err = fmt.Errorf("it was given up: %d workers took it, and none finished", mostTries)
	} else if err = j.run(ctx, about); err == nil {
		return "done", nil
	}
	if errors.Is(err, errOvertaken) || j.isOvertaken(ctx, about) {
		return "overtaken", nil
	}
	// Another worker may have a larger budget, or a sound copy of the model.
	hopeful := isTransient(err) || errors.Is(err, ebb.ErrOutOfMemory) || errors.Is(err, ebb.ErrClosed) || service.IsServerFault(err)
	if hopeful && about.NumDelivered < mostTries {
		return "retried", err
	}
	report := nats.Header{formatKey: {format}, errorKey: {fmt.Sprintf("%.1000s", err)}}
	if unstored := j.queue.results.put(ctx, j.id(), report, func(io.Writer) error { return nil }); unstored != nil {
		return "retried", errors.Join(err, unstored)
	}
	return "failed", err
}

// isOvertaken reports whether the lease ran out and another try has ended the job. That one
// has deleted the inputs, and its result must stand.
func (j *job) isOvertaken(ctx context.Context, about *jetstream.MsgMetadata) bool {
	_, err := j.queue.stream.GetMsg(ctx, about.Sequence.Stream)
	return errors.Is(err, jetstream.ErrMsgNotFound)
}

func (j *job) run(ctx context.Context, about *jetstream.MsgMetadata) error {
	head, err := headLength(j.Headers())
	if err != nil {
		return err
	}
	body := oip.Body{Reader: bytes.NewReader(j.Data()), Head: head, Size: int64(len(j.Data()))}
	if body.Size == 0 {
		info, err := j.queue.inputs.GetInfo(ctx, j.id())
		if err != nil {
			return fmt.Errorf("its inputs: %w", fromServer(err))
		}
		body = j.queue.inputs.body(ctx, info, head)
	}
	s, v := j.rt.Scope(ctx), j.source.Service
	defer s.Close() // its errors have all been returned
	v.Planned = func(p *ebb.Plan) {
		j.source.peak.Store(p.Peak)
		j.promise(p.Peak - p.Weights)
		j.wake()
	}
	reply, err := v.Infer(s, body)
	if err != nil {
		return err
	}
	j.promise(0)
	j.wake()
	if head, _, err = reply.Sizes(); err != nil {
		return err
	}
	if j.isOvertaken(ctx, about) {
		return errOvertaken
	}
	return j.queue.results.put(ctx, j.id(), headers(head), reply.Write)
}
