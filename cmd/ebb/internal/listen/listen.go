// Package listen runs an HTTP server whose connections take little memory outside the budget.
package listen

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ebb/ebb/serve"
)

const (
	// The server accepts this many connections more than the queue holds, for refused requests,
	// health checks and idle clients. Further ones wait in the kernel's backlog.
	spareConnections = 64
	maxHeaderBytes   = 8 << 10
)

// Config describes a server.
type Config struct {
	Address string
	// Certificate and Key, if set, are the files for TLS.
	Certificate, Key string
	// Queue is how many requests the handler holds, and Timeout how long a client may be silent.
	Queue   int
	Timeout time.Duration
	Logger  *slog.Logger
}

// Serve serves until ctx ends, and then finishes the requests under way.
func Serve(ctx context.Context, config Config, handler http.Handler) error {
	open := make(chan struct{}, config.Queue+spareConnections)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if len(open) > config.Queue+spareConnections/2 { // idle connections must not crowd out new ones
				w.Header().Set("Connection", "close")
			}
			handler.ServeHTTP(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				select { // the server accepts no more until this returns
				case open <- struct{}{}:
				case <-ctx.Done():
				}
			case http.StateClosed:
				select {
				case <-open:
				case <-ctx.Done():
				}
			}
		},
		// The handler sets its own deadlines for an inference.
		ReadTimeout: config.Timeout, WriteTimeout: config.Timeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
	}
	listener, err := net.Listen("tcp", config.Address)
	if err != nil {
		return err
	}
	defer listener.Close()
	scheme, accepting := "http", serve.ConfigureServer(server, listener)
	if config.Certificate != "" {
		certificate, err := tls.LoadX509KeyPair(config.Certificate, config.Key)
		if err != nil {
			return fmt.Errorf("cannot use %s and %s: %w", config.Certificate, config.Key, err)
		}
		// HTTP/2 is not offered: it buffers the bodies of waiting requests on the Go heap.
		scheme, accepting = "https", tls.NewListener(accepting, &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12})
	}
	config.Logger.Info("listening", "url", fmt.Sprintf("%s://%v", scheme, listener.Addr()))
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(accepting) }()
	select {
	case err = <-failed:
		return err
	case <-ctx.Done():
	}
	config.Logger.Info("draining")
	err = server.Shutdown(context.WithoutCancel(ctx))
	<-failed //nolint:errcheck // it is ErrServerClosed
	return err
}
