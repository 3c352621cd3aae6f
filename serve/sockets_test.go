package serve_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/serve"
)

func requireLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells the state of a socket")
	}
}

// block takes most of a budget until release is called.
func (s site) block(t *testing.T, size int) (release func()) {
	scope := s.rt.Scope(t.Context())
	t.Cleanup(func() { scope.Close() })
	ebbtest.Check(t, ebb.Full[uint8](scope, 0, size).Err())
	return func() { scope.Close() }
}

// queuedBytes returns the most that one of the server's sockets holds, unread or unsent.
func (s site) queuedBytes() (most int64) {
	port := fmt.Sprintf(":%04X", s.Listener.Addr().(*net.TCPAddr).Port)
	for line := range strings.Lines(string(ebbtest.Must(os.ReadFile("/proc/net/tcp")))) {
		if fields := strings.Fields(line); strings.HasSuffix(fields[1], port) {
			for queue := range strings.SplitSeq(fields[4], ":") {
				most = max(most, ebbtest.Must(strconv.ParseInt(queue, 16, 64)))
			}
		}
	}
	return most
}

func TestASecondBodyOnAConnectionWaitsInASmallBuffer(t *testing.T) {
	requireLinux(t)
	const size = 8 * ebb.MiB
	s := open(t, 24*ebb.MiB, serve.Config{}, ebb.WithWait(time.Minute))
	head, data := binaryHead(size), bytes.Repeat([]byte("abcd"), size/4)
	c := s.begin(t, "echo", head, size)
	replies := bufio.NewReader(c)
	expectEcho := func() {
		reply := ebbtest.Must(http.ReadResponse(replies, nil))
		if got := ebbtest.Must(io.ReadAll(reply.Body)); reply.StatusCode != http.StatusOK || !bytes.HasSuffix(got, data) {
			t.Errorf("got %d %.200s", reply.StatusCode, got)
		}
	}
	ebbtest.Must(c.Write(data))
	expectEcho()

	s.await(t, "the first request ends", isEmpty)
	release := s.block(t, 20*ebb.MiB)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		fmt.Fprintf(c, "POST /v2/models/echo/infer HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%s: %d\r\n\r\n%s%s", len(head)+size, oip.HeadLength, len(head), head, data)
	})
	ebbtest.Must(replies.Peek(1)) // the server probes a client whose body is stuck, which must not harm the reply
	if held := s.queuedBytes(); held == 0 || held > 192*ebb.KiB {
		t.Errorf("the socket holds %d bytes", held)
	}
	release()
	expectEcho()
}

func TestAClientThatLeavesTheQueueFreesItsPlace(t *testing.T) {
	requireLinux(t)
	const size = 4 * ebb.MiB
	s := open(t, 12*ebb.MiB, serve.Config{}, ebb.WithWait(time.Hour))
	s.block(t, 10*ebb.MiB)
	for _, sent := range []int{0, 10 * ebb.KiB, 400 * ebb.KiB} { // the last is more than the server's socket takes, so the close waits behind it
		c := s.begin(t, "echo", binaryHead(size), size)
		ebbtest.Check(t, c.(*net.TCPConn).SetWriteBuffer(ebb.MiB))
		ebbtest.Must(c.Write(make([]byte, sent)))
		s.await(t, "it is queued", func(s ebb.Stats) bool { return s.Queued == 1 })
		c.Close()
		s.await(t, "it has left the queue", func(s ebb.Stats) bool { return s.Queued == 0 })
	}
}

func TestClientsThatDoNotReadDelayNoSmallRequest(t *testing.T) {
	const size = 9 * ebb.MiB
	s := open(t, 32*ebb.MiB, serve.Config{Timeout: time.Hour}, ebb.WithWait(time.Hour))
	var idle []net.Conn
	for range 2 {
		c := s.begin(t, "echo", binaryHead(size), size)
		ebbtest.Must(c.Write(make([]byte, size)))
		ebbtest.Must(http.ReadResponse(bufio.NewReader(c), nil))
		idle = append(idle, c)
	}
	third := s.begin(t, "echo", binaryHead(size), size)
	fourth := s.begin(t, "echo", binaryHead(size), size)
	s.await(t, "both wait for the memory of the replies", func(s ebb.Stats) bool { return s.Queued == 2 })
	for range 40 { // more often than a waiter may be overtaken otherwise
		if reply, got := s.infer("echo", validRequests[0].body); reply.StatusCode != http.StatusOK {
			t.Fatalf("got %d %s", reply.StatusCode, got)
		}
	}
	if runtime.GOOS == "linux" {
		ebbtest.Eventually(t, "the sockets of unread replies hold little", func() bool { return s.queuedBytes() <= 256*ebb.KiB })
	}
	for _, c := range append(idle, fourth) {
		c.Close()
	}
	ebbtest.Must(third.Write(make([]byte, size)))
	if reply := ebbtest.Must(http.ReadResponse(bufio.NewReader(third), nil)); reply.StatusCode != http.StatusOK {
		t.Errorf("the large request got %d", reply.StatusCode)
	}
}
