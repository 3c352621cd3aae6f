package lesson

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/host"
)

// A log writes each step to a file, and prints a summary of each epoch.
type log struct {
	rt    *ebb.Runtime
	file  *os.File
	began time.Time
	sum   float32
	steps int
}

func openLog(file string, rt *ebb.Runtime) (*log, error) {
	f, err := os.Create(cmp.Or(file, os.DevNull))
	if err == nil {
		_, err = fmt.Fprintln(f, "step,loss,peak_tensor_bytes,resident_bytes")
	}
	return &log{rt: rt, file: f, began: time.Now()}, err
}

func (l *log) step(step int, loss float32) {
	l.sum, l.steps = l.sum+loss, l.steps+1
	fmt.Fprintf(l.file, "%d,%g,%d,%d\n", step, loss, l.rt.Stats().Peak, host.Resident())
}

func (l *log) summary(epoch float64) {
	fmt.Printf("epoch %.3g: loss %.4f, %.1f s, tensors peak at %.1f MiB, the process has %.1f MiB\n",
		epoch, l.sum/float32(l.steps), time.Since(l.began).Seconds(), float64(l.rt.Stats().Peak)/ebb.MiB, float64(host.Resident())/ebb.MiB)
	l.began, l.sum, l.steps = time.Now(), 0, 0
}

func (l *log) close() { _ = l.file.Close() }
