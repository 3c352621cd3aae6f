package jobs

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/internal/testing/natstest"
)

const model = "count v1.2*"

type yard struct {
	*testing.T
	conn  *nats.Conn
	rt    *ebb.Runtime
	dir   string
	lease time.Duration
}

func newYard(t *testing.T) *yard { return yardAt(t, natstest.Start(t).URL) }

func yardAt(t *testing.T, url string, options ...nats.Option) *yard {
	y := &yard{T: t, conn: ebbtest.Must(nats.Connect(url, options...)), dir: t.TempDir()}
	t.Cleanup(y.conn.Close)
	y.rt, _ = ebbtest.Open(t, 64*ebb.MiB)
	return y
}

func (y *yard) worker(budget int64) (*Worker, *ebb.Scope) {
	rt, s := ebbtest.Open(y, budget)
	models := map[string]*ebb.Model{model: ebbtest.Load(y, rt, graphtest.Counting())}
	return ebbtest.Must(NewWorker(y.Context(), y.conn, rt, models, Config{Lease: y.lease, Logger: slog.New(slog.DiscardHandler)})), s
}

func (y *yard) start(w *Worker) {
	ended := make(chan error)
	go func() { ended <- w.Run(y.Context()) }()
	y.Cleanup(func() { ebbtest.Check(y, <-ended) })
}

func (y *yard) file(n, elements int) File {
	input := natstest.WriteJob(y.T, y.dir, n, elements, 2)
	return File{input, input + ".out"}
}

func (y *yard) submit(files ...File) Progress {
	return ebbtest.Must(Submit(y.Context(), y.conn, y.rt, model, files, nil))
}

// leave sends jobs, and does not wait for them.
func (y *yard) leave(files ...File) {
	ctx, stop := context.WithCancel(y.Context())
	defer stop()
	_, err := Submit(ctx, y.conn, y.rt, model, files, func(p Progress) {
		if p.Sent == len(files) {
			stop()
		}
	})
	if !errors.Is(err, context.Canceled) {
		y.Fatal(err)
	}
}

func TestASecondSubmitSendsOnlyWhatIsMissing(t *testing.T) {
	y, sizes := newYard(t), []int{3, 300_000, 0, 40_000}
	var files []File
	for n, elements := range sizes {
		files = append(files, y.file(n, elements))
	}
	y.leave(files[:2]...)
	w, _ := y.worker(16 * ebb.MiB)
	y.start(w)
	for _, want := range []int{2, 1} {
		if p := y.submit(files...); p.Sent != want || p.Done != len(files) || p.Failures != nil {
			t.Fatalf("got %+v, want %d sent", p, want)
		}
		for n, f := range files {
			natstest.CheckResult(t, f.Output, n, sizes[n], 2)
		}
		ebbtest.Check(t, os.Remove(files[1].Output))
	}
	ebbtest.Eventually(t, "the server keeps no tensors", func() bool {
		return ebbtest.Must(w.queue.inputs.Status(t.Context())).Size()+ebbtest.Must(w.queue.results.Status(t.Context())).Size() < 8*ebb.KiB
	})
}

func TestAConsumersNameHasNoPercentSignUnlessTheFirstReleaseMadeIt(t *testing.T) {
	for _, earlier := range []bool{false, true} {
		y := newYard(t)
		f := y.file(0, 3)
		y.leave(f)
		if earlier {
			stream := ebbtest.Must(openQueue(t.Context(), y.conn)).stream
			ebbtest.Must(stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: subjectToken(model), FilterSubject: subject(model, "*")}))
		}
		w, _ := y.worker(16 * ebb.MiB)
		if name := w.sources[0].consumer.CachedInfo().Name; strings.Contains(name, "%") != earlier {
			t.Errorf("with an earlier consumer: %v, the worker's is called %s", earlier, name)
		}
		y.start(w)
		y.submit(f)
		natstest.CheckResult(t, f.Output, 0, 3, 2)
	}
}

