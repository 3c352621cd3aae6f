package exec

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Fetch copies a value's elements to the host's memory, in row-major order.
func (e *Executor) Fetch(host []byte, from Value) error {
	switch {
	case len(host) == 0:
		return nil
	case from.Layout.IsRowMajor():
		return e.Device.Read(host, from.Data)
	}
	to := Value{Type: from.Type, Layout: tensor.RowMajor(from.Layout.Shape), Data: host}
	return e.Device.View(from.Data, func(data []byte) error {
		from.Data = data
		return runCopy(e.Device.Host(), new(target.Call), to, from)
	})
}

// Copy copies the elements of one value to another of the same type and shape.
func (e *Executor) Copy(to, from Value) error {
	switch {
	case from.Layout.Shape.Len() == 0:
		return nil
	case to.Layout.IsRowMajor() && from.Layout.IsRowMajor():
		return e.Device.CopyBytes(to.Data, from.Data)
	}
	f := e.newFrame(0)
	defer e.recycle(f)
	return runCopy(e.Device, &f.call, to, from)
}

func runCopy(d target.Target, c *target.Call, to, from Value) error {
	d.Begin(c)
	defer d.End(c)
	c.In, c.Out = append(c.In[:0], from.Data), append(c.Out[:0], to.Data)
	return d.Copy(from.Type, from.Layout, to.Layout)(c)
}
