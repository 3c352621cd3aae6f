// Package pages reserves, commits and returns virtual memory. It is the only
// place that knows how each operating system does so.
package pages

import "os"

// Size is the system's page size in bytes.
var Size = int64(os.Getpagesize())

// HugeSize is the size of the transparent huge pages that SetHuge asks for.
const HugeSize = 2 << 20

// Round rounds n up to whole pages.
func Round(n int64) int64 { return (n + Size - 1) &^ (Size - 1) }

// Alignment is the minimum alignment of a pool's blocks.
const Alignment = 64

// A block of at least this many pages gets whole pages to itself. Smaller blocks share pages.
const minDedicatedPages = 4

// Footprint returns the bytes that an empty pool would use to hold blocks of these sizes.
func Footprint(sizes ...int64) int64 {
	var shared, paged int64
	for _, size := range sizes {
		if n := Span(size); n%Size == 0 {
			paged += n
		} else {
			shared += n
		}
	}
	return paged + Round(shared)
}

// Span returns the bytes that a block occupies once its size is rounded up for alignment.
func Span(size int64) int64 {
	if size >= minDedicatedPages*Size {
		return Round(size)
	}
	return (size + Alignment - 1) &^ (Alignment - 1)
}
