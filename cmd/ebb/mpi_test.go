//go:build mpi && linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/rankstest"
)

// A cluster runs the command under a real mpirun.
type cluster struct{ launcher, binary string }

// A launch is one job.
type launch struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// start runs `ebb train` on a rank for each line of flags. Each writes its process ID to a file.
func (c cluster) start(t *testing.T, lines ...string) *launch {
	var args []string
	for _, line := range lines {
		args = append(append(args, ":", "-n", "1", "sh", "-c", `echo $$ >pid$PMI_RANK; exec "$@"`, "sh", c.binary, "train", "--json"), strings.Fields(line)...)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	l := &launch{Cmd: exec.CommandContext(ctx, c.launcher, args[1:]...)}
	l.Stdout, l.Stderr, l.Cancel = &l.stdout, &l.stderr, func() error { return l.Process.Signal(syscall.SIGTERM) }
	ebbtest.Check(t, l.Start())
	return l
}

func same(ranks int, line string) []string { return slices.Repeat([]string{line}, ranks) }

// train returns the one JSON object that a job prints.
func (c cluster) train(t *testing.T, ranks int, line string) (r trainResult) {
	t.Helper()
	l := c.start(t, same(ranks, line)...)
	if err := errors.Join(l.Wait(), json.Unmarshal(l.stdout.Bytes(), &r)); err != nil || r.Ranks != ranks {
		t.Fatalf("%s on %d ranks: %v\n%s%s", line, ranks, err, &l.stdout, &l.stderr)
	}
	return r
}

// fails waits for a job, which must fail and say some words just once.
func (l *launch) fails(t *testing.T, words string) {
	t.Helper()
	if err := l.Wait(); err == nil || strings.Count(l.stderr.String()+l.stdout.String(), words) != 1 {
		t.Errorf("the job should fail and say %q once, but ended with %v:\n%s%s", words, err, &l.stdout, &l.stderr)
	}
}

func TestMPI(t *testing.T) {
	c := cluster{rankstest.Launcher(t), filepath.Join(t.TempDir(), "ebb")}
	if out, err := exec.Command("go", "build", "-tags", "mpi", "-o", c.binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name, test := range map[string]func(*testing.T){
		"the losses of one process": c.testLosses, "text models": c.testTextModels,
		"errors": c.testErrors, "no library": c.testNoLibrary, "stopping and resuming": c.testStopping,
	} {
		t.Run(name, func(t *testing.T) {
			enterSchool(t)
			test(t)
		})
	}
}

// The last batch of each epoch has two examples, so one of three ranks gets none.
func (c cluster) testLosses(t *testing.T) {
	for _, flags := range []string{"--optimizer adam --clip-norm 0.5", "--accumulate 2 --momentum 0.5", "--validation-split 0.2 --batch 19 -o best.onnx"} {
		line := "m.onnx --data d.npz --batch 16 --epochs 2 --lr 0.05 " + flags
		got, want := c.train(t, 3, line), c.train(t, 1, line)
		ebbtest.Near(t, flags, got.Losses, want.Losses, 1e-5)
		if want.Best != nil {
			ebbtest.Near(t, "the validation loss", []float32{float32(*got.Best.Loss)}, []float32{float32(*want.Best.Loss)}, 1e-5)
		}
	}
}

// The texts differ in length, so each rank has its own shapes and its own number of tokens.
func (c cluster) testTextModels(t *testing.T) {
	enterTuningWorkshop(t)
	for _, line := range []string{"lm --data lines.jsonl --lora 4 --batch 5", "encoder --data rows.csv --batch 5 --clip-norm 1"} {
		line += " --optimizer sgd --momentum 0.5 --lr 0.05 --epochs 2 -o tuned" + line[:1]
		ebbtest.Near(t, line, c.train(t, 3, line).Losses, c.train(t, 1, line).Losses, 1e-4)
	}
}

func (c cluster) testErrors(t *testing.T) {
	examples := ebbtest.Must(os.ReadFile("d.npz"))
	examples[300]++
	write(t, "other.npz", examples)
	const line = "m.onnx --data d.npz "
	for other, words := range map[string]string{
		line + "--lr 0.5":           `rank 1 has "--lr: 0.5"`,
		line + "--optimizer adam":   `rank 1 has "optimizer: `,
		line + "--data other.npz":   `rank 1 has "--data: `,
		"softmax.onnx --data d.npz": `rank 1 has "the model: `,
		line + "--budget 8KiB":      "rank 1: out of memory",
	} {
		c.start(t, line, other).fails(t, words)
	}
	c.start(t, same(2, line+"-o missing/m.onnx")...).fails(t, "ebb: ")
}

func (c cluster) testNoLibrary(t *testing.T) {
	t.Setenv("EBB_MPI_PATH", t.TempDir())
	l := c.start(t, same(2, "m.onnx --data d.npz")...)
	if err := l.Wait(); err == nil || !strings.Contains(l.stderr.String(), "install MPICH") {
		t.Errorf("%v: %s", err, &l.stderr)
	}
}

func (c cluster) testStopping(t *testing.T) {
	const line = "m.onnx --data d.npz --batch 16 --optimizer adam --lr 0.001 --rank-timeout 2s "
	for signal, words := range map[syscall.Signal]string{
		syscall.SIGINT: "the same command goes on", syscall.SIGKILL: "BAD TERMINATION", syscall.SIGSTOP: "rank 1 has not answered",
	} {
		file := fmt.Sprintf("%d.safetensors", int(signal))
		l := c.start(t, same(3, line+"--steps 100000000 --checkpoint-every 10ms --checkpoint "+file)...)
		ebbtest.Eventually(t, "there is a checkpoint", func() bool {
			_, err := os.Stat(file)
			return err == nil
		})
		pid := ebbtest.Must(strconv.Atoi(strings.TrimSpace(string(ebbtest.Must(os.ReadFile("pid1"))))))
		ebbtest.Check(t, syscall.Kill(pid, signal))
		l.fails(t, words)

		steps := stepsInCheckpoint(t, file)
		more := fmt.Sprintf("%s--steps %d", line, steps+4)
		ebbtest.Near(t, "after "+signal.String(), c.train(t, 2, more+" --checkpoint "+file).Losses, c.train(t, 1, more).Losses[steps:], 1e-4)
	}
}

func stepsInCheckpoint(t *testing.T, file string) int {
	contents, err := os.ReadFile(file)
	ebbtest.Check(t, err)
	header := ebbtest.Must(safetensors.Read(bytes.NewReader(contents), int64(len(contents))))
	return ebbtest.Must(strconv.Atoi(header.Metadata["ebb.steps"]))
}
