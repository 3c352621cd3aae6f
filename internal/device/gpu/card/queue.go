package card

import (
	"cmp"
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

// Every kernel is named run, and is launched in blocks of Threads threads. It takes an array of
// Operands pointers, followed by its 32-bit parameters.
const (
	Threads  = 256
	Operands = 16
)

// Kernel returns the kernel with some source, which is compiled the first time.
func (c *Card) Kernel(source string) (driver.Handle, error) {
	made, known := c.kernels.Load(source)
	if !known {
		made, _ = c.kernels.LoadOrStore(source, sync.OnceValues(func() (driver.Handle, error) { return c.compile(source) }))
	}
	return made.(func() (driver.Handle, error))()
}

func (c *Card) compile(source string) (function driver.Handle, err error) {
	if c.config.Compiling != nil {
		c.config.Compiling(source)
	}
	cubin, err := c.machineCode(source)
	if err != nil {
		return 0, err
	}
	err = c.locked(func() error {
		var module driver.Handle
		if err := c.cuda.Check("load a kernel", c.cuda.LoadModule(&module, unsafe.Pointer(&cubin[0]))); err != nil {
			return err
		}
		c.modules = append(c.modules, module)
		return c.cuda.Check("find a kernel", c.cuda.Function(&function, module, driver.Text("run")))
	})
	return function, err
}

// Queue puts one step's work on the compute stream. After an error it does nothing.
type Queue struct {
	card *Card
	err  error
	// At is where the GPU has each of the step's operands.
	At    []driver.Address
	spans []span

	operands   [Operands]driver.Address
	parameters [2]unsafe.Pointer
	scalars    [2]float32
}

// Run queues a step that touches only the given operands. The step is ordered after any pending copies
// of them.
func (c *Card) Run(operands [][]byte, step func(*Queue)) error {
	return c.locked(func() error {
		q := &c.queue
		q.At, q.spans, q.err = q.At[:0], q.spans[:0], c.reserveConstants()
		for _, data := range operands {
			at := driver.AddressOf(data)
			if len(data) > 0 && q.err == nil && !c.Owns(data) {
				at, q.err = c.constant(data)
			}
			q.At, q.spans = append(q.At, at), append(q.spans, span{at, at + driver.Address(len(data))})
		}
		q.err = cmp.Or(q.err, c.claim(&c.compute, q.spans))
		if q.err == nil {
			step(q)
		}
		return q.err
	})
}

// Launch queues a kernel for that many threads.
func (q *Queue) Launch(kernel driver.Handle, threads int, operands *[Operands]driver.Address, parameters []int32) {
	if c := q.card; q.err == nil {
		q.operands, q.parameters = *operands, [2]unsafe.Pointer{unsafe.Pointer(&q.operands), unsafe.Pointer(&parameters[0])}
		blocks := uint32((threads + Threads - 1) / Threads)
		q.err = c.cuda.Check("start a kernel", c.cuda.Launch(kernel, blocks, 1, 1, Threads, 1, 1, 0, c.compute.handle, &q.parameters[0], nil))
	}
}

// Copy queues a copy, unless both places are the same.
func (q *Queue) Copy(dst, src driver.Address, bytes int) {
	if c := q.card; q.err == nil && dst != src {
		q.err = c.cuda.Check("copy", c.cuda.Copy(dst, src, uint64(bytes), c.compute.handle))
	}
}

// Matrices are an operand of a product, column-major unless Transposed is set.
type Matrices struct {
	Transposed bool
	// Step is the distance between columns, and Stride that between matrices.
	Step, Stride int
}

func (m Matrices) op() int32 {
	if m.Transposed {
		return driver.Transposed
	}
	return driver.NotTransposed
}

// Product is C = Alpha*A*B + Beta*C for Count sets of matrices, where C has M rows and N columns.
type Product struct {
	A, B, C        Matrices
	M, N, K, Count int
	Alpha, Beta    float32
	// Listed means that each operand is a list of its matrices' addresses.
	Listed bool
}

// Multiply queues a product.
func (q *Queue) Multiply(p *Product, atA, atB, atC driver.Address) {
	if q.err != nil {
		return
	}
	q.scalars = [2]float32{p.Alpha, p.Beta}
	blas, h, alpha, beta := &q.card.blas, q.card.products, &q.scalars[0], &q.scalars[1]
	m, n, k, count := int32(p.M), int32(p.N), int32(p.K), int32(p.Count)
	a, b, c, lda, ldb, ldc := driver.Pointer(atA), driver.Pointer(atB), driver.Pointer(atC), int32(p.A.Step), int32(p.B.Step), int32(p.C.Step)
	switch {
	case p.Listed:
		q.err = blasError(blas.MultiplyListed(h, p.A.op(), p.B.op(), m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count))
	case count == 1:
		q.err = blasError(blas.Multiply(h, p.A.op(), p.B.op(), m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))
	default:
		q.err = blasError(blas.MultiplyStrided(h, p.A.op(), p.B.op(), m, n, k, alpha, a, lda, int64(p.A.Stride), b, ldb, int64(p.B.Stride), beta, c, ldc, int64(p.C.Stride), count))
	}
}

// ErrorFlag is pinned host memory in which a kernel records that it failed, and on which value.
type ErrorFlag struct{ data []byte }

// ErrorFlag takes a cleared flag from the pool. If the pool is empty and wait is false, it reports
// false.
func (c *Card) ErrorFlag(wait bool) (v ErrorFlag, ok bool) {
	select {
	case v = <-c.errorFlags:
	default:
		if !wait {
			return v, false
		}
		v = <-c.errorFlags
	}
	clear(v.data)
	return v, true
}

// Address returns the flag's address on the GPU.
func (v ErrorFlag) Address() driver.Address { return driver.AddressOf(v.data) }

// Collect reads a flag whose kernel has run, and returns the flag to the pool.
func (c *Card) Collect(v ErrorFlag) (value int64, failed bool) {
	value, failed = int64(binary.LittleEndian.Uint64(v.data[8:])), v.data[0] != 0
	c.errorFlags <- v
	return value, failed
}
