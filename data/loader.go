package data

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/heapcharge"
)

const maxWindowExamples = 1 << 16

// Config describes a loader.
type Config struct {
	// Batch is the number of examples in a batch. The last batch of an epoch may have fewer.
	Batch int
	// Shuffle gives each epoch a different order, which is determined by Seed.
	Shuffle bool
	Seed    uint64
	// Window is the size in bytes of the buffer in which a sequential data set is shuffled. The
	// default is 8 MiB. A data set of up to eight times that size is shuffled uniformly. A larger
	// one is divided into segments of eight windows, and each segment is shuffled separately.
	Window int64
	// Uncharged leaves the data set's [Info.HeapBytes] outside the budget, with no warning.
	// It is for a training step that would not fit beside them.
	Uncharged bool
	// Part and Parts divide each batch among processes, whose loaders differ only in Part. Of a batch of n
	// examples, a loader reads and returns those from n*Part/Parts up to n*(Part+1)/Parts, which may be none.
	// The batches themselves do not depend on Parts. If it is 0, they are not divided.
	Part, Parts int
}

// Loader returns batches, epoch after epoch. It reads the next batch while the current one is in use.
// It is not safe for concurrent use.
type Loader struct {
	scope  *ebb.Scope
	set    Dataset
	info   Info
	config Config
	order  order
	sizes  []int // the bytes in each column of an example
	size   int   // the bytes in an example, with each column padded to a multiple of 8

	position   int
	batches    [2][]*ebb.Tensor
	views      []*ebb.Tensor
	prefetched chan error // delivers the result of reading the batch at position; nil if no read has started
	stop       atomic.Bool

	charge *ebb.Tensor // for the data set's heap memory, or nil
	window *ebb.Tensor
	loaded [2]int // the epoch and the position at which the window begins, or -1
}

// NewLoader returns a loader, which must be closed. It allocates all its memory at once in s:
// two batches, the shuffle window and a charge for [Info.HeapBytes]. A training step in the same scope
// allows for that memory in its plan. If only the charge does not fit, it goes on without it, and logs
// a warning with [slog.Default].
func NewLoader(s *ebb.Scope, set Dataset, config Config) (*Loader, error) {
	l := &Loader{scope: s, set: set, info: set.Info(), config: config, loaded: [2]int{-1, -1}}
	if config.Batch < 1 || l.info.Examples < 1 || len(l.info.Columns) == 0 {
		return nil, fmt.Errorf("there are %d examples, in batches of %d: both must be at least 1", l.info.Examples, config.Batch)
	}
	l.config.Batch, l.config.Parts = min(config.Batch, l.info.Examples), max(config.Parts, 1)
	if config.Part < 0 || config.Part >= l.config.Parts {
		return nil, fmt.Errorf("there is no part %d of %d", config.Part, l.config.Parts)
	}
	maxRows := (l.config.Batch + l.config.Parts - 1) / l.config.Parts
	var errs []error
	empty := func(t ebb.DType, shape ...int) *ebb.Tensor {
		made := s.Make(t, shape, func([]byte) error { return nil }) // it is overwritten before it is read
		errs = append(errs, made.Err())
		return made
	}
	for _, c := range l.info.Columns {
		l.sizes = append(l.sizes, c.Type.Size()*tensor.Shape(c.Shape).Len())
		l.size += (l.sizes[len(l.sizes)-1] + 7) &^ 7
		if c.Pixels {
			c.Type = ebb.Float32
		}
		for i := range l.batches {
			l.batches[i] = append(l.batches[i], empty(c.Type, append([]int{maxRows}, c.Shape...)...))
		}
	}
	l.order = order{examples: l.info.Examples, window: 1, passes: l.info.Examples, shuffle: config.Shuffle}
	if l.info.Sequential && config.Shuffle {
		l.order.window = min(max(int(cmp.Or(config.Window, 8*ebb.MiB))/max(l.size, 1), 1), maxWindowExamples, l.info.Examples)
		l.order.passes = maxPasses
	}
	l.window = empty(ebb.Uint8, l.order.window, l.size)
	if errors.Join(errs...) != nil {
		l.Close()
		return nil, fmt.Errorf("the loader's batches: %w", cmp.Or(errs...))
	}
	if !config.Uncharged {
		l.chargeHeap()
	}
	return l, nil
}

func (l *Loader) chargeHeap() {
	bytes := heapcharge.Bytes(l.info.HeapBytes)
	if bytes == 0 {
		return
	}
	l.charge = l.scope.Make(ebb.Uint8, []int{int(bytes)}, heapcharge.Untouched)
	if errors.Is(l.charge.Err(), ebb.ErrOutOfMemory) {
		slog.Warn(heapcharge.Warning(l.info.HeapBytes))
	}
}

// Batches returns how many batches an epoch has.
func (l *Loader) Batches() int { return (l.info.Examples + l.config.Batch - 1) / l.config.Batch }

