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
	"github.com/ebb/ebb/serve/internal/service"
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

func (s *server) infer(w http.ResponseWriter, r *http.Request, v *service.Service) {
	began, status, level := time.Now(), http.StatusOK, slog.LevelInfo
	replying, err := s.answer(w, r, v)
	details := []any{"model", v.Name}
	if err != nil {
		status, level, details = statusOf(err), slog.LevelWarn, append(details, "error", err.Error())
		if r.Context().Err() != nil && status != http.StatusRequestTimeout {
			status = statusClientClosed
		}
	}
	took := time.Since(began)
	s.metrics.observe(v.Name, status, took)
	s.Logger.Log(r.Context(), level, "infer", append(details, "status", status, "took", took)...)
	if err != nil && replying {
		panic(http.ErrAbortHandler) // break the connection, so that a partial reply cannot be taken for a whole one
	} else if err != nil {
		s.refuse(w, r, status, err)
	}
}

// answer runs a request and sends the reply. Until then it holds a place in the queue and the
// request's memory. Replying reports whether some of the reply may have been written.
func (s *server) answer(w http.ResponseWriter, r *http.Request, v *service.Service) (replying bool, err error) {
	defer s.inFlight.Add(-1)
	inFlight := s.inFlight.Add(1)
	if inFlight > int64(s.Queue) {
		return false, fmt.Errorf("%w, with %d requests", errQueueFull, s.Queue)
	}
	control := http.NewResponseController(w)
	// Clear the http.Server's deadlines, which would count the time spent waiting for memory.
	_ = errors.Join(control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{}))
	body, err := s.openBody(r, control, v.Budget)
	if err != nil {
		return false, err
	}
	scope := s.rt.Scope(r.Context())
	defer scope.Close() // its errors have all been returned
	reply, err := v.Infer(scope, body)
	if err != nil {
		return false, err
	}
	head, size, err := reply.Sizes()
	if err != nil {
		return false, err
	}
	w.Header().Set("Content-Type", "application/json")
	if head >= 0 {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", fmt.Sprint(size))
		w.Header().Set(oip.HeadLength, fmt.Sprint(head))
	}
	out := &timedIO{transfer: w.Write, deadline: control.SetWriteDeadline, left: s.Timeout}
	if err := reply.Write(out); err != nil {
		return true, err
	}
	_ = control.SetWriteDeadline(time.Now().Add(out.left)) // for the bytes that net/http has yet to flush
	return true, nil
}

// openBody wraps a request's body in its time limit, its decompression and its size limit.
func (s *server) openBody(r *http.Request, control *http.ResponseController, budget int64) (body oip.Body, err error) {
	limit := maxBodyBudgets * min(budget, 1<<58)
	if r.ContentLength > limit {
		return body, &http.MaxBytesError{Limit: limit}
	}
	body = oip.Body{Reader: &timedIO{transfer: r.Body.Read, deadline: control.SetReadDeadline, left: s.Timeout}, Head: -1, Size: r.ContentLength}
	if text := r.Header.Get(oip.HeadLength); text != "" {
		body.Head, err = strconv.ParseInt(text, 10, 64)
		if err != nil || body.Head <= 0 {
			return body, fmt.Errorf("the header %s should be a number of bytes, not %.40q", oip.HeadLength, text)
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
	case tooLong || errors.Is(err, ebb.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ebb.ErrBusy) || errors.Is(err, errQueueFull) || errors.Is(err, ebb.ErrClosed) || errors.Is(err, context.DeadlineExceeded):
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
	writeJSON(w, status, map[string]string{"error": err.Error()})
	if canDrain && status != http.StatusRequestTimeout && errors.Join(control.Flush(), control.SetReadDeadline(deadline)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}
