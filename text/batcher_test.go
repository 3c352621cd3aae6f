package text

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/ebb/ebb/mem"
)

// A steppedBackend reports the lengths in each batch, and then waits to be told how the batch ends.
type steppedBackend struct {
	started chan []int
	ending  chan error
}

func (steppedBackend) batchSize(context.Context, int) (texts, tokens int) { return 3, 10 }

func (s steppedBackend) runBatch(ctx context.Context, parts []*part) error {
	var lengths []int
	for _, p := range parts {
		lengths = append(lengths, len(p.IDs))
	}
	s.started <- lengths
	select {
	case err := <-s.ending:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func TestBatchesFormFromWhoeverIsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := steppedBackend{make(chan []int), make(chan error)}
		b, results, cancel := &batcher{backend: backend}, map[int]chan error{}, map[int]func(){}
		for _, length := range []int{20, 6, 5, 3, 4, 2, 9} {
			ctx, end := context.WithCancel(t.Context())
			defer end()
			c, p, result := b.newCaller(ctx), new(part), make(chan error, 1)
			results[length], cancel[length], p.IDs = result, end, make([]int32, length)
			c.add(&document{parts: []*part{p}})
			go func() {
				_, err := c.next()
				c.leave()
				result <- err
			}()
			synctest.Wait()
		}
		starts := func(want ...int) {
			t.Helper()
			if got := <-backend.started; !slices.Equal(got, want) {
				t.Fatalf("the batch is %v, want %v", got, want)
			}
		}
		ends := func(length int, want error) {
			t.Helper()
			if err := <-results[length]; !errors.Is(err, want) {
				t.Fatalf("the text of %d tokens ends with %v, want %v", length, err, want)
			}
		}

		starts(20) // at once, though it is too large for a batch
		cancel[2]()
		ends(2, context.Canceled)
		cancel[20]() // which ends the batch, since nobody else is in it
		starts(6, 3)
		cancel[6]()
		ends(6, context.Canceled)
		synctest.Wait()
		backend.ending <- nil
		ends(3, nil)

		starts(5, 4)
		backend.ending <- mem.ErrTooLarge
		starts(5)
		backend.ending <- mem.ErrTooLarge
		starts(4)
		backend.ending <- nil
		ends(5, mem.ErrTooLarge)
		ends(4, nil)

		starts(9)
		b.close(mem.ErrClosed)
		ends(9, mem.ErrClosed)
	})
}