// Position returns how many batches have been returned, over all epochs.
func (l *Loader) Position() int { return l.position }

// Rows describes the batch that Next last returned. It has total examples over all of [Config.Parts],
// and Next returned count of them, starting at first.
func (l *Loader) Rows() (first, count, total int) { return l.rowsOf(max(l.position-1, 0)) }

func (l *Loader) rowsOf(batch int) (first, count, total int) {
	total = min(l.config.Batch, l.info.Examples-batch%l.Batches()*l.config.Batch)
	first = total * l.config.Part / l.config.Parts
	return first, total*(l.config.Part+1)/l.config.Parts - first, total
}

// owns reports whether a position in an epoch lies in this loader's part of its batch.
func (l *Loader) owns(position int) bool {
	first, count, _ := l.rowsOf(position / l.config.Batch)
	row := position % l.config.Batch
	return row >= first && row < first+count
}

// Seek sets the position of the batch that Next returns.
func (l *Loader) Seek(position int) {
	l.cancelPrefetch()
	l.position = max(position, 0)
}

// Order describes the settings that decide which examples are in each batch. A checkpoint stores
// it, to detect that training is being resumed with a different order.
func (l *Loader) Order() string {
	if !l.config.Shuffle {
		return fmt.Sprintf("%d examples in batches of %d", l.info.Examples, l.config.Batch)
	}
	return fmt.Sprintf("%d examples in batches of %d, shuffled with seed %d and window %d", l.info.Examples, l.config.Batch, l.config.Seed, l.order.window)
}

func (l *Loader) cancelPrefetch() {
	if l.prefetched != nil {
		l.stop.Store(true)
		_ = <-l.prefetched //nolint:staticcheck // the batch is discarded, so its error does not matter
		l.prefetched = nil
		l.stop.Store(false)
	}
}

// Next returns the next batch, as one tensor for each column. The loader owns the tensors, and
// they are valid until the next call.
func (l *Loader) Next() ([]*ebb.Tensor, error) {
	l.releaseViews()
	if l.prefetched == nil {
		l.prefetch()
	}
	err := <-l.prefetched
	l.prefetched = nil
	if err != nil {
		return nil, err
	}
	_, count, _ := l.rowsOf(l.position)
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
	l.prefetched = done
	go func() {
		done <- overwriteAll(append([]*ebb.Tensor{l.window}, l.batches[position%2]...), nil, func(memory [][]byte) error {
			return l.fill(position, memory[0], memory[1:])
		})
	}()
}

// overwriteAll nests a call of Overwrite for each tensor, so that fill can write to all of them at once.
func overwriteAll(tensors []*ebb.Tensor, open [][]byte, fill func([][]byte) error) error {
	if len(tensors) == 0 {
		return fill(open)
	}
	return tensors[0].Overwrite(func(data []byte) error { return overwriteAll(tensors[1:], append(open, data), fill) })
}

// columns returns the bytes of each column of the example in one slot of the window. It reuses parts.
func (l *Loader) columns(window []byte, slot int, parts [][]byte) [][]byte {
	parts, window = parts[:0], window[slot*l.size:]
	for _, size := range l.sizes {
		parts, window = append(parts, window[:size:size]), window[(size+7)&^7:]
	}
	return parts
}

// fill copies a batch's examples from the window to columns, and reloads the window as needed.
func (l *Loader) fill(batch int, window []byte, columns [][]byte) error {
	firstRow, count, _ := l.rowsOf(batch)
	epoch, first := batch/l.Batches(), batch%l.Batches()*l.config.Batch+firstRow
	o, parts := l.order, [][]byte(nil)
	o.key = mix(mix(l.config.Seed) + uint64(epoch))
	for row := range count {
		chunk, begins := o.chunkAt(first + row)
		if l.loaded != [2]int{epoch, begins} {
			l.loaded = [2]int{-1, -1}
			if err := l.load(window, o, chunk, begins); err != nil {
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

// load reads this loader's examples of a chunk into the window, given the position at which the chunk begins.
// It reads in the file's order, so that a sequential file is not rewound midway.
func (l *Loader) load(window []byte, o order, chunk chunk, begins int) error {
	wanted, parts := make([][2]int, 0, chunk.to-chunk.from), [][]byte(nil) // an example and its slot
	for slot := range chunk.to - chunk.from {
		if l.owns(begins + slot) {
			wanted = append(wanted, [2]int{o.example(chunk, chunk.from+slot), slot})
		}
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
		if a, is := l.set.(*augmented); is {
			a.change(parts, o.key, uint64(w[0]))
		}
	}
	return nil
}

// Close frees the loader's memory, and leaves its data set open. Closing twice is harmless.
func (l *Loader) Close() {
	l.cancelPrefetch()
	l.views = slices.Concat(l.views, l.batches[0], l.batches[1], []*ebb.Tensor{l.window})
	if l.charge != nil {
		l.views = append(l.views, l.charge)
	}
	l.releaseViews()
}
