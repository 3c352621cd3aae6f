package jobs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/natstest"
)

// Inputs of the first size travel in their job's message, and those of the second in the store.
var sizes = []int{3, 100_000}

func (y *yard) files(count int) (files []File) {
	for n := range count {
		files = append(files, y.file(n, sizes[n%2]))
	}
	return files
}

func (y *yard) expectAllDone(files []File) Progress {
	p := y.submit(files...)
	if p.Done != len(files) || p.Failures != nil {
		y.Errorf("got %+v", p)
		return p
	}
	for n, f := range files {
		natstest.CheckResult(y.T, f.Output, n, sizes[n%2], 2)
	}
	return p
}

func (y *yard) createStream(retention jetstream.RetentionPolicy) {
	ebbtest.Must(ebbtest.Must(jetstream.New(y.conn)).CreateStream(y.Context(), jetstream.StreamConfig{Name: streamName, Subjects: []string{subjectPrefix + ">"}, Retention: retention}))
}

func TestAStreamThatKeepsItsMessagesWorksToo(t *testing.T) {
	y := newYard(t)
	y.createStream(jetstream.LimitsPolicy)
	files := y.files(4)
	y.leave(files[:2]...)
	w, _ := y.worker(16 * ebb.MiB)
	y.start(w)
	y.expectAllDone(files)
	ebbtest.Check(t, os.Remove(files[1].Output))
	if p := y.expectAllDone(files); p.Sent != 1 {
		t.Errorf("the job of a missing output was sent %d times", p.Sent)
	}
}

func TestAStreamThatWouldDropJobsIsRefused(t *testing.T) {
	y := newYard(t)
	y.createStream(jetstream.InterestPolicy)
	_, err := Submit(t.Context(), y.conn, y.rt, model, y.files(1), nil)
	ebbtest.Says(t, err, "work-queue retention")
}

func TestCallsThatSeeTheSameStateQueueAJobOnce(t *testing.T) {
	y := newYard(t)
	s := &submission{queue: ebbtest.Must(openQueue(t.Context(), y.conn)), rt: y.rt, model: model, read: readArrays}
	f := y.file(0, 3)
	for range 2 {
		ebbtest.Check(t, s.send(t.Context(), &task{File: f, id: ebbtest.Must(jobID(model, f.Input))}, 0))
	}
	if queued := ebbtest.Must(s.stream.Info(t.Context())).State.Msgs; queued != 1 || s.Sent != 1 {
		t.Errorf("%d jobs are queued, and %d were counted", queued, s.Sent)
	}
	ebbtest.Check(t, s.stream.Purge(t.Context())) // the server still remembers the message's id
	w, _ := y.worker(ebb.MiB)
	y.start(w)
	y.expectAllDone([]File{f})
}

func TestCallsWithTheSameFilesAllSucceed(t *testing.T) {
	y := newYard(t)
	y.lease = 2 * time.Second
	for range 2 {
		w, _ := y.worker(16 * ebb.MiB)
		y.start(w)
	}
	var calls sync.WaitGroup
	inputs := y.files(8)
	for call := range 4 {
		var files []File
		for _, f := range inputs {
			files = append(files, File{f.Input, fmt.Sprint(f.Output, call/2)}) // two calls share each output
		}
		calls.Go(func() { y.expectAllDone(files) })
	}
	calls.Wait()
}

// A proxy stands between clients and a server, and may change or drop what they send.
type proxy struct {
	url string
	// Connections with a number below silentBelow carry nothing, and stay open.
	connections, silentBelow atomic.Int64
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func startProxy(t *testing.T, serverURL string, change func([]byte) []byte) *proxy {
	listener := ebbtest.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	p := &proxy{url: "nats://" + listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", strings.TrimPrefix(serverURL, "nats://"))
			if err != nil {
				client.Close()
				continue
			}
			number := p.connections.Add(1) - 1
			relay := func(to, from net.Conn) {
				defer to.Close()
				_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
					if number < p.silentBelow.Load() {
						return len(data), nil
					}
					return to.Write(change(data))
				}), from)
			}
			go relay(server, client)
			go relay(client, server)
		}
	}()
	return p
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	options := nats.GetDefaultOptions()
	for _, set := range ConnectOptions() {
		ebbtest.Check(t, set(&options))
	}
	if noticed := options.PingInterval * time.Duration(options.MaxPingsOut+1); noticed > 15*time.Second {
		t.Errorf("silence is noticed only after %v", noticed)
	}
	direct := natstest.Start(t).URL
	p := startProxy(t, direct, bytes.Clone)
	far := yardAt(t, p.url, append(ConnectOptions(), nats.PingInterval(options.PingInterval/10))...)
	w, _ := far.worker(16 * ebb.MiB)
	p.silentBelow.Store(p.connections.Load())
	far.start(w)
	y := yardAt(t, direct)
	y.expectAllDone(y.files(2))
}

// startReplicated starts a cluster whose stream and stores have a replica on each member.
func startReplicated(t *testing.T) []*natstest.Server {
	if testing.Short() {
		t.Skip("a cluster takes seconds to start")
	}
	members := natstest.StartCluster(t)
	js := ebbtest.Must(jetstream.New(yardAt(t, members[0].URL).conn))
	ebbtest.Eventually(t, "the cluster takes the streams", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second) // it does not answer until it has a leader
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{subjectPrefix + ">"}, Retention: jetstream.WorkQueuePolicy, Replicas: 3})
		for _, bucket := range []string{inputsBucket, resultsBucket} {
			if err == nil {
				_, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Replicas: 3})
			}
		}
		return err == nil
	})
	return members
}

func TestReplicasThatAreBehindLoseNoJob(t *testing.T) {
	members := startReplicated(t)
	// Every read that a replica may answer goes to one that has nothing yet.
	var staleReads atomic.Int64
	replica := yardAt(t, members[1].URL).conn
	ebbtest.Must(replica.Subscribe("$ST.ALE.DIRECT.GET.>", func(m *nats.Msg) {
		staleReads.Add(1)
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}, "Description": {"Message Not Found"}}})
	}))
	ebbtest.Check(t, replica.Flush())
	p := startProxy(t, members[1].URL, func(data []byte) []byte {
		return bytes.ReplaceAll(data, []byte("$JS.API.DIRECT.GET"), []byte("$ST.ALE.DIRECT.GET"))
	})
	y := yardAt(t, p.url)
	w, _ := y.worker(16 * ebb.MiB)
	y.start(w)
	if p := y.expectAllDone(y.files(6)); p.Sent != 6 || staleReads.Load() == 0 {
		t.Errorf("%d jobs were sent, with %d stale reads", p.Sent, staleReads.Load())
	}
}
