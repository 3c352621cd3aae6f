// Package ranks lets the processes of one job exchange bytes, agree on failures, and notice when one of
// them stops answering. Each process is a rank, and all ranks must make the same calls in the same order.
//
// A [Transport] moves the bytes. Package libmpi has the real one, and [InProcess] has one for tests.
package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Transport sends messages between ranks without blocking. Those with the same sender, receiver and tag
// arrive in order. It is used by one goroutine at a time, and owns a slice until its request is done.
type Transport interface {
	Rank() int
	Size() int
	Send(data []byte, to, tag int) (Request, error)
	Receive(into []byte, from, tag int) (Request, error)
	// Test advances all requests, and reports whether one is done and how many bytes it received.
	Test(Request) (done bool, received int, err error)
	// Abandon gives up all requests, after which the transport touches none of their slices.
	Abandon()
	// Close ends a transport that has no requests left. All ranks call it.
	Close() error
}

// Request identifies a message that is being sent or received.
type Request uintptr

const dataTag, heartbeatTag = 0, 1

// DefaultTimeout is how long a rank may be silent before the others take it for dead.
const DefaultTimeout = 30 * time.Second

// A rank that still sends heartbeats may keep the others waiting for this many timeouts, since it may be
// busy with something long, such as reading its examples.
const timeoutsPerWait = 20

// ErrBroken matches the errors after which a group is of no more use, so that the process should exit.
var ErrBroken = errors.New("the ranks have lost contact")

var errClosed = errors.New("this rank has left the group")

// Group is one rank's view of a job. A nil group is that of a process that works alone.
type Group struct {
	rank, size int
	timeout    time.Duration
	machine    Machine
	wake       chan struct{} // tells the background goroutine that an exchange has started
	stop       func()        // ends that goroutine, and waits for it

	mu        sync.Mutex
	transport Transport
	pending   []*Exchange
	heartbeat heartbeat
	err       error // set once the group is broken or closed
	stats     Stats
}

// Stats says what communication has cost a rank so far.
type Stats struct {
	SentBytes int64
	// Waited is the time in which it did nothing but wait for messages.
	Waited time.Duration
}

// Join returns once all ranks have joined. A timeout of 0 means [DefaultTimeout].
func Join(t Transport, timeout time.Duration) (*Group, error) {
	g := &Group{rank: t.Rank(), size: t.Size(), timeout: cmp.Or(timeout, DefaultTimeout), transport: t, wake: make(chan struct{}, 1)}
	stopping := make(chan struct{})
	var background sync.WaitGroup
	background.Go(func() { g.pollUntil(stopping) })
	g.stop = sync.OnceFunc(func() {
		close(stopping)
		background.Wait()
	})
	if err := g.findNeighbours(); err != nil {
		_ = g.Break(err) // err says more
		g.stop()
		return nil, err
	}
	return g, nil
}

// Rank returns this process's number, from 0 to below Size.
func (g *Group) Rank() int {
	if g == nil {
		return 0
	}
	return g.rank
}

// Size returns the number of ranks.
func (g *Group) Size() int {
	if g == nil {
		return 1
	}
	return g.size
}

