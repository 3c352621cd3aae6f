package text

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/mem"
)

// A part is one text or window on its way through a batch.
type part struct {
	arch.Text
	// The batcher sets result or err, and then closes done.
	result []float32
	err    error
	done   chan struct{}
	owner  *caller
}

// A backend runs the batcher's batches.
type backend interface {
	// batchSize returns the most texts and tokens that a batch should have, when that many tokens are waiting.
	batchSize(ctx context.Context, waiting int) (texts, tokens int)
	// runBatch sets the result of each part.
	runBatch(ctx context.Context, parts []*part) error
}

// A batcher runs one batch at a time, made of whatever is waiting when the one before ends. So it needs no timer:
// a lone text starts at once, and batches grow with the load. It has a goroutine only while there is work.
type batcher struct {
	backend backend
	workers sync.WaitGroup

	mu      sync.Mutex
	queue   []*part
	working bool
	// running is the batch under way, and cancel ends it.
	running []*part
	cancel  context.CancelCauseFunc
	closed  error
}

func (b *batcher) submit(parts []*part) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed != nil {
		complete(parts, b.closed)
		return
	}
	b.queue = append(b.queue, parts...)
	if !b.working {
		b.working = true
		b.workers.Go(b.work)
	}
}

func complete(parts []*part, err error) {
	for _, p := range parts {
		p.err = err
		close(p.done)
	}
}

func (b *batcher) work() {
	for {
		// The batch has a context of its own, so that no single caller can fail it.
		ctx, cancel := context.WithCancelCause(context.Background())
		waiting := b.begin(cancel)
		if waiting == 0 {
			cancel(nil)
			return
		}
		_ = b.run(ctx, b.take(b.backend.batchSize(ctx, waiting))) // the parts carry it
		cancel(nil)
	}
}

// begin returns how many tokens are waiting. If there are none, the worker must end.
func (b *batcher) begin(cancel context.CancelCauseFunc) (waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.queue {
		waiting += len(p.IDs)
	}
	b.running, b.cancel, b.working = nil, cancel, waiting > 0
	return waiting
}

// take removes a batch from the queue: the oldest part whatever its size, and each later one that still fits.
func (b *batcher) take(texts, tokens int) []*part {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = slices.DeleteFunc(b.queue, func(p *part) bool {
		if len(b.running) > 0 && (len(b.running) >= texts || len(p.IDs) > tokens) {
			return false
		}
		b.running, tokens = append(b.running, p), tokens-len(p.IDs)
		return true
	})
	return b.running
}

// run completes the parts of a batch. If the batch cannot get its memory, it tries halves, since a text must not
// fail for the company that it happened to have. It returns the error of the last part.
func (b *batcher) run(ctx context.Context, parts []*part) error {
	if len(parts) == 0 {
		return nil
	}
	err := b.backend.runBatch(ctx, parts)
	if half := len(parts) / 2; half > 0 && errors.Is(err, mem.ErrOutOfMemory) {
		err, parts = b.run(ctx, parts[:half]), parts[half:]
		if !errors.Is(err, mem.ErrBusy) { // once a lone text has waited in vain, the others have waited long enough too
			return b.run(ctx, parts)
		}
	}
	complete(parts, err)
	return err
}

// withdraw drops a caller's waiting parts, and ends the batch under way if nobody is left to read its results.
func (b *batcher) withdraw(c *caller) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.left = true
	b.queue = slices.DeleteFunc(b.queue, func(p *part) bool { return p.owner == c })
	if len(b.running) > 0 && !slices.ContainsFunc(b.running, func(p *part) bool { return !p.owner.left }) {
		b.cancel(context.Canceled)
	}
}

// close fails all parts, present and future, with err, and waits for the worker.
func (b *batcher) close(err error) {
	b.mu.Lock()
	b.closed = err
	complete(b.queue, err)
	b.queue = nil
	if b.working && b.cancel != nil {
		b.cancel(err)
	}
	b.mu.Unlock()
	b.workers.Wait()
}
