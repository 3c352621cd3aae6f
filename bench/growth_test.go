package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/host"
)

// growthDirVariable is set in a child process of measureGrowth, and names the directory that it shares with its parent.
const growthDirVariable = "EBB_GROWTH_DIR"

// A growthJob is work whose time and memory should grow no faster than its size.
type growthJob struct {
	size   int // the smaller of the two sizes
	budget int64
	// write, if set, puts the job's files in dir. It runs in the parent process, so it is not measured.
	write func(b *testing.B, dir string, size int)
	// run does the job once, in a child process. The runtime has the budget, and s is a scope of it.
	run func(b *testing.B, rt *ebb.Runtime, s *ebb.Scope, dir string, size int)
}

// growthResult is what a child process reports.
type growthResult struct {
	Elapsed      time.Duration
	PeakResident int64
}

// measureGrowth runs a job at one and ten times its size. It reports the time, the resident peak, and how far
// that peak is over the budget (negative if it is under). A process's resident peak never falls, so each run
// has a child process, in which the calling benchmark starts again. Keep costly setup in job.write.
func measureGrowth(b *testing.B, job growthJob) {
	b.Helper()
	for _, size := range []int{job.size, 10 * job.size} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			if dir := os.Getenv(growthDirVariable); dir != "" {
				job.runInChild(b, dir, size)
				return
			}
			dir := b.TempDir()
			if job.write != nil {
				job.write(b, dir, size)
			}
			var elapsed time.Duration
			var peak int64
			for b.Loop() {
				result := startChild(b, dir)
				elapsed, peak = elapsed+result.Elapsed, max(peak, result.PeakResident)
			}
			b.ReportMetric(float64(elapsed.Nanoseconds())/float64(b.N), "ns/op")
			if peak > 0 { // not every system reports it
				b.ReportMetric(float64(peak)/float64(ebb.MiB), "resident-MiB")
				b.ReportMetric(float64(peak-job.budget)/float64(ebb.MiB), "over-budget-MiB")
			}
		})
	}
}

func growthResultFile(dir string) string { return filepath.Join(dir, "growth-result.json") }

// startChild runs only the current benchmark in a new process, and waits for its result.
func startChild(b *testing.B, dir string) (result growthResult) {
	b.Helper()
	self, err := os.Executable()
	check(b, err)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(b.Name()), "/", "$/^") + "$"
	child := exec.CommandContext(b.Context(), self, "-test.run=^$", "-test.benchtime=1x", "-test.bench="+pattern, "-model="+*modelFile, "-inputs="+*inputsFile)
	child.Env = append(os.Environ(), growthDirVariable+"="+dir)
	if output, err := child.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	data, err := os.ReadFile(growthResultFile(dir))
	check(b, err)
	check(b, json.Unmarshal(data, &result))
	return result
}

func (job growthJob) runInChild(b *testing.B, dir string, size int) {
	b.Helper()
	rt, s := newScope(b, ebb.WithBudget(job.budget))
	began := time.Now()
	job.run(b, rt, s, dir, size)
	check(b, s.Wait())
	data, err := json.Marshal(growthResult{time.Since(began), host.PeakResident()})
	check(b, err)
	check(b, os.WriteFile(growthResultFile(dir), data, 0o600))
}
