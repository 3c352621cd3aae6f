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
	// A body may be this many budgets long, since text is longer than the numbers that it spells.
	mostBudgets = 16
	// statusGone is what logs and metrics say of a client that left, as nginx's do.
	statusGone = 499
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
			status = statusGone
		}
	}
	took := time.Since(began)
	s.metrics.observe(v.Name, status, took)
	s.Logger.Log(r.Context(), level, "infer", append(details, "status", status, "took", took)...)
	if err != nil && replying {
		panic(http.ErrAbortHandler) // so that a part of a reply cannot pass for all of it
	} else if err != nil {
		s.refuse(w, r, status, err)
	}
}

// answer holds a place in the queue and the request's memory until the reply is sent.
func (s *server) answer(w http.ResponseWriter, r *http.Request, v *service.Service) (replying bool, err error) {
	defer s.inFlight.Add(-1)
	if s.inFlight.Add(1) > int64(s.Queue) {
		return false, fmt.Errorf("%w, with %d requests", errQueueFull, s.Queue)
	}
	control := http.NewResponseController(w)
	_ = errors.Join(control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})) // the server's would count the queue
	body, err := s.open(r, control, v.Budget)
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
	if w.Header().Set("Content-Type", "application/json"); head >= 0 {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", fmt.Sprint(size))
		w.Header().Set(oip.HeadLength, fmt.Sprint(head))
	}
	out := &paced{move: w.Write, deadline: control.SetWriteDeadline, left: s.Timeout}
	if err := reply.Write(out); err != nil {
		return true, err
	}
	_ = control.SetWriteDeadline(time.Now().Add(out.left)) // for what the server has buffered
	return true, nil
}

func (s *server) open(r *http.Request, control *http.ResponseController, budget int64) (body oip.Body, err error) {
	most := mostBudgets * min(budget, 1<<58)
	if r.ContentLength > most {
		return body, &http.MaxBytesError{Limit: most}
	}
	body = oip.Body{Reader: &paced{move: r.Body.Read, deadline: control.SetReadDeadline, left: s.Timeout}, Head: -1, Size: r.ContentLength}
	if text := r.Header.Get(oip.HeadLength); text != "" {
		if body.Head, err = strconv.ParseInt(text, 10, 64); err != nil || body.Head <= 0 {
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
	body.Reader = http.MaxBytesReader(nil, io.NopCloser(body.Reader), most)
	return body, err
}

// A paced reader or writer fails once it has been blocked for some time in all.
type paced struct {
	move     func([]byte) (int, error)
	deadline func(time.Time) error
	left     time.Duration
}

func (p *paced) Write(data []byte) (int, error) { return p.Read(data) }

func (p *paced) Read(data []byte) (int, error) {
	began := time.Now()
	_ = p.deadline(began.Add(p.left)) // a wrapped ResponseWriter may have none
	n, err := p.move(data)
	if p.left -= time.Since(began); errors.Is(err, os.ErrDeadlineExceeded) {
		return n, fmt.Errorf("the client is too slow: %w", os.ErrDeadlineExceeded)
	}
	_ = p.deadline(time.Time{}) // the time in the queue is not the client's
	return n, err
}

func statusOf(err error) int {
	_, long := errors.AsType[*http.MaxBytesError](err)
	switch {
	case long || errors.Is(err, ebb.ErrTooLarge):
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

// refuse answers at once, and then reads the rest of the body: many clients send all of it
// before they listen, and would see only a broken connection.
func (s *server) refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
	control, deadline := http.NewResponseController(w), time.Now().Add(s.Timeout)
	lingers := errors.Join(control.EnableFullDuplex(), control.SetWriteDeadline(deadline)) == nil
	writeJSON(w, status, map[string]string{"error": err.Error()})
	if lingers && status != http.StatusRequestTimeout && errors.Join(control.Flush(), control.SetReadDeadline(deadline)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}
