package main

import (
	"errors"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/sys/ranks"
)

// errReported stands for an error that rank 0 prints.
var errReported = errors.New("rank 0 has the error")

// ranksResult is what rank 0 adds to the result of a job on several ranks.
type ranksResult struct {
	Sent   int64   `json:"sent_bytes,omitempty"`
	Waited float64 `json:"waited_ms,omitempty"`
}

func (t *trainFlags) ranksResult() ranksResult {
	stats := (*ranks.Group)(t.Group).Stats()
	return ranksResult{stats.SentBytes, milliseconds(stats.Waited)}
}

// withRanks calls train as one of the processes that a launcher has started, or alone. Only rank 0 prints,
// and it gets the error of any other rank. Once they have lost contact, each prints its own.
func (t *trainFlags) withRanks(c *cobra.Command, common *commonFlags, train func() error) (err error) {
	t.Group, err = joinRanks(t.rankTimeout)
	if err != nil {
		return err
	}
	if t.Group == nil {
		return train()
	}
	common.group = t.Group
	if runtime.GOMAXPROCS(0) == 1 { // or messages would move only when a kernel is preempted
		runtime.GOMAXPROCS(2)
		common.threads = max(common.threads, 1)
	}
	if t.Group.Rank() != 0 {
		c.SetOut(io.Discard)
		c.SetErr(io.Discard)
	}
	err = (*ranks.Group)(t.Group).Leave(train())
	if err != nil && t.Group.Rank() != 0 && !errors.Is(err, ranks.ErrBroken) {
		return errReported
	}
	return err
}
