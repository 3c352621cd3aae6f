package device

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/mem"
)

// HostMemory is the Memory of a device that computes in the process's own pages, and whose
// kernels have finished when they return. It lends tensors' bytes without copying them.
type HostMemory struct{}

// Pages implements Memory.
func (HostMemory) Pages() mem.Memory { return nil }

// Free implements Memory.
func (HostMemory) Free() int64 { return host.FreeMemory() }

// SharesHostMemory implements Memory.
func (HostMemory) SharesHostMemory() bool { return true }

// View implements Memory.
func (HostMemory) View(data []byte, use func([]byte) error) error { return use(data) }

// Fill implements Memory.
func (HostMemory) Fill(data []byte, fill func([]byte) error) error { return fill(data) }

// Change implements Memory.
func (HostMemory) Change(data []byte, change func([]byte) error) error { return change(data) }

// Peek implements Memory.
func (HostMemory) Peek(data []byte) ([]byte, error) { return data, nil }

// Read implements Memory.
func (m HostMemory) Read(host, data []byte) error { return m.CopyBytes(host, data) }

// CopyBytes implements Memory.
func (HostMemory) CopyBytes(to, from []byte) error {
	copy(to, from)
	return nil
}

// LoadRows implements Memory.
func (HostMemory) LoadRows(dst []byte, rows *weight.Rows, staging []byte, first, end int) error {
	return rows.Load(dst, staging, first, end)
}

// RowsPerLoad implements Memory.
func (HostMemory) RowsPerLoad(rows *weight.Rows, bytes int) int {
	return max(bytes/rows.Size/rows.Step, 1) * rows.Step
}

// Settle implements Memory.
func (HostMemory) Settle(*target.Call) error { return nil }

// Wait implements Memory.
func (HostMemory) Wait() error { return nil }
