package data

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const mostInWindow = 1 << 16

// Config describes a loader.
type Config struct {
	// Batch is the examples in a batch. An epoch's last may have fewer.
	Batch int
	// Shuffle gives each epoch another order, which follows from the Seed.
	Shuffle bool
	Seed    uint64
	// Window is the bytes in which a sequential data set is shuffled, 8 MiB by default. One of up
	// to eight windows is shuffled perfectly, and a larger one within each eight.
	Window int64
}

// Loader gives batches, epoch after epoch, and reads each while the one before is in use.
// It is not safe for concurrent use.
type Loader struct {
	scope  *ebb.Scope
	set    Dataset
	info   Info
	config Config
	order  order
	sizes  []int // of each column of an example
	size   int   // of them all, aligned

	position int
	batches  [2][]*ebb.Tensor
	views    []*ebb.Tensor
	ahead    chan error // for the batch at position, if it is being read
	stop     atomic.Bool

	window *ebb.Tensor
	loaded [2]int // the epoch and the position at which the window begins, or -1
}

// NewLoader returns a loader, which must be closed. It takes all its memory now, two batches
// and a window, in a scope. A step of training in the same scope plans around that.
func NewLoader(s *ebb.Scope, set Dataset, config Config) (*Loader, error) {
	l := &Loader{scope: s, set: set, info: set.Info(), config: config, loaded: [2]int{-1, -1}}
	if config.Batch < 1 || l.info.Examples < 1 || len(l.info.Columns) == 0 {
		return nil, fmt.Errorf("there are %d examples, in batches of %d: both must be at least 1", l.info.Examples, config.Batch)
	}
	l.config.Batch = min(config.Batch, l.info.Examples)
	var errs []error
	empty := func(t ebb.DType, shape ...int) *ebb.Tensor {
		made := s.Make(t, shape, func([]byte) error { return nil }) // it is overwritten before it is read
		errs = append(errs, made.Err())
		return made
	}
	for _, c := range l.info.Columns {
		l.sizes = append(l.sizes, c.Type.Size()*tensor.Shape(c.Shape).Len())
		if l.size += (l.sizes[len(l.sizes)-1] + 7) &^ 7; c.Pixels {
			c.Type = ebb.Float32
		}
		for i := range l.batches {
			l.batches[i] = append(l.batches[i], empty(c.Type, append([]int{l.config.Batch}, c.Shape...)...))
		}
	}
	l.order = order{examples: l.info.Examples, window: 1, passes: l.info.Examples, shuffle: config.Shuffle}
	if l.info.Sequential && config.Shuffle {
		l.order.window = min(max(int(cmp.Or(config.Window, 8*ebb.MiB))/max(l.size, 1), 1), mostInWindow, l.info.Examples)
		l.order.passes = mostPasses
	}
	if l.window = empty(ebb.Uint8, l.order.window, l.size); errors.Join(errs...) != nil {
		l.Close()
		return nil, fmt.Errorf("the loader's batches: %w", cmp.Or(errs...))
	}
	return l, nil
}

// Batches returns how many batches an epoch has.
func (l *Loader) Batches() int { return (l.info.Examples + l.config.Batch - 1) / l.config.Batch }

// Position returns how many batches have been given, in all epochs.
func (l *Loader) Position() int { return l.position }

// Seek makes the batch at a position the next.
func (l *Loader) Seek(position int) {
	l.pause()
	l.position = max(position, 0)
}

// Order describes all that decides which examples each position has, for a checkpoint.
func (l *Loader) Order() string {
	if !l.config.Shuffle {
		return fmt.Sprintf("%d examples in batches of %d", l.info.Examples, l.config.Batch)
	}
	return fmt.Sprintf("%d examples in batches of %d, shuffled with seed %d and window %d", l.info.Examples, l.config.Batch, l.config.Seed, l.order.window)
}

