// Package device is the contract between the runtime and the hardware that holds tensors and
// runs kernels. Packages cpu and gpu implement it.
package device

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/mem"
)

// Device runs kernels on tensors in its memory.
type Device interface {
	target.Target
	Memory
	// Close frees all that the device holds. No kernel may be running.
	Close() error
}

// Memory is how the host reaches the bytes of tensors. On a GPU their slices are addresses that
// Go must never read or write, and kernels finish after they return. So the runtime goes through
// these methods on every device, and has no code of its own for either kind.
type Memory interface {
	// Pages returns where the allocator gets its pages, or nil for the process's own.
	Pages() mem.Memory
	// Free returns the bytes that are not in use, which is the default budget.
	Free() int64
	// SharesHostMemory reports whether a Go slice or a mapped file can serve as a tensor.
	SharesHostMemory() bool

	// View lends use the bytes of data. Fill lends bytes that fill must write whole, and
	// Change lends bytes to read and write. All three wait for earlier kernels.
	View(data []byte, use func(host []byte) error) error
	Fill(data []byte, fill func(host []byte) error) error
	Change(data []byte, change func(host []byte) error) error
	// Peek is like View for a small value, whose bytes it returns.
	Peek(data []byte) ([]byte, error)
	// Read copies data to the host, and CopyBytes copies it within the device.
	Read(host, data []byte) error
	CopyBytes(to, from []byte) error

	// LoadRows is [weight.Rows.Load] with dst on the device. RowsPerLoad returns how many rows
	// one call should load, if it is to write about that many bytes.
	LoadRows(dst []byte, rows *weight.Rows, staging []byte, first, end int) error
	RowsPerLoad(rows *weight.Rows, bytes int) int

	// Settle returns the error of any kernel of a run so far, and waits only if one of them can fail.
	Settle(*target.Call) error
	// Wait waits for all kernels so far.
	Wait() error
}
