package card

import (
	"cmp"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

const errorFlagBytes, errorFlags = 16, 4 << 10

// A buffer is pinned host memory, which the GPU copies from and to while kernels run.
type buffer struct {
	data  []byte
	event driver.Handle // after its latest copy
}

func (c *Card) pin() error {
	const size = buffers*bufferBytes + constantBytes + errorFlags*errorFlagBytes
	var at driver.Pointer
	if err := c.cuda.Check("pin host memory", c.cuda.AllocHost(&at, size, driver.HostAllocDeviceMap)); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return c.cuda.Check("unpin host memory", c.cuda.FreeHost(at)) })
	rest := driver.Bytes(at, size)
	take := func(n int) (part []byte) {
		part, rest = rest[:n], rest[n:]
		return part
	}
	c.pinned, c.errorFlags, c.constants.host = make(chan *buffer, buffers), make(chan ErrorFlag, errorFlags), take(constantBytes)
	for range errorFlags {
		c.errorFlags <- ErrorFlag{take(errorFlagBytes)}
	}
	for range buffers {
		event, err := c.newEvent()
		if err != nil {
			return err
		}
		c.pinned <- &buffer{take(bufferBytes), event}
	}
	return nil
}

func (c *Card) await(b *buffer) error {
	return c.call("copy", func() driver.Status { return c.cuda.AwaitEvent(b.event) })
}

// pieces splits GPU memory into buffer-sized pieces, and calls do for each with an idle pinned buffer.
func (c *Card) pieces(data []byte, do func(b *buffer, host []byte, offset int, piece span) error) (err error) {
	for offset := 0; offset < len(data) && err == nil; offset += bufferBytes {
		func() {
			b, piece := <-c.pinned, data[offset:min(offset+bufferBytes, len(data))]
			defer func() { c.pinned <- b }()
			err = c.await(b)
			if err == nil {
				err = do(b, b.data[:len(piece)], offset, spanOf(piece))
			}
		}()
	}
	return err
}

// send queues a buffer's copy on a stream.
func (c *Card) send(s *stream, b *buffer, piece span, start func() driver.Status) error {
	return c.locked(func() error {
		if err := c.claim(s, []span{piece}); err != nil {
			return err
		}
		return cmp.Or(c.cuda.Check("copy", cmp.Or(start(), c.cuda.RecordEvent(b.event, s.handle))), c.mark(s))
	})
}

func pointerTo(host []byte) driver.Pointer { return driver.Pointer(driver.AddressOf(host)) }

// Stream copies to the GPU what fill writes, a piece at a time. It does not wait for the copies.
func (c *Card) Stream(dst []byte, fill func(host []byte, offset int) error) error {
	return c.pieces(dst, func(b *buffer, host []byte, offset int, piece span) error {
		if err := fill(host, offset); err != nil {
			return err
		}
		return c.send(&c.up, b, piece, func() driver.Status {
			return c.cuda.Upload(piece.from, pointerTo(host), uint64(len(host)), c.up.handle)
		})
	})
}

// Write copies to the GPU.
func (c *Card) Write(dst, src []byte) error {
	return c.Stream(dst[:len(src)], func(host []byte, offset int) error {
		copy(host, src[offset:])
		return nil
	})
}

// Read copies from the GPU, once the work that uses src is done. Src may also be the host's.
func (c *Card) Read(dst, src []byte) error {
	if !c.Owns(src) {
		copy(dst, src)
		return nil
	}
	return c.pieces(src[:min(len(src), len(dst))], func(b *buffer, host []byte, offset int, piece span) error {
		err := c.send(&c.down, b, piece, func() driver.Status {
			return c.cuda.Download(pointerTo(host), piece.from, uint64(len(host)), c.down.handle)
		})
		err = cmp.Or(err, c.await(b))
		if err == nil {
			copy(dst[offset:], host)
		}
		return err
	})
}
