// Package socket keeps an HTTP server's connections from holding much memory in the kernel, and
// notices clients that have left while nobody reads from them.
package socket

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// bufferBytes is asked of the kernel for each direction. Linux doubles it for its own records.
// Left alone, a buffer grows to many MiB with the first large body, and the next one waits in it.
const bufferBytes = 64 << 10

type connKey struct{}

// Configure wraps a listener, and has the server put each of its connections where Watch finds it.
func Configure(server *http.Server, l net.Listener) net.Listener {
	earlier := server.ConnContext
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		if earlier != nil {
			ctx = earlier(ctx, c)
		}
		if secure, ok := c.(*tls.Conn); ok {
			c = secure.NetConn()
		}
		return context.WithValue(ctx, connKey{}, c)
	}
	return listener{l}
}

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return c, err
	}
	_ = errors.Join(tcp.SetReadBuffer(bufferBytes), limitUnsent(tcp)) // these fail only if the client has gone
	return &conn{TCPConn: tcp}, nil
}

// A client that closes with some of its body unsent cannot say so, because its FIN waits behind that
// data. But it answers anything that it is sent with a reset. So while a body is stuck, the server sends the bytes
// that every reply starts with, one at a time and ever more seldom, and leaves them out of the reply itself.
const (
	replyStart  = "HTTP/1.1 "
	checkPeriod = 100 * time.Millisecond
	// firstProbe is in checks. Each later probe comes after 1.7 times as many, which makes the last one follow a minute.
	firstProbe = 5
)

type conn struct {
	*net.TCPConn
	reads atomic.Int64

	mu       sync.Mutex
	mayProbe bool
	probed   int // bytes of replyStart that have been sent
}

func (c *conn) Read(p []byte) (int, error) {
	c.reads.Add(1)
	return c.TCPConn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	sent := c.probed
	c.mayProbe, c.probed = false, 0
	c.mu.Unlock()
	if sent > 0 && !strings.HasPrefix(string(p[:min(len(p), sent)]), replyStart[:sent]) {
		return 0, errors.New("the reply does not start with a status line")
	}
	n, err := c.TCPConn.Write(p[sent:])
	return sent + n, err
}

func (c *conn) probe() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mayProbe && c.probed < len(replyStart) && sendNow(c.TCPConn, replyStart[c.probed]) {
		c.probed++
	}
}

// Watch calls left if a request's client closes its connection before end is called.
// Package http notices that only once the body has been read.
func Watch(r *http.Request, left func()) (end func()) {
	c, ok := r.Context().Value(connKey{}).(*conn)
	if !ok || r.ContentLength == 0 || r.ProtoMajor != 1 {
		return func() {}
	}
	c.mu.Lock()
	c.mayProbe = r.TLS == nil && r.ProtoMinor == 1
	c.mu.Unlock()
	stop, stopped := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(checkPeriod, func() { // most requests end before they need a goroutine
		defer close(stopped)
		c.watch(stop, left)
	})
	return func() {
		if !timer.Stop() {
			close(stop)
			<-stopped
		}
	}
}

func (c *conn) watch(stop <-chan struct{}, left func()) {
	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	reads, stuck, patience := int64(-1), 0, firstProbe
	for {
		closed, unread := peerState(c.TCPConn)
		if closed {
			left()
			return
		}
		stuck++
		if now := c.reads.Load(); now != reads || unread < bufferBytes/2 {
			reads, stuck = now, 0
		}
		if stuck == patience {
			c.probe()
			stuck, patience = 0, patience*17/10
		}
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
	}
}