func TestAJobThatAlwaysFailsIsReported(t *testing.T) {
	y := newYard(t)
	y.lease = 2 * time.Second // a job that is handed back waits an eighth of it
	w, _ := y.worker(ebb.MiB)
	deadly := y.file(0, 1)
	y.leave(deadly)
	for range maxAttempts { // as if it killed each worker that took it
		ebbtest.Check(t, ebbtest.Must(w.sources[0].consumer.Next()).Nak())
	}
	y.start(w)
	for want, f := range map[string]File{
		"none finished": deadly, "the budget is too small": y.file(1, 400_000),
		"bad.npy": {ebbtest.Write(t, y.dir+"/bad.npy", "no array"), y.dir + "/bad.npz"},
	} {
		p := y.submit(f, y.file(2, 1))
		ebbtest.Says(t, errors.Join(p.Failures...), want)
		if p.Done != 1 {
			t.Errorf("got %+v", p)
		}
	}
}

func TestALateSecondTryLeavesTheResultAlone(t *testing.T) {
	y := newYard(t)
	w, _ := y.worker(16 * ebb.MiB)
	for n, elements := range []int{3, 300_000} { // with its inputs in the message, and in the store
		f, from := y.file(n, elements), w.sources[0]
		y.leave(f)
		late := ebbtest.Must(from.consumer.Next())
		ebbtest.Check(t, late.Nak())
		first := &job{Worker: w, source: from, Msg: ebbtest.Must(from.consumer.Next())}
		first.do(t.Context())
		want := ebbtest.Must(w.queue.results.GetInfo(t.Context(), first.id()))
		(&job{Worker: w, source: from, Msg: late}).do(t.Context())
		if got := ebbtest.Must(w.queue.results.GetInfo(t.Context(), first.id())); got.NUID != want.NUID {
			t.Fatalf("the result of %d elements was replaced by one with headers %v", elements, got.Headers)
		}
		y.submit(f)
		natstest.CheckResult(t, f.Output, n, elements, 2)
	}
}

func TestAWorkerWithNoRoomLeavesTheJobForOthers(t *testing.T) {
	y := newYard(t)
	w, s := y.worker(ebb.MiB)
	ballast := ebb.Full[uint8](s, 0, 900*ebb.KiB)
	ebbtest.Check(t, ballast.Err())
	y.start(w)
	f := y.file(0, 50_000)
	y.leave(f)
	time.Sleep(4 * pollInterval)
	if info := ebbtest.Must(ebbtest.Must(w.queue.findConsumer(t.Context(), model)).Info(t.Context())); info.Delivered.Consumer != 0 {
		t.Errorf("the job was taken: %+v", info)
	}
	ballast.Release()
	y.submit(f)
	natstest.CheckResult(t, f.Output, 0, 50_000, 2)
}

// The bytes of format 1 must be read for good.
func TestAJobOfFormat1IsRun(t *testing.T) {
	y := newYard(t)
	w, _ := y.worker(ebb.MiB)
	y.start(w)
	const body = `{"inputs":[{"name":"x0","datatype":"FP32","shape":[1],"data":[5]},{"name":"x1","datatype":"INT64","shape":[],"data":[2]}]}`
	ebbtest.Must(w.queue.js.PublishMsg(t.Context(), &nats.Msg{Subject: "ebb.jobs.count+v1%2E2%2A.mine", Header: nats.Header{"Ebb-Format": {"1"}}, Data: []byte(body)}))
	results := ebbtest.Must(w.queue.js.ObjectStore(t.Context(), "ebb-results"))
	ebbtest.Eventually(t, "the result is stored", func() bool {
		got, _ := results.GetString(t.Context(), "mine")
		return got == `{"model_name":"count v1.2*","model_version":"1","outputs":[{"name":"y0","datatype":"FP32","shape":[1],"data":[7]}]}`
	})
}

func TestAWorkerOutlastsTheLossOfTheQueue(t *testing.T) {
	y := newYard(t)
	w, _ := y.worker(ebb.MiB)
	ebbtest.Check(t, w.queue.js.DeleteStream(t.Context(), streamName))
	y.start(w)
	f := y.file(0, 3)
	y.submit(f)
	natstest.CheckResult(t, f.Output, 0, 3, 2)
}
