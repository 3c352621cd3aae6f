//go:build unix

package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/internal/testing/natstest"
)

type process struct {
	*exec.Cmd
	t   *testing.T
	log string
}

func spawn(t *testing.T, line string) *process {
	p := &process{exec.Command(ebbtest.Must(os.Executable()), strings.Fields(line)...), t, filepath.Join(t.TempDir(), "log")}
	log := ebbtest.Must(os.Create(p.log))
	defer log.Close()
	p.Env, p.Stderr, p.Stdout = append(os.Environ(), beTheCommand+"=1"), log, log
	ebbtest.Check(t, p.Start())
	t.Cleanup(func() {
		_ = p.Process.Kill()
		_ = p.Wait()
		if t.Failed() {
			t.Logf("ebb %s:\n%s", line, ebbtest.Must(os.ReadFile(p.log)))
		}
	})
	return p
}

// says waits for a pattern in the log, and returns its last group.
func (p *process) says(pattern string) string {
	var found []string
	ebbtest.Eventually(p.t, "it logs "+pattern, func() bool {
		found = regexp.MustCompile(pattern).FindStringSubmatch(string(ebbtest.Must(os.ReadFile(p.log))))
		return found != nil
	})
	return found[len(found)-1]
}

func awaitWork(t *testing.T, client *http.Client, url string) {
	ebbtest.Eventually(t, "it is at work", func() bool {
		r := ebbtest.Must(http.NewRequest(http.MethodGet, url+"/status", nil))
		r.Header.Set("Authorization", "Bearer secret")
		reply := ebbtest.Must(client.Do(r))
		defer reply.Body.Close()
		return regexp.MustCompile(`"activations":[1-9]`).Match(ebbtest.Must(io.ReadAll(reply.Body)))
	})
}

func TestSIGTERMDrainsAServerWithTLSAndAToken(t *testing.T) {
	t.Chdir(t.TempDir())
	lender := httptest.NewTLSServer(nil) // of a certificate, and a client that trusts it
	defer lender.Close()
	pair := lender.TLS.Certificates[0]
	write(t, "cert", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))
	write(t, "key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: ebbtest.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))}))
	write(t, "token", []byte("\ufeffsecret\r\n"))
	write(t, "models/any.onnx", graphtest.Echo(ebb.Float32))
	server := spawn(t, "serve echo=models --addr 127.0.0.1:0 --tls-cert cert --tls-key key --token-file token")
	url := server.says(`url=(https://\S+)`)

	body, sender := io.Pipe()
	r := ebbtest.Must(http.NewRequest(http.MethodPost, url+"/v2/models/echo/infer", body))
	r.Header.Set("Authorization", "Bearer secret")
	answered := make(chan string, 1)
	go func() {
		reply := ebbtest.Must(lender.Client().Do(r))
		defer reply.Body.Close()
		answered <- string(ebbtest.Must(io.ReadAll(reply.Body)))
	}()
	fmt.Fprint(sender, `{"inputs":[{"name":"x0","datatype":"FP32","shape":[2],"data":[1,`)
	awaitWork(t, lender.Client(), url)
	ebbtest.Check(t, server.Process.Signal(syscall.SIGTERM))
	server.says("draining")
	fmt.Fprint(sender, "2]}]}")
	sender.Close()
	if got := <-answered; !strings.Contains(got, `"data":[1,2]`) {
		t.Errorf("got %s", got)
	}
	ebbtest.Check(t, server.Wait())
}

func TestTheServerSaysThatItDoesNotScaleInputs(t *testing.T) {
	enterPostOffice(t)
	figures(t, trainParcels+"--scale grams --missing mean -o tuned.onnx")
	spawn(t, "serve tuned.onnx --addr 127.0.0.1:0").says("tuned was trained on scaled inputs")
}

func TestARequestChoosesAnAdapterAsItsModel(t *testing.T) {
	enterTuningWorkshop(t)
	figures(t, "train lm --data lines.jsonl --lora 4 --lr 0.02 --validation-split 0.25 --epochs 6 -o adapter")
	url := spawn(t, "serve lm --adapter tuned=adapter --addr 127.0.0.1:0").says(`url=(http://\S+)`)
	for model, adapted := range map[string]bool{"lm": false, "tuned": true} {
		request := fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": "9"}], "temperature": 0, "max_tokens": 5}`, model)
		reply := ebbtest.Must(http.Post(url+"/v1/chat/completions", "application/json", strings.NewReader(request)))
		body := string(ebbtest.Must(io.ReadAll(reply.Body)))
		reply.Body.Close()
		if reply.StatusCode != http.StatusOK || strings.Contains(body, `"content":"ab"`) != adapted {
			t.Errorf("the model %s answers %s", model, body)
		}
	}
}

func TestKillingAWorkerAndRestartingNATSLosesNoJob(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds")
	}
	const jobs, elements, trips = 24, 200_000, 2000
	t.Chdir(t.TempDir())
	write(t, "count.onnx", graphtest.Counting())
	inputs, broker := t.TempDir(), natstest.Start(t)
	for n := range jobs {
		natstest.WriteJob(t, inputs, n, elements, trips)
	}
	var workers []*process
	for range 3 {
		workers = append(workers, spawn(t, "serve count.onnx --threads 1 --budget 16MiB --lease 1s --addr 127.0.0.1:0 --nats "+broker.URL))
	}
	victim := workers[0].says(`url=(http://\S+)`)
	line := fmt.Sprint("submit count ", inputs, " -o out --nats ", broker.URL)
	submit := spawn(t, line)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	awaitWork(t, client, victim)
	ebbtest.Check(t, workers[0].Process.Kill())
	workers[1].says("outcome=done")
	broker.Stop()
	submit.says("is away") // so it had not finished
	broker.Resume(t)
	ebbtest.Check(t, submit.Wait())
	for n := range jobs {
		natstest.CheckResult(t, fmt.Sprint("out/", n, ".npz"), n, elements, trips)
	}
	if again := figures(t, line); again["sent"] != 0.0 || again["done"] != float64(jobs) {
		t.Errorf("a second run gave %v", again)
	}
	for _, w := range workers[1:] {
		ebbtest.Check(t, w.Process.Signal(syscall.SIGTERM))
		ebbtest.Check(t, w.Wait())
	}
}
