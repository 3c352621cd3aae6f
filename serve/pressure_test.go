package serve_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/serve"
)

func binaryHead(bytes int) string {
	return `{"parameters":{"binary_data_output":true},` + floats(fmt.Sprintf(`"shape":[%d],"parameters":{"binary_data_size":%d}`, bytes/4, bytes))[1:]
}

// begin sends a request but for the last bytes of its body.
func (s site) begin(t *testing.T, model, head string, bytes int) net.Conn {
	c := ebbtest.Must(net.Dial("tcp", s.Listener.Addr().String()))
	t.Cleanup(func() { c.Close() })
	fmt.Fprintf(c, "POST /v2/models/%s/infer HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%s: %d\r\n\r\n%s", model, len(head)+bytes, oip.HeadLength, len(head), head)
	return c
}

func (s site) await(t *testing.T, what string, holds func(ebb.Stats) bool) {
	t.Helper()
	ebbtest.Eventually(t, what, func() bool { return holds(s.rt.Stats()) })
}

func isEmpty(s ebb.Stats) bool { return s.Used == 0 }

func TestABurstIsQueuedAndAllAnswered(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{}, ebb.WithWait(time.Minute))
	var clients sync.WaitGroup
	for i := range 32 {
		clients.Go(func() {
			size := (1 + i%5) * 100 * ebb.KiB // the largest leaves no memory for any other
			data := strings.Repeat(string(rune('a'+i%26)), size)
			body, want := binaryHead(size)+"|"+data, data
			if i%2 == 0 {
				want = strings.Repeat(fmt.Sprint(i, ","), size/4-1) + fmt.Sprint(i)
				body = floats(fmt.Sprintf(`"shape":[%d],"data":[%s]`, size/4, want))
			}
			if reply, got := s.infer("echo", body); reply.StatusCode != http.StatusOK || !strings.Contains(got, want) {
				t.Errorf("request %d gave %d %.300s", i, reply.StatusCode, got)
			}
		})
	}
	clients.Wait()
	s.await(t, "all is freed", isEmpty)
}

func TestAFullQueueOrASpentWaitGets503(t *testing.T) {
	for want, config := range map[string]serve.Config{"the queue is full": {Queue: 1}, "the budget is busy": {}} {
		s := open(t, ebb.MiB, config, ebb.WithWait(600*time.Millisecond))
		slow := s.begin(t, "echo", binaryHead(400*ebb.KiB), 400*ebb.KiB)
		s.await(t, "the slow body has its memory", func(s ebb.Stats) bool { return s.Used > 0 })
		reply, got := s.infer("echo", binaryHead(400*ebb.KiB)+"|"+strings.Repeat("a", 400*ebb.KiB))
		if reply.StatusCode != http.StatusServiceUnavailable || reply.Header.Get("Retry-After") == "" || !strings.Contains(got, want) {
			t.Errorf("got %d %.300s, want %s", reply.StatusCode, got, want)
		}
		slow.Close()
		s.await(t, "all is freed", isEmpty)
	}
}

func TestASlowSenderTimesOut(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{Timeout: 50 * time.Millisecond})
	c := s.begin(t, "echo", binaryHead(4096), 4096)
	var dripping sync.WaitGroup
	defer dripping.Wait()
	defer c.Close()
	dripping.Go(func() { // no single pause is long
		for _, err := c.Write([]byte{0}); err == nil; _, err = c.Write([]byte{0}) {
			time.Sleep(10 * time.Millisecond)
		}
	})
	if reply := ebbtest.Must(http.ReadResponse(bufio.NewReader(c), nil)); reply.StatusCode != http.StatusRequestTimeout {
		t.Errorf("got %d", reply.StatusCode)
	}
	s.await(t, "all is freed", isEmpty)
}

// largeReply is more than sockets buffer.
const largeReply = 24 * ebb.MiB

func TestAReplyIsChargedUntilItsReaderLeaves(t *testing.T) {
	s := open(t, 64*ebb.MiB, serve.Config{Timeout: time.Hour})
	c := s.begin(t, "echo", binaryHead(largeReply), largeReply)
	ebbtest.Must(c.Write(make([]byte, largeReply)))
	ebbtest.Must(http.ReadResponse(bufio.NewReader(c), nil))
	if used := s.rt.Stats().Used; used != largeReply {
		t.Errorf("%d bytes are charged while the reply is sent", used)
	}
	c.Close()
	s.await(t, "all is freed", isEmpty)
}

