package exec

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

const (
	// A part spans a huge page or two, so that loaders seldom wait for each other's faults.
	partBytes  = 4 << 20
	maxLoaders = 4
)

// A part is rows of a weight that are loaded together. Whichever run first needs one
// loads it, so a cancelled run leaves nothing half done for another.
type part struct {
	weight     *resident
	first, end int
	mu         sync.Mutex
	loaded     atomic.Bool
}

func partsOf(r *resident, memory device.Memory) []part {
	rows := weight.RowsOf(r.Weight, r.Packing)
	count, each := rows.Count, memory.RowsPerLoad(&rows, partBytes)
	parts := make([]part, (count+each-1)/each)
	for i := range parts {
		parts[i].weight, parts[i].first, parts[i].end = r, i*each, min((i+1)*each, count)
	}
	return parts
}

// load fills the blocks of pinned weights.
func (j *Job) load(weights []*resident) error {
	var parts []*part
	for _, w := range weights {
		for i := range w.parts {
			if !w.parts[i].loaded.Load() {
				parts = append(parts, &w.parts[i])
			}
		}
	}
	if parts == nil {
		return nil
	}
	return j.loadParts(parts)
}

func (j *Job) loadParts(parts []*part) error {
	var loaders errgroup.Group
	var next atomic.Int64
	for range min(j.config.Threads, maxLoaders, len(parts)) {
		loaders.Go(func() (err error) {
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("panic while loading weights: %v", cause)
				}
			}()
			var staging []byte
			for i := next.Add(1) - 1; i < int64(len(parts)) && err == nil; i = next.Add(1) - 1 {
				err = j.interrupted()
				if err == nil {
					err = parts[i].load(j.Device, &staging, j.Verify)
				}
			}
			return err
		})
	}
	return loaders.Wait()
}

func (p *part) load(memory device.Memory, staging *[]byte, verify func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loaded.Load() {
		return nil
	}
	rows := weight.RowsOf(p.weight.Weight, p.weight.Packing)
	if len(*staging) < rows.Staging() {
		*staging = tensor.Aligned(rows.Staging())
	}
	err := memory.LoadRows(p.weight.block.Bytes(), &rows, *staging, p.first, p.end)
	if err == nil && verify != nil {
		err = verify()
	}
	p.loaded.Store(err == nil)
	return err
}
