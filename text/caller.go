package text

import "context"

// aheadTokens is how many tokens a caller keeps under way. That is enough to choose full batches from.
const aheadTokens = 2 * maxBatchRows

// A caller is one call's view of the batcher. It submits its parts in order, a limited number at a time, so that
// neither a long list nor the many windows of one document keep other callers waiting.
type caller struct {
	ctx     context.Context //nolint:containedctx // a caller is one call
	batcher *batcher
	// documents have been added and not yet returned by next, and unsent are their parts that are not yet submitted.
	documents []*document
	unsent    []*part
	// These count the tokens of the documents, and those of the submitted parts that have not been awaited.
	tokens, sent int
	left         bool // guarded by the batcher's lock
}

func (b *batcher) newCaller(ctx context.Context) *caller { return &caller{ctx: ctx, batcher: b} }

func (c *caller) add(d *document) {
	for _, p := range d.parts {
		p.owner, p.done = c, make(chan struct{})
	}
	c.documents, c.unsent, c.tokens = append(c.documents, d), append(c.unsent, d.parts...), c.tokens+d.Tokens
}

// isAhead reports whether the caller should take a result before it adds another document.
func (c *caller) isAhead() bool { return c.tokens > aheadTokens }

// next waits for the results of the oldest document.
func (c *caller) next() (*document, error) {
	d := c.documents[0]
	for _, p := range d.parts {
		if c.ctx.Err() != nil {
			return nil, context.Cause(c.ctx)
		}
		c.send()
		select {
		case <-c.ctx.Done():
			return nil, context.Cause(c.ctx)
		case <-p.done:
		}
		if p.err != nil {
			return nil, p.err
		}
		c.sent -= len(p.IDs)
	}
	c.documents[0] = nil
	c.documents, c.tokens = c.documents[1:], c.tokens-d.Tokens
	return d, nil
}

func (c *caller) send() {
	count := 0
	for ; count < len(c.unsent) && c.sent <= aheadTokens; count++ {
		c.sent += len(c.unsent[count].IDs)
	}
	if count > 0 {
		c.batcher.submit(c.unsent[:count])
		c.unsent = c.unsent[count:]
	}
}

func (c *caller) leave() {
	if len(c.documents) > 0 {
		c.batcher.withdraw(c)
	}
}
