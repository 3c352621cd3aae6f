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
	"github.com/ebb/ebb/mem"
	"github.com/ebb/ebb/serve/internal/service"
)

// A job is given up after this many deliveries, whether its workers failed or died.
const maxAttempts = 5

var errAlreadyEnded = errors.New("another attempt has ended the job")

// A job is a message that a worker has taken.
type job struct {
	*Worker
	jetstream.Msg
	source      *source
	reservation int64 // this job's part of Worker.reserved
}

// reserve sets how much memory the worker expects this job to need.
func (j *job) reserve(bytes int64) {
	j.reserved.Add(bytes - j.reservation)
	j.reservation = bytes
}

func (j *job) id() string { return j.Subject()[strings.LastIndexByte(j.Subject(), '.')+1:] }

// do runs the job while renewing its lease, and then acknowledges it or hands it back.
func (j *job) do(ctx context.Context) {
	defer j.wake()
	defer j.running.Add(-1)
	defer j.reserve(0)
	began, lease := time.Now(), j.source.consumer.CachedInfo().Config.AckWait
	heartbeatCtx, stop := context.WithCancel(ctx)
	go func() {
		for sleep(heartbeatCtx, lease/4) {
			_ = j.InProgress() // at worst the job is done twice
		}
	}()
	outcome, err := j.runAndStore(ctx)
	stop()
	if outcome == "retried" {
		_ = j.NakWithDelay(lease / 8) // if this fails, the lease expires instead
	} else if outcome != "overtaken" {
		if len(j.Data()) == 0 { // once the job is acknowledged, the inputs under its name may be those of a new one
			_ = j.queue.inputs.Delete(ctx, j.id()) // if this fails, the object expires instead
		}
		_ = j.DoubleAck(ctx) // if this fails, the next attempt finds the result
	}
	level, details := slog.LevelInfo, []any{"model", j.source.name, "id", j.id(), "outcome", outcome, "took", time.Since(began)}
	if err != nil {
		level, details = slog.LevelWarn, append(details, "error", err.Error())
	}
	j.config.Logger.Log(ctx, level, "job", details...)
	j.ended.WithLabelValues(j.source.name, outcome).Inc()
}

// runAndStore runs the job and stores its result. It stores a failure only if another attempt could not do better.
func (j *job) runAndStore(ctx context.Context) (outcome string, err error) {
	metadata, err := j.Metadata()
	if err != nil {
		return "retried", err
	}
	if j.hasResult(ctx) {
		return "done", nil
	}
	if metadata.NumDelivered > maxAttempts {
		err = fmt.Errorf("it was given up: %d workers took it, and none finished", maxAttempts)
	} else {
		err = j.run(ctx, metadata)
	}
	if err == nil {
		return "done", nil
	}
	if errors.Is(err, errAlreadyEnded) || j.hasEndedElsewhere(ctx, metadata) {
		return "overtaken", nil
	}
	if j.hasResult(ctx) {
		return "done", nil
	}
	// Another worker may have a larger budget, or an intact copy of the model. Inputs may be being stored again.
	retryable := isTransient(err) || isLost(err) || errors.Is(err, ebb.ErrOutOfMemory) || errors.Is(err, mem.ErrRefused) || errors.Is(err, ebb.ErrClosed) || service.IsServerFault(err)
	if retryable && metadata.NumDelivered < maxAttempts {
		return "retried", err
	}
	report := nats.Header{formatKey: {format}, errorKey: {fmt.Sprintf("%.1000s", err)}}
	if isLost(err) {
		report.Set(resendKey, "1")
	}
	if putErr := j.queue.results.put(ctx, j.id(), report, func(io.Writer) error { return nil }); putErr != nil {
		return "retried", errors.Join(err, putErr)
	}
	return "failed", err
}

// hasEndedElsewhere reports whether the lease expired and another attempt has ended the job. That
// attempt has deleted the inputs, and its result must not be overwritten.
func (j *job) hasEndedElsewhere(ctx context.Context, metadata *jetstream.MsgMetadata) bool {
	if _, err := j.queue.stream.GetMsg(ctx, metadata.Sequence.Stream); err != nil {
		return errors.Is(err, jetstream.ErrMsgNotFound)
	}
	pending, err := j.queue.isPending(ctx, j.source.name, metadata.Sequence.Stream)
	return err == nil && !pending
}

// hasResult reports whether the job's inputs are gone because an earlier attempt, or a copy of the job, has stored its result.
func (j *job) hasResult(ctx context.Context) bool {
	if len(j.Data()) > 0 {
		return false
	}
	if _, _, err := j.queue.inputs.find(ctx, j.id()); !isLost(err) {
		return false
	}
	_, _, err := j.queue.results.find(ctx, j.id())
	return err == nil
}

func (j *job) run(ctx context.Context, metadata *jetstream.MsgMetadata) error {
	head, err := headLength(j.Headers())
	if err != nil {
		return err
	}
	body := oip.Body{Reader: bytes.NewReader(j.Data()), Head: head, Size: int64(len(j.Data()))}
	if body.Size == 0 {
		info, _, err := j.queue.inputs.find(ctx, j.id())
		if err != nil {
			return fmt.Errorf("its inputs: %w", err)
		}
		body = j.queue.inputs.body(ctx, info, head)
	}
	s := j.rt.Scope(ctx)
	defer s.Close() // its errors have all been returned
	reply, err := j.source.answer(s, body, func(p *ebb.Plan) {
		j.source.peak.Store(p.Peak)
		j.reserve(p.Peak - p.Weights)
		j.wake()
	})
	if err != nil {
		return err
	}
	j.reserve(0)
	j.wake()
	head, _, err = reply.Sizes()
	if err != nil {
		return err
	}
	if j.hasEndedElsewhere(ctx, metadata) {
		return errAlreadyEnded
	}
	return j.queue.results.put(ctx, j.id(), headers(head), reply.Write)
}
