package timing

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

// Profile adds up the time of each step over several runs. The runs must not overlap.
type Profile struct {
	steps map[*plan.Step]*stepTotal
}

type stepTotal struct {
	time  time.Duration
	calls int64
}

// Observe records that a step has run.
func (p *Profile) Observe(step *plan.Step, took time.Duration) {
	if p.steps == nil {
		p.Reset()
	}
	t := p.steps[step]
	if t == nil {
		t = new(stepTotal)
		p.steps[step] = t
	}
	t.time, t.calls = t.time+took, t.calls+1
}

// Reset forgets all that was observed.
func (p *Profile) Reset() { p.steps = map[*plan.Step]*stepTotal{} }

// Report is where the time of an average run goes.
type Report struct {
	ISA        string  `json:"isa"`
	Threads    int     `json:"threads"`
	PeakGFLOPS float64 `json:"peak_gflops"`
	PeakGBPS   float64 `json:"peak_gbps"`
	Millis     float64 `json:"ms"`
	// Operators has a row for each operator, and Steps one for each operator and size. The slowest come first.
	Operators []Row `json:"operators"`
	Steps     []Row `json:"steps"`
}

// Row is the total for a group of steps in one run. Bytes is the size of their operands. Flops
// counts the arithmetic in the operator's definition, whichever algorithm the kernel uses.
type Row struct {
	Name   string  `json:"name"`
	Calls  float64 `json:"calls"`
	Millis float64 `json:"ms"`
	Flops  int64   `json:"flops"`
	Bytes  int64   `json:"bytes"`
	GFLOPS float64 `json:"gflops"`
	GBPS   float64 `json:"gbps"`
}

// Report divides the observed totals by runs. It also benchmarks the machine on the given
// number of threads, or on all cores if that is 0.
func (p *Profile) Report(runs, threads int) (*Report, error) {
	isa, err := kernel.Choose()
	if err != nil {
		return nil, err
	}
	r := &Report{ISA: isa.Name, Threads: cmp.Or(threads, runtime.GOMAXPROCS(0))}
	r.Operators = p.rows(runs, func(s *plan.Step) string { return s.Name })
	r.Steps = p.rows(runs, func(s *plan.Step) string { return fmt.Sprintf("%s %s", s.Describe(), s.Shapes()) })
	for _, row := range r.Operators {
		r.Millis += row.Millis
	}
	bandwidth, err := PeakBandwidth(isa, r.Threads)
	r.PeakGFLOPS, r.PeakGBPS = PeakFlops(isa, r.Threads)/1e9, bandwidth/1e9
	return r, err
}

func (p *Profile) rows(runs int, nameOf func(*plan.Step) string) []Row {
	byName := map[string]Row{}
	for step, t := range p.steps {
		name, calls := nameOf(step), float64(t.calls)/float64(runs)
		row := byName[name]
		row.Name, row.Calls = name, row.Calls+calls
		row.Millis += t.time.Seconds() * 1e3 / float64(runs)
		row.Flops += int64(calls * float64(step.Flops))
		for _, operand := range slices.Concat(step.In, step.Out) {
			row.Bytes += int64(calls * float64(operand.Size))
		}
		nanoseconds := max(row.Millis*1e6, 1)
		row.GFLOPS, row.GBPS = float64(row.Flops)/nanoseconds, float64(row.Bytes)/nanoseconds
		byName[name] = row
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Row) int { return cmp.Compare(b.Millis, a.Millis) })
}
