package main

import (
	"bufio"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
)

// A resultPrinter prints results as they come: as lines, or with --json as the items of a list in one object.
type resultPrinter struct {
	w       *bufio.Writer
	json    bool
	key     string
	started bool
}

// newResultPrinter returns a printer whose JSON has the results under key.
func (c *commonFlags) newResultPrinter(command *cobra.Command, key string) *resultPrinter {
	return &resultPrinter{w: bufio.NewWriter(command.OutOrStdout()), json: c.json, key: key}
}

// barBesideResults returns a progress bar, or nil if it would be drawn among results on a terminal.
func (c *commonFlags) barBesideResults(command *cobra.Command) *progress {
	if newProgress(command.OutOrStdout(), false).terminal {
		return nil
	}
	return newProgress(command.ErrOrStderr(), c.json)
}

func (p *resultPrinter) print(result any, line func() string) error {
	if !p.json {
		_, err := fmt.Fprintln(p.w, printable(line()))
		return err
	}
	item, err := json.Marshal(result)
	if err != nil {
		return err
	}
	before := ","
	if !p.started {
		before = fmt.Sprintf("{%q:[", p.key)
	}
	p.started = true
	_, err = fmt.Fprintf(p.w, "%s%s", before, item)
	return err
}

// finish ends the output. With --json it adds the fields of a summary, which must have at least one, to the object.
// If the job failed it returns that error, and leaves the object open, so that nobody takes it for the whole result.
func (p *resultPrinter) finish(summary any, jobErr error) error {
	if jobErr != nil {
		_ = p.w.Flush() // the job's error says more
		return jobErr
	}
	if p.json {
		fields, err := json.Marshal(summary)
		if err != nil {
			return err
		}
		if !p.started {
			fmt.Fprintf(p.w, "{%q:[", p.key)
		}
		fmt.Fprintf(p.w, "],%s\n", fields[1:])
	}
	return p.w.Flush()
}
