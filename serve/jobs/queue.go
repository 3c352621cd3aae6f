// Package jobs spreads inference over machines, through NATS JetStream. A [Worker] takes a
// job only when its budget has enough free memory, and acknowledges it only after the result is stored.
// [Submit] sends files as jobs, and gathers the results. Connect with [ConnectOptions].
package jobs

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/format/oip"
)

// Names on the NATS server.
const (
	streamName    = "EBB_JOBS"
	subjectPrefix = "ebb.jobs."
	inputsBucket  = "ebb-inputs"
	resultsBucket = "ebb-results"

	formatKey = "Ebb-Format"
	errorKey  = "Ebb-Error"
	resendKey = "Ebb-Resend" // marks a failure that sending the job again would cure
	format    = "1"
)

const (
	// Jobs, inputs and results that nobody has collected are dropped after this long.
	maxAge = 7 * 24 * time.Hour
	// pollInterval is the time to wait before checking an idle queue again.
	pollInterval = 100 * time.Millisecond
)

// ConnectOptions returns what a connection needs for jobs. It then survives a restart of the server, lets no tensors pile up
// outside the budget meanwhile, and notices within 15 seconds that it has gone silent, where the default takes six minutes.
func ConnectOptions() []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(time.Second / 4), nats.ReconnectBufSize(-1),
		nats.PingInterval(5 * time.Second), nats.MaxPingsOutstanding(2), nats.FlusherTimeout(15 * time.Second),
	}
}

// A queue is the stream of jobs, with the stores of large inputs and of results.
type queue struct {
	js              jetstream.JetStream
	stream          jetstream.Stream
	inputs, results *store
}

// openQueue creates the stream and the stores if they are missing. It keeps the settings of existing ones.
func openQueue(ctx context.Context, conn *nats.Conn) (q *queue, err error) {
	q = new(queue)
	q.js, err = jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	q.stream, err = q.js.Stream(ctx, streamName)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		q.stream, err = q.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: streamName, Subjects: []string{subjectPrefix + ">"}, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage, MaxAge: maxAge,
		})
	}
	if err == nil {
		readFromLeader(q.stream)
		q.inputs, err = openStore(ctx, q.js, inputsBucket)
	}
	if err == nil {
		q.results, err = openStore(ctx, q.js, resultsBucket)
	}
	if errors.Is(err, nats.ErrNoResponders) {
		err = jetstream.ErrJetStreamNotEnabled
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the queue of jobs: %w", err)
	}
	return q, nil
}

// readFromLeader makes a handle's reads see every write that has been acknowledged. Otherwise a stream that
// allows direct reads, as object stores do, has them answered by any replica, which may be behind.
func readFromLeader(s jetstream.Stream) { s.CachedInfo().Config.AllowDirect = false }

// isPending reports whether the message with a sequence number, which is in the stream, has yet to be acknowledged.
// Only a work queue removes a message then. In other streams the consumer's state tells.
func (q *queue) isPending(ctx context.Context, model string, sequence uint64) (bool, error) {
	if q.stream.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy {
		return true, nil
	}
	c, err := q.findConsumer(ctx, model)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return true, nil
	}
	return err == nil && sequence > c.CachedInfo().AckFloor.Stream, err
}

// consumer returns the durable consumer that all the workers of a model take their jobs from.
func (q *queue) consumer(ctx context.Context, model string, lease time.Duration) (jetstream.Consumer, error) {
	c, err := q.findConsumer(ctx, model)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		c, err = q.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: consumerName(model), FilterSubject: subject(model, "*"), AckPolicy: jetstream.AckExplicitPolicy, AckWait: lease,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot take the jobs of %q: %w", model, err)
	}
	return c, nil
}

// findConsumer returns a model's consumer, if a worker has made one. The first release named it with its percent signs.
func (q *queue) findConsumer(ctx context.Context, model string) (jetstream.Consumer, error) {
	c, err := q.stream.Consumer(ctx, consumerName(model))
	if errors.Is(err, jetstream.ErrConsumerNotFound) && consumerName(model) != subjectToken(model) {
		return q.stream.Consumer(ctx, subjectToken(model))
	}
	return c, err
}

// consumerName has no percent sign, because many versions of the NATS server use the name in a format string.
// They then garble the subjects on which jobs are acknowledged, so that none ever ends.
func consumerName(model string) string { return strings.ReplaceAll(subjectToken(model), "%", "=") }

// subjectToken escapes a model's name for use in a subject.
func subjectToken(model string) string { return strings.ReplaceAll(url.QueryEscape(model), ".", "%2E") }

func subject(model, id string) string { return subjectPrefix + subjectToken(model) + "." + id }

func headers(head int64) nats.Header {
	return nats.Header{formatKey: {format}, oip.HeadLength: {strconv.FormatInt(head, 10)}}
}

func headLength(h nats.Header) (int64, error) {
	if got := h.Get(formatKey); got != format {
		return 0, fmt.Errorf("its %s is %.20q, and this version of ebb reads only %s", formatKey, got, format)
	}
	if text := h.Get(oip.HeadLength); text != "" {
		return strconv.ParseInt(text, 10, 64)
	}
	return -1, nil
}

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