func (l *Loader) pause() {
	if l.ahead != nil {
		l.stop.Store(true)
		_ = <-l.ahead //nolint:staticcheck // the batch is not wanted, and nor is its error
		l.ahead = nil
		l.stop.Store(false)
	}
}

// Next returns a tensor for each column. They are the loader's, and last until the next call.
func (l *Loader) Next() ([]*ebb.Tensor, error) {
	l.releaseViews()
	if l.ahead == nil {
		l.prefetch()
	}
	err := <-l.ahead
	if l.ahead = nil; err != nil {
		return nil, err
	}
	count := min(l.config.Batch, l.info.Examples-l.position%l.Batches()*l.config.Batch)
	for _, t := range l.batches[l.position%2] {
		l.views = append(l.views, l.scope.Slice(t, 0, 0, count))
	}
	l.position++
	l.prefetch()
	return slices.Clone(l.views), nil
}

func (l *Loader) releaseViews() {
	for _, t := range l.views {
		t.Release()
	}
	l.views = nil
}

func (l *Loader) prefetch() {
	done, position := make(chan error, 1), l.position
	l.ahead = done
	go func() {
		done <- overwriteAll(append([]*ebb.Tensor{l.window}, l.batches[position%2]...), nil, func(memory [][]byte) error {
			return l.fill(position, memory[0], memory[1:])
		})
	}()
}

func overwriteAll(tensors []*ebb.Tensor, open [][]byte, fill func([][]byte) error) error {
	if len(tensors) == 0 {
		return fill(open)
	}
	return tensors[0].Overwrite(func(data []byte) error { return overwriteAll(tensors[1:], append(open, data), fill) })
}

// columns returns the parts of one place in the window.
func (l *Loader) columns(window []byte, place int, parts [][]byte) [][]byte {
	parts, window = parts[:0], window[place*l.size:]
	for _, size := range l.sizes {
		parts, window = append(parts, window[:size:size]), window[(size+7)&^7:]
	}
	return parts
}

func (l *Loader) fill(batch int, window []byte, columns [][]byte) error {
	epoch, first := batch/l.Batches(), batch%l.Batches()*l.config.Batch
	o, parts := l.order, [][]byte(nil)
	o.key = mix(mix(l.config.Seed) + uint64(epoch))
	for row := range min(l.config.Batch, l.info.Examples-first) {
		lot, begins := o.lotAt(first + row)
		if l.loaded != [2]int{epoch, begins} {
			l.loaded = [2]int{-1, -1}
			if err := l.load(window, o, lot); err != nil {
				return err
			}
			l.loaded = [2]int{epoch, begins}
		}
		parts = l.columns(window, first+row-begins, parts)
		for i, part := range parts {
			if !l.info.Columns[i].Pixels {
				copy(columns[i][row*len(part):], part)
				continue
			}
			out := tensor.As[float32](columns[i])[row*len(part):][:len(part)]
			for k, pixel := range part {
				out[k] = float32(pixel) / 255
			}
		}
	}
	return nil
}

// load reads a lot into the window, in the file's order.
func (l *Loader) load(window []byte, o order, lot lot) error {
	wanted, parts := make([][2]int, lot.to-lot.from), [][]byte(nil) // an example and its place
	for place := range wanted {
		wanted[place] = [2]int{o.example(lot, lot.from+place), place}
	}
	slices.SortFunc(wanted, func(a, b [2]int) int { return a[0] - b[0] })
	for _, w := range wanted {
		if l.stop.Load() {
			return ebb.ErrClosed
		}
		parts = l.columns(window, w[1], parts)
		if err := l.set.Read(w[0], parts); err != nil {
			return err
		}
	}
	return nil
}

// Close frees the loader's memory, and leaves its data set open. Closing twice is harmless.
func (l *Loader) Close() {
	l.pause()
	l.views = slices.Concat(l.views, l.batches[0], l.batches[1], []*ebb.Tensor{l.window})
	l.releaseViews()
}
