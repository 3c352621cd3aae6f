//go:build race || !(unix || windows)

package pages

// OffHeap is false here: the race detector sees only the Go heap.
const OffHeap = false

// Reserve returns size bytes of the Go heap, which page-aligns large objects.
func Reserve(size int64) ([]byte, error) { return make([]byte, size), nil }

// Commit does nothing on the Go heap.
func Commit([]byte) error { return nil }

// Decommit does nothing on the Go heap.
func Decommit([]byte) error { return nil }

// Release leaves the memory to the collector.
func Release([]byte) error { return nil }

// SetHuge does nothing on the Go heap.
func SetHuge([]byte, bool) {}
