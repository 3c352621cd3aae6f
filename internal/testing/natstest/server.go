// Package natstest runs a real NATS server for a test, and makes jobs to send through it.
package natstest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// startDir is a folder inside ebb's module. It is recorded before any test can change directory.
var startDir = ebbtest.Must(os.Getwd())

// buildServer builds the module in the folder natsserver, and returns the path of the executable.
// That lies in Go's build cache, so later test runs reuse it and there is nothing to clean up.
var buildServer = sync.OnceValues(func() (string, error) {
	dir, err := runGo(startDir, "list", "-f", "{{.Dir}}", "github.com/ebb/ebb/internal/testing/natstest")
	if err != nil {
		return "", err
	}
	return runGo(filepath.Join(dir, "natsserver"), "tool", "-n", "natsserver")
})

func runGo(dir string, args ...string) (output string, err error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("building the NATS server: %v: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

// Server is a NATS server with JetStream, which runs as a child process on a loopback port.
type Server struct {
	URL string

	port, storeDir string
	clusterFlags   []string
	clusterAddress string
	process        *exec.Cmd // nil while the server is stopped
	stdin          io.Closer // closing it tells the process to shut down
}

// Start starts a server on a free port. It stops when the test ends.
func Start(t *testing.T) *Server {
	s := &Server{port: "-1", storeDir: t.TempDir()}
	t.Cleanup(s.Stop)
	s.Resume(t)
	return s
}

// StartCluster starts three servers as one cluster. It may not have elected a leader yet.
func StartCluster(t *testing.T) (members []*Server) {
	// JetStream insists on a route to another member, which the first cannot know yet.
	placeholder := ebbtest.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { placeholder.Close() })
	route := placeholder.Addr().String()
	for _, name := range []string{"a", "b", "c"} {
		s := &Server{port: "-1", storeDir: t.TempDir(), clusterFlags: []string{"-name", name, "-routes", "nats://" + route}}
		t.Cleanup(s.Stop)
		s.Resume(t)
		members = append(members, s)
		route = members[0].clusterAddress
	}
	return members
}

// Stop shuts the server down and waits for it to exit. Its files are kept.
func (s *Server) Stop() {
	if s.process == nil {
		return
	}
	_ = s.stdin.Close()
	_ = s.process.Wait() // a server that failed has said why on standard error
	s.process = nil
}

// Resume starts a stopped server again, with the same port and files.
func (s *Server) Resume(t *testing.T) {
	t.Helper()
	executable, err := buildServer()
	ebbtest.Check(t, err)
	process := exec.Command(executable, append([]string{"-port", s.port, "-store", s.storeDir}, s.clusterFlags...)...)
	process.Stderr = os.Stderr
	stdin, stdout := ebbtest.Must(process.StdinPipe()), ebbtest.Must(process.StdoutPipe())
	ebbtest.Check(t, process.Start())
	s.process, s.stdin = process, stdin
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatal("the NATS server exited before it was ready: ", err)
	}
	s.URL, s.clusterAddress, _ = strings.Cut(strings.TrimSpace(line), " ")
	s.port = ebbtest.Must(url.Parse(s.URL)).Port()
}
