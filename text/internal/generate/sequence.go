package generate

import (
	"context"
	"time"

	"github.com/ebb/ebb/text/internal/sample"
	"github.com/ebb/ebb/text/internal/schema"
)

// maxUnread is how many tokens a sequence may be ahead of its caller, besides those of a prompt that it echoes.
const maxUnread = 64

// Request is what one caller asks for. It must have been checked against the model.
type Request struct {
	Prompt []int32
	// Adapter is the index of an adapter, or -1.
	Adapter int
	// MaxTokens is the most tokens of the answer. With the prompt they must fit the model's context.
	MaxTokens int
	Sampling  sample.Settings
	Grammar   *schema.Grammar // or nil
	Stop      []string

	IgnoreEOS, KeepSpecial, Echo bool
	Logprobs                     bool
	TopLogprobs                  int
	// NeverPauses is for a caller that keeps all the tokens anyway, and lags only when the machine is busy.
	NeverPauses bool
}

type state int

const (
	waiting state = iota
	running       // only a running sequence has pages
	paused        // its caller has stopped reading
)

// Sequence is a request under way.
type Sequence struct {
	*Request
	engine *Engine
	budget *budget
	ready  chan struct{}

	// Only the worker uses these.
	history
	writer *writer
	// furthest is the most tokens that its pages have had.
	furthest int

	// The engine's lock guards the rest.
	state     state
	unread    []Token
	maxUnread int
	answered  bool
	ended     bool
	err       error

	clock        *time.Timer
	waitingSince time.Time
	waited       time.Duration
}

// Holds reports whether the runtime's budget holds a sequence of that many tokens. If not, most is how many it holds.
func (e *Engine) Holds(ctx context.Context, tokens int) (fits bool, most int, err error) {
	b, err := e.ownBudget(ctx)
	if err != nil {
		return false, 0, err
	}
	return e.holds(ctx, b, tokens)
}

// Start queues a request whose prompt the budget holds. The caller must call Leave in the end.
func (e *Engine) Start(ctx context.Context, r *Request) (*Sequence, error) {
	b, err := e.ownBudget(ctx)
	if err != nil {
		return nil, err
	}
	s := &Sequence{Request: r, engine: e, budget: b, ready: make(chan struct{}, 1), maxUnread: maxUnread}
	s.history, s.writer = newHistory(e.Groups, r.Adapter, r.Prompt), newWriter(e.Model, r)
	if r.Echo {
		s.maxUnread += b.step.rows
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed != nil {
		return nil, e.closed
	}
	e.sequences = append(e.sequences, s)
	e.setClock(s, e.blocked)
	e.wake()
	return s, nil
}

// Next waits for the next token. It must not be called after one whose Finish is set.
func (s *Sequence) Next() (Token, error) {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(s.unread) == 0 && !s.ended {
		e.unlocked(func() { <-s.ready })
	}
	if len(s.unread) == 0 {
		return Token{}, s.err
	}
	token := s.unread[0]
	s.unread[0], s.unread = Token{}, s.unread[1:]
	if s.state == paused && !s.ended && len(s.unread) <= s.maxUnread/2 {
		s.state = waiting
		e.wake()
	}
	return token, nil
}

// Leave ends the sequence, unless it has ended, and makes Next return err. Any goroutine may call it.
func (s *Sequence) Leave(err error) {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.engine.end(s, err)
}

// deliver passes on the tokens that the writer has made, and ends the sequence after its last.
func (s *Sequence) deliver() {
	w := s.writer
	if len(w.made) > 0 && !s.ended {
		s.unread, s.answered = append(s.unread, w.made...), true
		s.signal()
	}
	clear(w.made)
	w.made = w.made[:0]
	if w.finished || w.err != nil {
		s.engine.end(s, w.err)
	}
}

func (s *Sequence) signal() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// remaining returns how many more tokens it may write.
func (s *Sequence) remaining() int { return len(s.Prompt) + s.MaxTokens - len(s.tokens) }

// reusable returns how many of its tokens may come from the cache, since it needs no logits from them.
func (s *Sequence) reusable() int { return min(len(s.tokens), s.writer.nextToScore()) - 1 }
