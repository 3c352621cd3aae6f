// Package card manages one GPU: its memory, its streams, and the ordering between the streams. It
// knows nothing about operators.
package card

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

// What a card holds besides its tensors, in bytes.
const (
	constantBytes = 2 << 20
	bufferBytes   = 2 << 20 // pinned, for one copy
	buffers       = 6
)

// workspaceBytes returns the workspace that cuBLAS recommends for a compute capability.
// With less, it has to pass over its fastest kernels on Hopper and later GPUs.
func workspaceBytes(capability int) int64 {
	if capability >= 90 {
		return 32 << 20
	}
	return 4 << 20
}

// Config describes a card.
type Config struct {
	Ordinal int
	// Folders are searched for the libraries first.
	Folders []string
	// CacheFolder, if set, keeps compiled kernels between processes.
	CacheFolder string

	// Compiling, if set, is called with each kernel's source.
	Compiling func(source string)
	// NoReuseWait lets a copy overwrite memory that kernels still use, to show that tests notice.
	NoReuseWait bool
}

// Card is an open GPU. It is safe for concurrent use.
type Card struct {
	config     Config
	cuda       driver.CUDA
	nvrtc      driver.NVRTC
	blas       driver.BLAS
	device     int32
	capability int
	context    driver.Handle
	products   driver.Handle
	undo       []func() error // Close runs these in reverse order
	closed     atomic.Bool

	memory     memory
	kernels    sync.Map // of func() (driver.Handle, error), by source
	pinned     chan *buffer
	errorFlags chan ErrorFlag

	// The lock keeps the streams' records in the order of their work.
	mu                sync.Mutex
	compute, up, down stream
	events, idle      []driver.Handle
	modules           []driver.Handle
	constants         constants
	queue             Queue
}

// Open loads the libraries and opens a GPU.
func Open(config Config) (*Card, error) {
	c := &Card{config: config}
	if err := errors.Join(driver.Load(&c.cuda, config.Folders), driver.Load(&c.blas, config.Folders)); err != nil {
		return nil, err
	}
	if err := c.find(); err != nil {
		return nil, err
	}
	if err := c.nvrtc.LoadFor(c.capability, config.Folders); err != nil {
		return nil, err
	}
	if err := c.cuda.Check("make a context", c.cuda.RetainContext(&c.context, c.device)); err != nil {
		return nil, err
	}
	if err := c.withContext(c.createResources); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Card) find() error {
	var count, major, minor, virtual int32
	if err := c.cuda.Check("start", cmp.Or(c.cuda.Init(0), c.cuda.DeviceCount(&count))); err != nil {
		return err
	}
	if n := c.config.Ordinal; n < 0 || n >= int(count) {
		return fmt.Errorf("there is no GPU %d: the driver sees %d, counted from 0", n, count)
	}
	err := c.cuda.Check("describe itself", cmp.Or(c.cuda.Device(&c.device, int32(c.config.Ordinal)), c.cuda.Attribute(&major, driver.CapabilityMajor, c.device),
		c.cuda.Attribute(&minor, driver.CapabilityMinor, c.device), c.cuda.Attribute(&virtual, driver.HasVirtualMemory, c.device)))
	c.capability = int(10*major + minor)
	if err == nil && (major < 7 || virtual == 0) {
		err = fmt.Errorf("GPU %d is too old: ebb needs compute capability 7.0 and virtual memory management", c.config.Ordinal)
	}
	return err
}

// withContext runs driver calls on a locked OS thread, because the driver's current context is per
// thread.
func (c *Card) withContext(calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.cuda.Check("enter its context", c.cuda.SetContext(c.context)); err != nil {
		return err
	}
	return calls()
}

// call is withContext for one call.
func (c *Card) call(doing string, call func() driver.Status) error {
	return c.withContext(func() error { return c.cuda.Check(doing, call()) })
}

func (c *Card) streams() [3]*stream { return [...]*stream{&c.compute, &c.up, &c.down} }

func (c *Card) createResources() error {
	for i, s := range c.streams() {
		if err := c.cuda.Check("make a stream", c.cuda.CreateStream(&s.handle, driver.StreamNonBlocking)); err != nil {
			return err
		}
		s.id, c.undo = i, append(c.undo, func() error { return c.cuda.Check("end a stream", c.cuda.DestroyStream(s.handle)) })
	}
	if err := c.queryGranularity(); err != nil {
		return err
	}
	workspace := workspaceBytes(c.capability)
	internal, err := c.Reserve(workspace + constantBytes)
	if err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return c.Release(internal) })
	if err := cmp.Or(c.Commit(internal), c.pin()); err != nil {
		return err
	}
	c.constants.device, c.constants.known, c.queue.card = driver.AddressOf(internal[workspace:]), map[string]driver.Address{}, c
	if err := blasError(c.blas.Create(&c.products)); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return blasError(c.blas.Destroy(c.products)) })
	// In this order, since setting the stream resets the workspace.
	return blasError(cmp.Or(c.blas.SetStream(c.products, c.compute.handle), c.blas.SetWorkspace(c.products, driver.Pointer(driver.AddressOf(internal)), uint64(workspace))))
}

func blasError(s driver.Status) error {
	if s != 0 {
		return fmt.Errorf("cuBLAS failed, with status %d", s)
	}
	return nil
}

// Free returns the bytes available for tensors. It holds some free memory back for kernel code and
// partly used granules.
func (c *Card) Free() int64 {
	var free, total uint64
	_ = c.call("count its memory", func() driver.Status { return c.cuda.MemoryInfo(&free, &total) }) // on an error the budget is 1 byte, so the first tensor fails
	return max(int64(free-free/16), 1)
}

// Wait waits for all the streams.
func (c *Card) Wait() error {
	if c.closed.Load() {
		return nil
	}
	return c.call("finish its work", func() (s driver.Status) {
		for _, stream := range c.streams() {
			if stream.handle != 0 {
				s = cmp.Or(s, c.cuda.AwaitStream(stream.handle))
			}
		}
		return s
	})
}

// Close drains the streams, and then frees everything. All that Reserve gave must have been released.
func (c *Card) Close() error {
	errs := []error{c.Wait()}
	c.closed.Store(true)
	errs = append(errs, c.withContext(func() error {
		for _, event := range c.events {
			errs = append(errs, c.cuda.Check("end an event", c.cuda.DestroyEvent(event)))
		}
		for _, module := range c.modules {
			errs = append(errs, c.cuda.Check("unload a kernel", c.cuda.UnloadModule(module)))
		}
		for _, undo := range slices.Backward(c.undo) {
			errs = append(errs, undo())
		}
		return nil
	}))
	return errors.Join(append(errs, c.cuda.Check("leave its context", c.cuda.ReleaseContext(c.device)))...)
}
