package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxPayload is the most bytes that a rank can bring to a meeting.
const MaxPayload = 2 << 10

const (
	maxTopic   = 62
	leaveTopic = "leaving"
)

// A note's first byte is one of these, or else firstKind plus the index of the failure's kind.
const (
	succeeded = iota
	failed
	firstKind
)

// Failure is an error that all ranks have been told of, in the same meeting. The group is still usable.
type Failure struct {
	error
	// Own means that it began on this rank.
	Own   bool
	final bool // some rank is leaving
}

func (f *Failure) Unwrap() error { return f.error }

// Final reports whether an error means that the ranks can do nothing more together.
func Final(err error) bool {
	failure, told := errors.AsType[*Failure](err)
	return told && failure.final || errors.Is(err, ErrBroken)
}

// Shared marks an error that all ranks have derived from the same payloads, so that none tells the others again.
func Shared(err error) error { return &Failure{error: err} }

// A remoteError is the text of another rank's error, and the kind that errors.Is can still find in it.
type remoteError struct {
	text string
	kind error
}

func (e remoteError) Error() string { return e.text }

func (e remoteError) Unwrap() error { return e.kind }

// Meeting is an exchange in which each rank sends a short note to all others.
//
// Everything that ranks do together starts with a meeting, and all meetings take the same room. So a rank that
// has failed can bring its error to whichever meeting is next, without knowing what the others expect.
type Meeting struct {
	exchange *Exchange
	own      []byte
	failure  error
	kinds    []error
}

// StartMeeting sends a payload, or a failure if that is not nil. If the failure is one of some kinds,
// which all ranks list alike, so is the error that the others get. The topic says what the rank is doing.
func (g *Group) StartMeeting(topic string, payload []byte, failure error, kinds ...error) *Meeting {
	status := succeeded
	if failure != nil {
		status = firstKind + slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(failure, kind) })
		payload = []byte(failure.Error())
		payload = payload[:min(len(payload), MaxPayload)]
	}
	topic = topic[:min(len(topic), maxTopic)]
	m := &Meeting{own: slices.Concat([]byte{byte(status), byte(len(topic))}, []byte(topic), payload), failure: failure, kinds: kinds}
	var send, receive []Message
	for peer := range g.Peers {
		send, receive = append(send, Message{peer, m.own}), append(receive, Message{peer, make([]byte, 2+maxTopic+MaxPayload)})
	}
	m.exchange = g.Start(send, receive)
	return m
}

// A note is what one rank brought to a meeting.
type note struct {
	status  int
	topic   string
	payload []byte
}

func (n note) leaves() bool { return n.topic == leaveTopic }

func (m *Meeting) notes() ([]note, error) {
	if err := m.exchange.Wait(); err != nil {
		return nil, err
	}
	g := m.exchange.group
	notes := make([]note, g.size)
	for _, message := range append(slices.Clip(m.exchange.Received), Message{g.rank, m.own}) {
		data := message.Data
		if len(data) < 2 || len(data) < 2+int(data[1]) {
			return nil, g.Break(fmt.Errorf("rank %d sent a message that ebb cannot read: all ranks must run the same program", message.Peer))
		}
		end := 2 + int(data[1])
		notes[message.Peer] = note{int(data[0]), string(data[2:end]), data[end:]}
	}
	return notes, nil
}

// Wait returns the payloads by rank. If any rank has failed or is doing something else, all get a [*Failure].
func (m *Meeting) Wait() ([][]byte, error) {
	notes, err := m.notes()
	switch {
	case err != nil && m.failure != nil:
		return nil, errors.Join(m.failure, err)
	case err != nil:
		return nil, err
	}
	if err := cmp.Or(m.failure, m.firstFailure(notes), outOfStep(notes)); err != nil {
		return nil, &Failure{err, m.failure != nil, slices.ContainsFunc(notes, note.leaves)}
	}
	payloads := make([][]byte, len(notes))
	for rank, n := range notes {
		payloads[rank] = n.payload
	}
	return payloads, nil
}

func outOfStep(notes []note) error {
	rank := slices.IndexFunc(notes, func(n note) bool { return n.topic != notes[0].topic })
	if rank < 0 {
		return nil
	}
	return fmt.Errorf("the ranks are out of step: rank 0 is %s, and rank %d is %s", notes[0].topic, rank, notes[rank].topic)
}

func (m *Meeting) firstFailure(notes []note) error {
	for rank, n := range notes {
		if n.status == succeeded {
			continue
		}
		remote := remoteError{text: fmt.Sprintf("rank %d: %s", rank, strings.ToValidUTF8(string(n.payload), ""))}
		if kind := n.status - firstKind; kind >= 0 && kind < len(m.kinds) {
			remote.kind = m.kinds[kind]
		}
		return remote
	}
	return nil
}

// known reports whether there is no point in telling the other ranks of an error, because they
// have been told or cannot be reached.
func known(err error) bool {
	_, told := errors.AsType[*Failure](err)
	return told || errors.Is(err, ErrBroken)
}

// Agree returns an error on all ranks if any has one. An error from an earlier meeting is returned as it is,
// so a function whose ranks meet several times can end with one call of Agree, wherever it failed.
func (g *Group) Agree(topic string, err error, kinds ...error) error {
	if g.Size() == 1 || known(err) {
		return err
	}
	_, err = g.StartMeeting(topic, nil, err, kinds...).Wait()
	return err
}

// Leave waits until all ranks leave, and closes the group. Those that still want to meet fail instead,
// with the cause if there is one. It returns the cause or, without one, the first of another rank.
// Leaving twice is harmless.
func (g *Group) Leave(cause error) error {
	if g == nil {
		return cause
	}
	defer g.stop()
	told := cause
	if failure, ok := errors.AsType[*Failure](cause); ok && !failure.Own {
		told = nil
	}
	for {
		m := g.StartMeeting(leaveTopic, nil, told)
		notes, err := m.notes()
		switch {
		case errors.Is(err, errClosed), err != nil && errors.Is(cause, ErrBroken):
			return cause
		case err != nil:
			return errors.Join(cause, err)
		case slices.ContainsFunc(notes, func(n note) bool { return !n.leaves() }):
			continue
		case cause == nil:
			cause = m.firstFailure(notes)
		}
		if err := g.disconnect(); err != nil {
			return errors.Join(cause, err)
		}
		return cause
	}
}
