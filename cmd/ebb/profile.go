package main

import (
	"fmt"
	"io"

	"github.com/ebb/ebb/internal/run/timing"
)

const shownSteps = 15

func printProfile(w io.Writer, r *timing.Report) {
	fmt.Fprintf(w, "This machine, measured now (%s, %d threads): %.0f GFLOP/s, and %.1f GB/s from memory.\n", r.ISA, r.Threads, r.PeakGFLOPS, r.PeakGBPS)
	table := func(title string, rows []timing.Row) {
		fmt.Fprintf(w, "\n%8s %6s %6s %8s %8s %10s %7s  %s\n", "ms", "time", "calls", "GFLOP/s", "of peak", "bytes", "GB/s", title)
		for _, row := range rows {
			rate, ofPeak := "", ""
			if row.GFLOPS > 0 {
				rate, ofPeak = fmt.Sprintf("%.0f", row.GFLOPS), fmt.Sprintf("%.0f%%", 100*row.GFLOPS/r.PeakGFLOPS)
			}
			fmt.Fprintf(w, "%8.3f %5.1f%% %6.0f %8s %8s %10s %7.1f  %s\n",
				row.Millis, 100*row.Millis/r.Millis, row.Calls, rate, ofPeak, size(row.Bytes), row.GBPS, row.Name)
		}
	}
	table("operator", r.Operators)
	table("slowest kinds of step", r.Steps[:min(len(r.Steps), shownSteps)])
	fmt.Fprintln(w)
}
