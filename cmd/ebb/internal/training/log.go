package training

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// The columns of a log. A row has either a step's loss and rate, or the scores of a validation.
var logHeader = []string{"step", "epoch", "loss", "learning_rate", "validation_loss", "validation_accuracy"}

const (
	stepColumn, lossColumn, validationColumn, accuracyColumn = 0, 2, 4, 5

	plotInterval = 10 * time.Second
)

// PlotFile returns the name of a log's plot: run.svg for run.csv.
func PlotFile(log string) string { return strings.TrimSuffix(log, filepath.Ext(log)) + ".svg" }

// A stepLog appends to a CSV file, and redraws its plot now and then. Training matters more
// than its log, so a failure to write is only a warning. The methods of a nil log do nothing.
type stepLog struct {
	file    *os.File
	rows    *csv.Writer
	plot    *plot
	drawnAt time.Time
	warn    func(string)
}

// openLog starts a log. If the run resumes after some steps, it keeps the rows that the file has for those.
func openLog(name string, from progress, steps int, warn func(string)) (*stepLog, error) {
	l := &stepLog{plot: newPlot(max(steps, from.done)), drawnAt: time.Now(), warn: warn}
	err := atomicfile.Write(name, func(w io.Writer) error {
		l.rows = csv.NewWriter(w)
		err := errors.Join(l.rows.Write(logHeader), l.copyRows(name, from))
		l.rows.Flush()
		return errors.Join(err, l.rows.Error())
	})
	if err != nil {
		return nil, err
	}
	if l.file, err = os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return nil, err
	}
	l.rows = csv.NewWriter(l.file)
	return l, nil
}

// copyRows adds the rows of an old log that are not going to be written again. A row that a killed run left unfinished ends them.
func (l *stepLog) copyRows(name string, from progress) error {
	if info, err := os.Stat(name); from.done == 0 || err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // there is no old log
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	old := csv.NewReader(f)
	if header, err := old.Read(); !errors.Is(err, io.EOF) && !slices.Equal(header, logHeader) {
		return errors.New("it is not a log of ebb train, so the run cannot add to it")
	}
	for row, err := old.Read(); err == nil; row, err = old.Read() {
		step, err := strconv.Atoi(row[stepColumn])
		if err == nil && step >= 1 && (step < from.done || step == from.done && (row[lossColumn] != "" || step == from.validated)) {
			l.add(step, row)
		}
	}
	return nil
}

func (l *stepLog) add(step int, row []string) {
	_ = l.rows.Write(row) // its error stays, and is reported after flushing
	for column, curve := range map[int]*curve{lossColumn: &l.plot.training, validationColumn: &l.plot.validation, accuracyColumn: &l.plot.accuracy} {
		if value, err := strconv.ParseFloat(row[column], 64); err == nil && finite(value) != nil {
			curve.add(step, l.plot.steps, value)
		}
	}
}

func cell(x *float64) string {
	if x == nil {
		return ""
	}
	return strconv.FormatFloat(*x, 'g', -1, 32)
}

func (l *stepLog) addStep(step, epoch int, loss, rate float64) {
	l.addNow(step, []string{strconv.Itoa(step), strconv.Itoa(epoch), cell(&loss), cell(&rate), "", ""})
}

func (l *stepLog) addScore(s Score) {
	l.addNow(s.Step, []string{strconv.Itoa(s.Step), strconv.Itoa(s.Epoch), "", "", cell(s.Loss), cell(s.Accuracy)})
}

// addNow writes a row through to the file, so that the log can be followed.
func (l *stepLog) addNow(step int, row []string) {
	if l == nil {
		return
	}
	l.add(step, row)
	l.rows.Flush()
	l.check(l.rows.Error())
	if time.Since(l.drawnAt) >= plotInterval {
		l.draw()
	}
}

func (l *stepLog) draw() {
	l.drawnAt = time.Now()
	if info, err := l.file.Stat(); err != nil || !info.Mode().IsRegular() { // a terminal or a pipe has no place beside it
		return
	}
	if atomicfile.Write(PlotFile(l.file.Name()), l.plot.write) != nil {
		l.warn("cannot write the plot " + PlotFile(l.file.Name()))
	}
}

func (l *stepLog) check(err error) {
	if err != nil {
		l.warn(fmt.Sprintf("the log is incomplete: %v", err))
	}
}

func (l *stepLog) close() {
	if l != nil {
		l.draw()
		l.check(l.file.Close())
	}
}
