package serve

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/sys/socket"
	"github.com/ebb/ebb/mem"
	"github.com/ebb/ebb/serve/internal/service"
	"github.com/ebb/ebb/serve/internal/textapi"
	"github.com/ebb/ebb/text"
)

const (
	// A body may be this many times as long as the budget, because numbers take more bytes as text.
	maxBodyBudgets = 16
	// statusClientClosed is the status that logs and metrics record, as nginx does, when the client has disconnected.
	statusClientClosed = 499
)

var (
	errQueueFull = errors.New("the queue is full")
	errEncoding  = errors.New("only gzip and deflate are supported")
)

// An exchange is one request that runs a model.
type exchange struct {
	w     http.ResponseWriter
	scope *ebb.Scope
	body  oip.Body
	// model is the name for the log and the metrics. It is empty until the request has named a model that exists.
	model string
}

// A runner reads a request, runs it, sets the reply's headers, and returns what writes the reply's body.
type runner func(*exchange) (write func(io.Writer) error, err error)

func (s *server) infer(w http.ResponseWriter, r *http.Request, v *service.Service) {
	s.handle(&exchange{w: w, model: v.Name}, r, func(x *exchange) (func(io.Writer) error, error) {
		reply, err := v.Infer(x.scope, x.body)
		if err != nil {
			return nil, err
		}
		reply.Strict = reply.Strict || s.StrictJSON
		head, size, err := reply.Sizes()
		if err == nil && head >= 0 {
			w.Header().Set("Content-Type", "application/octet-stream")
			w.Header().Set("Content-Length", fmt.Sprint(size))
			w.Header().Set(oip.HeadLength, fmt.Sprint(head))
		}
		return reply.Write, err
	})
}

// handle answers a request that runs a model, and records it in the log and the metrics.
func (s *server) handle(x *exchange, r *http.Request, work runner) {
	began, status, level := time.Now(), http.StatusOK, slog.LevelInfo
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	endWatch := socket.Watch(r, cancel)
	replying, err := s.answer(ctx, x, r, work)
	endWatch()
	details := []any{"model", x.model}
	if err != nil {
		status, level, details = statusOf(err), slog.LevelWarn, append(details, "error", err.Error())
		if ctx.Err() != nil && status != http.StatusRequestTimeout {
			status = statusClientClosed
		}
	}
	took := time.Since(began)
	s.metrics.observe(x.model, status, took)
	s.activity.record(x.model, status, took, err)
	s.Logger.Log(r.Context(), level, "infer", append(details, "status", status, "took", took)...)
	if err != nil && replying {
		panic(http.ErrAbortHandler) // break the connection, so that a partial reply cannot be taken for a whole one
	} else if err != nil {
		s.refuse(x.w, r, status, err)
	}
}

// answer runs a request and sends the reply. Until then it holds a place in the queue and the
// request's memory. Replying reports whether some of the reply may have been written.
func (s *server) answer(ctx context.Context, x *exchange, r *http.Request, work runner) (replying bool, err error) {
	defer s.inFlight.Add(-1)
	inFlight := s.inFlight.Add(1)
	if inFlight > int64(s.Queue) {
		return false, fmt.Errorf("%w, with %d requests", errQueueFull, s.Queue)
	}
	control := http.NewResponseController(x.w)
	// Clear the http.Server's deadlines, which would count the time spent waiting for memory.
	_ = errors.Join(control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{}))
	x.body, err = s.openBody(r, control)
	if err != nil {
		return false, err
	}
	x.scope = s.rt.Scope(ctx)
	defer x.scope.Close() // its errors have all been returned
	(*run.Scope)(x.scope).MarkRemote()
	defer s.activity.track(x)()
	x.w.Header().Set("Content-Type", "application/json")
	write, err := work(x)
	if err != nil {
		return false, err
	}
	out := &timedIO{transfer: x.w.Write, deadline: control.SetWriteDeadline, left: s.Timeout}
	if err := write(out); err != nil {
		return true, err
	}
	_ = control.SetWriteDeadline(time.Now().Add(out.left)) // for the bytes that net/http has yet to flush
	return true, nil
}

// openBody wraps a request's body in its time limit, its decompression and its size limit.
func (s *server) openBody(r *http.Request, control *http.ResponseController) (body oip.Body, err error) {
	limit := maxBodyBudgets * min(s.budget, 1<<58)
	if r.ContentLength > limit {
		return body, &http.MaxBytesError{Limit: limit}
	}
	body = oip.Body{Reader: &timedIO{transfer: r.Body.Read, deadline: control.SetReadDeadline, left: s.Timeout}, Head: -1, Size: r.ContentLength}
	if length := r.Header.Get(oip.HeadLength); length != "" {
		body.Head, err = strconv.ParseInt(length, 10, 64)
		if err != nil || body.Head < 0 {
			return body, fmt.Errorf("the header %s should be a number of bytes, not %.40q", oip.HeadLength, length)
		}
	}
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		body.Reader, err = gzip.NewReader(body.Reader)
	case "deflate":
		body.Reader, err = zlib.NewReader(body.Reader)
	default:
		err = fmt.Errorf("the body is encoded as %.40q, and %w", encoding, errEncoding)
	}
	if _, plain := body.Reader.(*timedIO); !plain && body.Head == 0 {
		body.Size = -1 // the shape cannot be told from a compressed length
	}
	body.Reader = http.MaxBytesReader(nil, io.NopCloser(body.Reader), limit)
	return body, err
}

// A timedIO is a reader or a writer that fails once the total time it has been blocked passes a limit.
type timedIO struct {
	transfer func([]byte) (int, error)
	deadline func(time.Time) error
	left     time.Duration
}

func (p *timedIO) Write(data []byte) (int, error) { return p.Read(data) }

func (p *timedIO) Read(data []byte) (int, error) {
	began := time.Now()
	_ = p.deadline(began.Add(p.left)) // a wrapped ResponseWriter may not support deadlines
	n, err := p.transfer(data)
	p.left -= time.Since(began)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, fmt.Errorf("the client is too slow: %w", os.ErrDeadlineExceeded)
	}
	_ = p.deadline(time.Time{}) // time between calls is the server's, and must not count
	return n, err
}

func statusOf(err error) int {
	_, tooLong := errors.AsType[*http.MaxBytesError](err)
	switch {
	case errors.Is(err, textapi.ErrNoModel):
		return http.StatusNotFound
	case tooLong || errors.Is(err, text.ErrTooLong) || errors.Is(err, ebb.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ebb.ErrBusy) || errors.Is(err, mem.ErrRefused) || errors.Is(err, errQueueFull) || errors.Is(err, ebb.ErrClosed) || errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout
	case errors.Is(err, errEncoding):
		return http.StatusUnsupportedMediaType
	case service.IsServerFault(err):
		return http.StatusInternalServerError
	}
	return http.StatusBadRequest
}

// refuse sends an error at once, and then discards the rest of the body. Many clients send the
// whole body before they read the reply, and would otherwise see only a broken connection.
func (s *server) refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
	control, deadline := http.NewResponseController(w), time.Now().Add(s.Timeout)
	canDrain := errors.Join(control.EnableFullDuplex(), control.SetWriteDeadline(deadline)) == nil
	writeJSON(w, status, errorBody(r, status, err))
	if canDrain && status != http.StatusRequestTimeout && errors.Join(control.Flush(), control.SetReadDeadline(deadline)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}
