// Package natstest runs a real NATS server inside a test, with inputs for it to carry.
package natstest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// Server is a server with JetStream, on a loopback port.
type Server struct {
	URL     string
	options server.Options
	running *server.Server
}

// Start starts a server, which stops with the test.
func Start(t *testing.T) *Server {
	s := &Server{options: server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true}}
	s.Resume(t)
	t.Cleanup(s.Stop)
	s.URL, s.options.Port = s.running.ClientURL(), s.running.Addr().(*net.TCPAddr).Port
	return s
}

// Stop stops the server, and keeps its files.
func (s *Server) Stop() {
	s.running.Shutdown()
	s.running.WaitForShutdown()
}

// Resume starts a stopped server again.
func (s *Server) Resume(t *testing.T) {
	s.running = ebbtest.Must(server.NewServer(s.options.Clone()))
	if s.running.Start(); !s.running.ReadyForConnections(time.Minute) {
		t.Fatal("the NATS server did not start")
	}
}

// WriteJob writes the inputs of the counting model: some elements that are all n, and its trips.
func WriteJob(t *testing.T, dir string, n, elements, trips int) string {
	var file bytes.Buffer
	archive := npy.NewArchive(&file)
	ebbtest.Check(t, errors.Join(archive.Add("x0", tensor.Vector(slices.Repeat([]float64{float64(n)}, elements)...)), archive.Add("x1", tensor.Scalar(int32(trips))), archive.Close()))
	return ebbtest.Write(t, filepath.Join(dir, fmt.Sprint(n, ".npz")), file.Bytes())
}

// CheckResult fails the test unless a file holds the answer to such a job.
func CheckResult(t *testing.T, file string, n, elements, trips int) {
	t.Helper()
	f, err := npy.Open(file)
	ebbtest.Check(t, err)
	defer f.Close()
	got := make([]float32, f.Arrays[0].Shape.Len())
	if err := f.Arrays[0].Read(tensor.Raw(got), tensor.Float32); err != nil || !slices.Equal(got, slices.Repeat([]float32{float32(n + trips)}, elements)) {
		t.Errorf("%s is wrong, with error %v", file, err)
	}
}
