package texttask

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/text"
)

// A record is an encoded example in a fixed size, so that a loader can shuffle, divide and prefetch it. It has this
// header, then the tokens, and then their targets or types.
const (
	recordLength = iota
	recordClass
	recordHeader
)

// records is the data set of a source's encoded examples.
type records struct {
	model   *text.Trainable
	source  Source
	longest int
}

func (r records) size() int { return recordHeader + 2*r.longest }

func (r records) Info() data.Info {
	return data.Info{Examples: r.source.Len(), Sequential: true, Columns: []data.Column{{Type: ebb.Int32, Shape: []int{r.size()}}}}
}

func (r records) Read(i int, columns [][]byte) error {
	example, _, err := r.source.At(i)
	var e text.Encoded
	if err == nil {
		e, err = r.model.Encode(example)
	}
	if err == nil && len(e.Tokens) > r.longest {
		err = errors.New("it is longer than it was")
	}
	if err != nil {
		return fmt.Errorf("%s has changed since training began: example %d: %w", r.source.Name(), i+1, err)
	}
	record := tensor.As[int32](columns[0])
	clear(record)
	record[recordLength], record[recordClass] = int32(len(e.Tokens)), int32(e.Class)
	copy(record[recordHeader:], e.Tokens)
	copy(record[recordHeader+r.longest:], e.Targets)
	copy(record[recordHeader+r.longest:], e.Types)
	return nil
}

// decode gives the record's second part as both the targets and the types. A model reads only one of them.
func (r records) decode(record []int32) text.Encoded {
	length := record[recordLength]
	second := record[recordHeader+r.longest:][:length]
	return text.Encoded{Tokens: record[recordHeader:][:length], Targets: second, Types: second, Class: int(record[recordClass])}
}

func (records) Close() error { return nil }

// examples implements [training.Examples]. Its set is its records, or some of them.
type examples struct {
	records
	set        data.Dataset
	scan       *scan
	evaluation bool
}

func newExamples(model *text.Trainable, source Source, found *scan) *examples {
	all := records{model, source, found.longest()}
	return &examples{records: all, set: all, scan: found}
}

func (e *examples) Batches(s *ebb.Scope, order training.Order) (training.Batches, error) {
	loader, err := data.NewLoader(s, e.set, data.Config{Batch: order.Batch, Shuffle: order.Shuffle, Seed: order.Seed, Part: order.Rank, Parts: order.Ranks})
	if err != nil {
		return nil, err
	}
	b := &batches{Loader: loader, of: e, scope: s, options: text.BatchOptions{Evaluation: e.evaluation}}
	b.largest = e.scan.largestBatch(loader.Blank()[0].Shape()[0])
	for _, rows := range b.largest {
		b.options.MaxTokens += rows
	}
	return b, nil
}

// batches packs the records of a loader into the inputs of a model.
type batches struct {
	*data.Loader
	of      *examples
	scope   *ebb.Scope
	options text.BatchOptions
	largest []int // the lengths of the examples in the largest batch that there can be
	current []*ebb.Tensor
}

func (b *batches) HeapBytes() int64 { return 0 }

func (b *batches) Next() (training.Batch, error) {
	columns, err := b.Loader.Next()
	if err != nil {
		return training.Batch{}, err
	}
	all, err := ebb.ToSlice[int32](columns[0])
	if err != nil {
		return training.Batch{}, err
	}
	var examples []text.Encoded
	for size := b.of.size(); len(all) > 0; all = all[size:] {
		examples = append(examples, b.of.decode(all))
	}
	if examples == nil { // the other processes have all of this batch
		batch, err := b.pack(blanks(b.largest[len(b.largest)-1:]))
		return training.Batch{Tensors: batch.Tensors}, err
	}
	return b.pack(examples)
}

func (b *batches) Largest() ([]*ebb.Tensor, error) {
	batch, err := b.pack(blanks(b.largest))
	return batch.Tensors, err
}

// blanks returns valid examples of the given lengths.
func blanks(lengths []int) (examples []text.Encoded) {
	for _, length := range lengths {
		zeros := make([]int32, length)
		examples = append(examples, text.Encoded{Tokens: zeros, Targets: zeros})
	}
	return examples
}

func (b *batches) pack(examples []text.Encoded) (_ training.Batch, err error) {
	b.release()
	var terms int
	b.current, terms, err = b.of.model.Batch(b.scope, examples, b.options)
	return training.Batch{Tensors: b.current, Weight: float64(terms)}, err
}

func (b *batches) release() {
	for _, x := range b.current {
		x.Release()
	}
	b.current = nil
}

func (b *batches) Close() {
	b.release()
	b.Loader.Close()
}