// The timeout applies to the request too, so the request is small enough to arrive with its header.
func TestASlowReaderTimesOut(t *testing.T) {
	rt, _ := ebbtest.Open(t, 64*ebb.MiB)
	g, types := ebbtest.Must(graphtest.Parse(fmt.Sprintf("input x0 float32[1]\nreturn Expand(x0, [%d])", largeReply/4))), []ebb.DType{ebb.Float32}
	models := map[string]*ebb.Model{"expand": ebbtest.Load(t, rt, graphtest.Declared(g, types, types))}
	s := start(t, rt, ebbtest.Must(serve.New(rt, models, serve.Config{Timeout: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})))
	c := s.begin(t, "expand", `{"parameters":{"binary_data_output":true},`+floats(`"shape":[1],"data":[5]`)[1:], 0)
	s.await(t, "the reply is made and then freed", func(s ebb.Stats) bool { return s.Peak >= largeReply && isEmpty(s) })
	reply, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err == nil {
		_, err = io.Copy(io.Discard, reply.Body)
	}
	if err == nil {
		t.Error("a part of the reply passed for all of it")
	}
}

func TestAClientThatLeavesCancelsItsRun(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{})
	c := s.begin(t, "count", `{"inputs":[{"name":"x0","datatype":"FP32","shape":[1],"data":[0]},{"name":"x1","datatype":"INT64","shape":[],"data":[1e15]}]}`, 0)
	s.await(t, "it runs", func(s ebb.Stats) bool { return s.PlanHits > 100 })
	c.Close()
	ebbtest.Eventually(t, "it is cancelled", func() bool {
		_, metrics := s.send(http.MethodGet, "/metrics", "")
		return strings.Contains(metrics, `code="499"`)
	})
	s.await(t, "all is freed", isEmpty)
}

func TestWaitingInputsLeaveTheSlack(t *testing.T) {
	const budget, slack, size = 16 * ebb.MiB, 4 * ebb.MiB, 2 * ebb.MiB
	rt, _ := ebbtest.Open(t, budget, ebb.WithWait(time.Hour), func(s *settings.Settings) { s.Slack = slack })
	var scopes sync.WaitGroup
	defer scopes.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var admitted atomic.Int64
	const crowd = 10
	for range crowd {
		scopes.Go(func() {
			s := rt.Scope(ctx)
			defer s.Close()
			if s.Admit(size, size) == nil {
				admitted.Add(1)
			}
			<-ctx.Done()
		})
	}
	ebbtest.Eventually(t, "each is admitted or waits", func() bool { return admitted.Load()+int64(rt.Stats().Queued) == crowd })
	if got, want := admitted.Load(), int64((budget-slack-size)/size); got != want {
		t.Errorf("%d were admitted, want %d", got, want)
	}
}

var crowdCalls = flag.Int("calls", 48, "how many requests the crowd sends")

func TestRequestsWhoseSizesDependOnDataAllRunAndFreezeNobody(t *testing.T) {
	const bytes = 300 * 1000 * 4
	rt, _ := ebbtest.Open(t, 32*ebb.MiB, ebb.WithWait(time.Hour), func(s *settings.Settings) { s.Slack = 8 * ebb.MiB })
	models := map[string]*ebb.Model{"filter": ebbtest.Load(t, rt, graphtest.Filtering()), "echo": ebbtest.Load(t, rt, graphtest.Echo(ebb.Float32))}
	s := site{httptest.NewServer(ebbtest.Must(serve.New(rt, models, serve.Config{Logger: slog.New(slog.DiscardHandler)}))), rt}
	defer s.Close()
	head := strings.Replace(binaryHead(bytes), fmt.Sprint("[", bytes/4, "]"), "[300,1000]", 1)
	large, small := head+"|"+strings.Repeat("\x00\x00\x80\x3f", bytes/4), floats(`"shape":[1],"data":[5]`)
	var clients sync.WaitGroup
	for range 24 {
		clients.Go(func() {
			for range *crowdCalls / 24 {
				if reply, got := s.infer("filter", large); reply.StatusCode != http.StatusOK || len(got) < bytes {
					t.Errorf("got %d %.300s", reply.StatusCode, got)
				}
				if reply, got := s.infer("echo", small); reply.StatusCode != http.StatusOK {
					t.Errorf("the other model gave %d %.300s", reply.StatusCode, got)
				}
			}
		})
	}
	clients.Wait()
}
