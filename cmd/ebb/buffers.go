package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/cmd/ebb/internal/buffertable"
	"github.com/ebb/ebb/internal/compile/place"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// maxSearchSteps takes about twenty seconds. Counting steps rather than time makes the result repeatable.
const maxSearchSteps = 36e9

type buffersResult struct {
	Buffers int   `json:"buffers"`
	Arena   int64 `json:"arena_bytes"`
	Live    int64 `json:"live_bytes"`
}

func (r buffersResult) print(w io.Writer) {
	fmt.Fprintf(w, "%d buffers fit %d bytes, and at most %d are in use at once\n", r.Buffers, r.Arena, r.Live)
}

func planBuffers(c *cobra.Command, common *commonFlags, file string, capacity int64, output string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	table, err := buffertable.Read(f)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if output != "" {
		err = atomicfile.Check(output)
	}
	if err == nil {
		err = placeWithin(c.Context(), table.Buffers, capacity)
	}
	if err == nil && output != "" {
		err = atomicfile.Write(output, table.Write)
	}
	if err != nil {
		return err
	}
	result := buffersResult{len(table.Buffers), place.Size(table.Buffers), place.LowerBound(table.Buffers)}
	return common.report(c, result, result.print)
}

// placeWithin places buffers within a capacity, or as tightly as it can if the capacity is 0.
func placeWithin(ctx context.Context, buffers []place.Buffer, capacity int64) error {
	outcome, greedy := place.Found, place.Greedy(buffers)
	if capacity == 0 {
		place.Tighten(ctx, buffers, maxSearchSteps/4)
	} else if greedy > capacity {
		outcome = place.Search(ctx, buffers, capacity, maxSearchSteps)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case outcome == place.Impossible:
		return fmt.Errorf("the buffers cannot fit %d bytes: they fit %d, and at most %d are in use at once", capacity, greedy, place.LowerBound(buffers))
	case outcome == place.GaveUp:
		return fmt.Errorf("the search reached its work limit with no placement in %d bytes: the buffers fit %d", capacity, greedy)
	}
	return nil
}
