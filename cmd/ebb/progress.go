package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

// A progress bar redraws one line on a terminal. Elsewhere, as in a log, it adds a line now and then.
type progress struct {
	w            io.Writer
	terminal     bool
	began, shown time.Time
	first        int // the steps that were already done when this run resumed
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

func newProgress(w io.Writer, quiet bool) *progress {
	p := &progress{w: w, terminal: isTerminal(w), began: time.Now()}
	if quiet && !p.terminal {
		p.w = io.Discard
	}
	return p
}

func (p *progress) show(step, steps int, label string) {
	const width = 24
	interval, format := 10*time.Second, "%s\n"
	if p.terminal {
		interval, format = 100*time.Millisecond, "\r%s\x1b[K"
	}
	if p.shown.IsZero() {
		p.first = max(step-1, 0)
	}
	if step < steps && time.Since(p.shown) < interval {
		return
	}
	p.shown = time.Now()
	if step > p.first {
		left := time.Duration(float64(time.Since(p.began)) * float64(steps-step) / float64(step-p.first))
		label += fmt.Sprintf(", %v left", left.Round(time.Second))
	}
	done := width * step / steps
	fmt.Fprintf(p.w, format, fmt.Sprintf("[%s%s] %s", strings.Repeat("#", done), strings.Repeat(" ", width-done), label))
}

// clear erases the bar from a terminal, so that a line can be printed. The next step draws it again.
func (p *progress) clear() {
	if p.terminal && !p.shown.IsZero() {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}

func (p *progress) finish() {
	if p.terminal && !p.shown.IsZero() {
		fmt.Fprintln(p.w)
	}
}
