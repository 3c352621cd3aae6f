package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// ranksResult is what rank 0 adds to the result of a job on several ranks.
type ranksResult struct {
	Sent   int64   `json:"sent_bytes,omitempty"`
	Waited float64 `json:"waited_ms,omitempty"`
}

func (t *trainFlags) ranksResult() ranksResult {
	stats := (*ranks.Group)(t.Group).Stats()
	return ranksResult{stats.SentBytes, milliseconds(stats.Waited)}
}

// runAsRank runs the command as one of the processes that a launcher has started, or alone. Only rank 0 prints
// and fails, with the error of whichever rank had one. Once they have lost contact, each prints its own.
func (t *trainFlags) runAsRank(c *cobra.Command, common *commonFlags, model string) (err error) {
	t.Group, err = joinRanks(t.rankTimeout)
	if err != nil {
		return err
	}
	if t.Group == nil {
		return t.run(c, common, model)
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
	err = t.Group.Match(t.sharedSettings(c, model))
	if err == nil {
		err = t.run(c, common, model)
	}
	err = (*ranks.Group)(t.Group).Leave(err)
	if t.Group.Rank() != 0 && !errors.Is(err, ranks.ErrBroken) {
		return nil // some launchers kill all processes when one fails, perhaps before rank 0 has printed
	}
	return err
}

// The flags in ownFlags may differ between ranks. So may the paths in dataFlags, whose contents are compared instead.
var (
	ownFlags  = strings.Fields("budget threads device wait json rank-timeout output checkpoint checkpoint-every log report adapter")
	dataFlags = strings.Fields("data validation-data masks validation-masks")
)

// sharedSettings returns what all ranks must have in common, as far as that is known before anything is loaded.
func (t *trainFlags) sharedSettings(c *cobra.Command, model string) map[string]string {
	settings := map[string]string{"--loss": fmt.Sprint(t.onnx.Loss), "the model": "a folder or a name"}
	if info, err := os.Stat(modelFile(model)); err == nil && !info.IsDir() {
		settings["the model"] = training.Digest(c.Context(), modelFile(model))
	}
	c.Flags().VisitAll(func(f *pflag.Flag) {
		switch value := f.Value.String(); {
		case value == "":
		case slices.Contains(dataFlags, f.Name):
			settings["--"+f.Name] = training.Digest(c.Context(), value)
		case !slices.Contains(ownFlags, f.Name):
			settings["--"+f.Name] = value
		}
	})
	return settings
}
