package text

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/ebb/ebb/tokenizer"
)

// Usage says how much of a text the model read.
type Usage struct {
	// Tokens counts the special tokens and the prompt too, in every window.
	Tokens int
	// Truncated means that the text was longer than the limit, and lost its end.
	Truncated bool
}

// A document is one input of a call. The model reads it as one part, or as a part for each window.
type document struct {
	Usage
	parts     []*part
	encodings []*tokenizer.Encoding // of each part
	// shift turns the encodings' offsets into positions in the caller's text.
	shift int
	text  string // kept only where the result quotes it
}

// A job is what one of the model's methods does with each input of type In.
type job[In, Out any] struct {
	name   string
	kinds  []Kind
	encode func(o *options, input In) (*document, error)
	finish func(o *options, d *document, index int) Out
}

// stream yields a result for each input, in order, and ends after the first error. It reads ahead of the results
// by a few batches and no more, so its memory is flat and other callers get their turns.
func (j job[In, Out]) stream(ctx context.Context, m *Model, inputs iter.Seq[In], list []Option) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		var none Out
		o, err := m.resolve(list)
		if wrongKind := m.require(j.name, j.kinds...); wrongKind != nil || err != nil {
			yield(none, cmp.Or(wrongKind, err))
			return
		}
		c, finished := m.batcher.newCaller(ctx), 0
		defer c.leave()
		// deliver yields results while the caller has too much under way or, if all is set, anything.
		deliver := func(all bool) bool {
			for all && len(c.documents) > 0 || c.isAhead() {
				d, err := c.next()
				if err != nil {
					yield(none, err)
					return false
				}
				finished++
				if !yield(j.finish(o, d, finished-1), nil) {
					return false
				}
			}
			return true
		}
		for input := range inputs {
			d, err := j.encode(o, input)
			if err != nil {
				if deliver(true) {
					yield(none, fmt.Errorf("text %d: %w", finished+1, err))
				}
				return
			}
			c.add(d)
			if !deliver(false) {
				return
			}
		}
		deliver(true)
	}
}

func collect[T any](results iter.Seq2[T, error]) (all []T, err error) {
	for result, err := range results {
		if err != nil {
			return nil, err
		}
		all = append(all, result)
	}
	return all, nil
}

// span returns the bytes of the caller's last text that a part covers.
func (d *document) span(part int) (start, end int) {
	e, last := d.encodings[part], -1
	for i := len(e.Offsets) - 1; i >= 0; i-- {
		if e.Special[i] || last >= 0 && e.Sequences[i] != e.Sequences[last] {
			continue
		}
		last = max(last, i)
		start, end = int(e.Offsets[i].Start), int(e.Offsets[last].End)
	}
	return max(start+d.shift, 0), max(end+d.shift, 0)
}

// mean returns the mean of the parts' results, each weighted by its tokens.
func (d *document) mean() []float32 {
	if len(d.parts) == 1 {
		return slices.Clone(d.parts[0].result)
	}
	mean := make([]float32, len(d.parts[0].result))
	for i := range mean {
		sum := 0.0
		for _, p := range d.parts {
			sum += float64(p.result[i]) * float64(len(p.IDs))
		}
		mean[i] = float32(sum / float64(d.Tokens))
	}
	return mean
}
