// Package heapcharge says how a budget is charged for the memory that a data set takes on the Go heap.
// The charge is a tensor that nothing touches: the budget counts its pages, but they never become resident.
package heapcharge

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// This much comes out of the process's fixed overhead.
const freeBytes = 2 << 20

// Bytes returns the size of the charge for some bytes of the heap.
func Bytes(heap int64) int64 { return max(heap-freeBytes, 0) }

// Untouched is the function that fills a charge.
func Untouched([]byte) error { return nil }

// Warning says that the charge for some bytes of the heap did not fit.
func Warning(heap int64) string {
	return fmt.Sprintf("reading the examples takes %s, which does not fit the budget and is used outside it: raise the budget by that much, or use smaller pictures",
		humanize.IBytes(uint64(heap)))
}