// Stats returns the figures so far.
func (g *Group) Stats() Stats {
	if g == nil {
		return Stats{}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stats
}

// Peers yields the other ranks. Each rank starts with its successor, so that they do not all send to the same one first.
func (g *Group) Peers(yield func(int) bool) {
	for i := 1; i < g.size; i++ {
		if !yield((g.rank + i) % g.size) {
			return
		}
	}
}

// Message is bytes for one rank, or room for bytes from it.
type Message struct {
	Peer int
	Data []byte
}

// Exchange is some messages that are on their way.
type Exchange struct {
	// Received has the messages that were asked for. Once Wait has returned, each has the length that was sent.
	Received []Message

	group    *Group
	messages []Message // those to receive, and then those to send
	requests []Request
	done     int // how many of the first requests are done
}

// Start begins to send and receive messages, which goes on in the background. Their memory must be
// left alone until Wait has returned, or the group is broken.
func (g *Group) Start(send, receive []Message) *Exchange {
	e := &Exchange{group: g, messages: slices.Concat(receive, send)}
	e.Received = e.messages[:len(receive)]
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := 0; i < len(e.messages) && g.err == nil; i++ {
		m, post := e.messages[i], g.transport.Receive
		if i >= len(receive) {
			post = g.transport.Send
			g.stats.SentBytes += int64(len(m.Data))
		}
		request, err := post(m.Data, m.Peer, dataTag)
		e.requests = append(e.requests, request)
		g.breakOn(err)
	}
	g.pending = append(g.pending, e)
	select {
	case g.wake <- struct{}{}:
	default:
	}
	return e
}

// Wait returns once all messages have been sent and received. Its only errors are those that break the group.
func (e *Exchange) Wait() error {
	g := e.group
	var late int
	return g.await(func() bool {
		if e.done == len(e.messages) {
			return true
		}
		late = e.messages[e.done].Peer
		return false
	}, &late)
}

// await polls until done, which is called with the lock held, or until the wait for a late rank has been too long.
// It sleeps in between, for longer as the wait grows, so that it leaves the CPU to the ranks that have work.
func (g *Group) await(done func() bool, late *int) error {
	const shortestPause, longestPause = 20 * time.Microsecond, time.Millisecond
	var waited time.Duration
	g.mu.Lock()
	defer g.mu.Unlock()
	for last := time.Now(); ; {
		g.poll()
		now := time.Now()
		passed := min(now.Sub(last), g.timeout) // the whole job may have been suspended
		last, waited, g.stats.Waited = now, waited+passed, g.stats.Waited+passed
		if g.err != nil || done() {
			return g.err
		}
		if limit := timeoutsPerWait * g.timeout; waited > limit {
			g.breakOn(fmt.Errorf("rank %d has kept rank %d waiting for %v", *late, g.rank, limit))
		}
		g.mu.Unlock()
		pause(min(max(waited/64, shortestPause), longestPause))
		g.mu.Lock()
	}
}

// poll advances the exchanges, and forgets those that are done. The lock must be held.
func (g *Group) poll() {
	g.pending = slices.DeleteFunc(g.pending, func(e *Exchange) bool {
		for g.err == nil && e.done < len(e.requests) {
			done, received, err := g.transport.Test(e.requests[e.done])
			if err != nil {
				g.breakOn(fmt.Errorf("a message between ranks %d and %d failed: %w", g.rank, e.messages[e.done].Peer, err))
			}
			if !done {
				return false
			}
			if e.done < len(e.Received) {
				m := &e.Received[e.done]
				m.Data = m.Data[:received]
				g.heardFrom(m.Peer)
			}
			e.done++
		}
		return g.err == nil
	})
}

// pollUntil keeps messages moving while the rank computes, since MPI only works inside its calls.
func (g *Group) pollUntil(stopping <-chan struct{}) {
	beats := time.NewTicker(max(g.timeout/beatsPerTimeout, time.Millisecond))
	defer beats.Stop()
	busy := time.NewTimer(0)
	defer busy.Stop()
	for {
		beat := false
		select {
		case <-stopping:
			return
		case <-beats.C:
			beat = true
		case <-g.wake:
		case <-busy.C:
		}
		g.mu.Lock()
		g.poll()
		if beat {
			g.beat()
		}
		if len(g.pending) > 0 && g.err == nil {
			busy.Reset(time.Millisecond)
		}
		g.mu.Unlock()
	}
}

// Break gives up all exchanges, so that their memory may be freed, and returns the error that all later
// calls return. The other ranks find out when the process exits, or else when they miss its heartbeat.
func (g *Group) Break(cause error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.breakOn(cause)
	return g.err
}

func (g *Group) breakOn(cause error) {
	if cause != nil && g.err == nil {
		g.err = fmt.Errorf("%w: %w", ErrBroken, cause)
		g.transport.Abandon()
	}
}
