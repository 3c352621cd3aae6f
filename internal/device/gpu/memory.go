package gpu

import (
	"cmp"
	"context"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/mem"
)

// stage calls use with a temporary host buffer, through which data is copied to or from the GPU.
func (d *GPU) stage(size int, use func(host []byte) error) error {
	b, err := d.staging.Alloc(context.Background(), int64(size), mem.Scratch)
	if err != nil {
		return err
	}
	defer b.Free()
	return use(b.Bytes())
}

// Pages implements device.Memory.
func (d *GPU) Pages() mem.Memory { return d.Card }

// SharesHostMemory implements device.Memory.
func (*GPU) SharesHostMemory() bool { return false }

// View implements device.Memory.
func (d *GPU) View(data []byte, use func(host []byte) error) error {
	return d.stage(len(data), func(host []byte) error {
		if err := d.Read(host, data); err != nil {
			return err
		}
		return use(host)
	})
}

// Fill implements device.Memory.
func (d *GPU) Fill(data []byte, fill func(host []byte) error) error {
	return d.stage(len(data), func(host []byte) error {
		if err := fill(host); err != nil {
			return err
		}
		return d.Write(data, host)
	})
}

// Change implements device.Memory.
func (d *GPU) Change(data []byte, change func(host []byte) error) error {
	return d.View(data, func(host []byte) error { return cmp.Or(change(host), d.Write(data, host)) })
}

// Peek implements device.Memory.
func (d *GPU) Peek(data []byte) ([]byte, error) {
	host := tensor.Aligned(len(data))
	return host, d.Read(host, data)
}

// CopyBytes implements device.Memory.
func (d *GPU) CopyBytes(to, from []byte) error {
	bytes := tensor.RowMajor(tensor.Shape{len(from)})
	call := &target.Call{In: [][]byte{from}, Out: [][]byte{to[:len(from)]}}
	d.Begin(call)
	defer d.End(call)
	return d.Copy(tensor.Uint8, bytes, bytes)(call)
}

// LoadRows implements device.Memory.
func (d *GPU) LoadRows(dst []byte, rows *weight.Rows, staging []byte, first, end int) error {
	if w := rows.Plain(); w != nil {
		return d.Stream(dst[first*rows.Size:end*rows.Size], func(host []byte, offset int) error { return w.Read(host, first+offset/rows.Size) })
	}
	return d.Fill(dst, func(host []byte) error { return rows.Load(host, staging, first, end) })
}

// RowsPerLoad implements device.Memory. Packing scatters each row over the whole weight, so a
// packed weight is loaded in one piece.
func (*GPU) RowsPerLoad(rows *weight.Rows, bytes int) int {
	if rows.Plain() == nil {
		return rows.Count
	}
	return device.HostMemory{}.RowsPerLoad(rows, bytes)
}
