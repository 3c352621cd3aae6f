package ranks

import (
	"errors"
	"fmt"
	"time"
)

// Silence is counted in beats and not by the clock, so a job that was suspended as a whole goes on.
const beatsPerTimeout = 30

// A heartbeat is a rank's place in a ring, in which each sends a byte to the next one at every beat.
// So a rank that is frozen or cut off is noticed quickly, however long a step takes.
type heartbeat struct {
	in, out            [1]byte // lastBeat or 0
	receive, send      Request
	receiving, sending bool
	missed             int
}

const lastBeat = 1

func (g *Group) predecessor() int { return (g.rank + g.size - 1) % g.size }

func (g *Group) heardFrom(peer int) {
	if peer == g.predecessor() {
		g.heartbeat.missed = 0
	}
}

// beat sends a heartbeat, and breaks the group if too many of the predecessor's are missing. The lock must be held.
func (g *Group) beat() {
	g.heartbeat.missed++
	g.sendBeat(0)
	if !g.receiveBeats() && g.heartbeat.missed > beatsPerTimeout {
		g.breakOn(fmt.Errorf("rank %d has not answered for %v, so it has died, stalled or been cut off", g.predecessor(), g.timeout))
	}
}

// sendBeat sends a beat unless the one before is still on its way, and reports whether the last beat has gone.
func (g *Group) sendBeat(value byte) (finished bool) {
	h := &g.heartbeat
	if h.sending && g.err == nil {
		done, _, err := g.transport.Test(h.send)
		g.breakOn(err)
		h.sending = !done
	}
	if h.sending || g.err != nil {
		return false
	}
	if h.out[0] == lastBeat {
		return true
	}
	h.out[0] = value
	request, err := g.transport.Send(h.out[:], (g.rank+1)%g.size, heartbeatTag)
	g.breakOn(err)
	h.send, h.sending = request, true
	return false
}

// receiveBeats takes the beats that have arrived, and reports whether the last one is among them.
func (g *Group) receiveBeats() (finished bool) {
	for h := &g.heartbeat; g.err == nil; {
		if !h.receiving {
			if h.in[0] == lastBeat {
				return true
			}
			request, err := g.transport.Receive(h.in[:], g.predecessor(), heartbeatTag)
			g.breakOn(err)
			h.receive, h.receiving = request, true
			continue
		}
		done, _, err := g.transport.Test(h.receive)
		g.breakOn(err)
		if !done {
			break
		}
		h.receiving, h.missed = false, 0
	}
	return false
}

// disconnect ends the heartbeats, which leaves no message on its way, and closes the transport.
func (g *Group) disconnect() error {
	err := g.await(func() bool {
		sent, received := g.sendBeat(lastBeat), g.receiveBeats()
		return sent && received
	}, new(g.predecessor()))
	if err != nil {
		return err
	}
	g.stop()
	g.mu.Lock()
	g.err = errClosed
	g.mu.Unlock()
	err = Within(g.timeout, g.transport.Close)
	if errors.Is(err, ErrBroken) {
		return fmt.Errorf("leaving the job: %w", err)
	}
	return err
}

// Within returns the error of a call that waits for other ranks and cannot be interrupted. If that takes
// too long, it leaves the call running and returns an [ErrBroken].
func Within(limit time.Duration, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-time.After(limit):
		return fmt.Errorf("%w: some rank has not answered for %v", ErrBroken, limit)
	}
}
