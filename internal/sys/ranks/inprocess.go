package ranks

import (
	"fmt"
	"slices"
	"sync"
)

// InProcess returns a transport for each of some ranks that are goroutines of one process. It buffers nothing,
// so a send is only done once it has been received, which is the least that MPI promises.
func InProcess(size int) []Transport {
	w := &world{size: size, transfers: map[Request]*transfer{}}
	all := make([]Transport, size)
	for rank := range all {
		all[rank] = endpoint{w, rank}
	}
	return all
}

type world struct {
	size int

	mu        sync.Mutex
	last      Request
	transfers map[Request]*transfer
	unmatched []*transfer
}

type route struct{ from, to, tag int }

// A transfer is one half of a message: a send or a receive.
type transfer struct {
	route
	owner       int
	data        []byte
	sends, done bool
	received    int
	err         error
}

type endpoint struct {
	*world
	rank int
}

func (e endpoint) Rank() int { return e.rank }

func (e endpoint) Size() int { return e.size }

func (e endpoint) Send(data []byte, to, tag int) (Request, error) {
	return e.post(&transfer{route: route{e.rank, to, tag}, owner: e.rank, data: data, sends: true}), nil
}

func (e endpoint) Receive(into []byte, from, tag int) (Request, error) {
	return e.post(&transfer{route: route{from, e.rank, tag}, owner: e.rank, data: into}), nil
}

func (w *world) post(t *transfer) Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last++
	w.transfers[w.last] = t
	i := slices.IndexFunc(w.unmatched, func(other *transfer) bool { return other.route == t.route && other.sends != t.sends })
	if i < 0 {
		w.unmatched = append(w.unmatched, t)
		return w.last
	}
	send, receive := t, w.unmatched[i]
	if !t.sends {
		send, receive = receive, send
	}
	w.unmatched = slices.Delete(w.unmatched, i, i+1)
	send.done, receive.done, receive.received = true, true, copy(receive.data, send.data)
	if len(send.data) > len(receive.data) {
		receive.err = fmt.Errorf("it has %d bytes, and there is room for %d", len(send.data), len(receive.data))
	}
	return w.last
}

func (e endpoint) Test(r Request) (done bool, received int, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.transfers[r]
	if t.done {
		delete(e.transfers, r)
	}
	return t.done, t.received, t.err
}

func (e endpoint) Abandon() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unmatched = slices.DeleteFunc(e.unmatched, func(t *transfer) bool { return t.owner == e.rank })
}

func (e endpoint) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range e.transfers {
		if t.owner == e.rank {
			return fmt.Errorf("rank %d has left a message from rank %d to rank %d unfinished", e.rank, t.from, t.to)
		}
	}
	return nil
}
