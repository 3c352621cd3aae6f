package ebb

import (
	"time"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
)

// Units of size, in bytes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
)

// Option configures a [Runtime].
type Option func(*settings.Settings)

// WithBudget limits the resident memory of all weights, tensors and scratch, in bytes.
// The default is what the cgroup or the machine has free.
func WithBudget(bytes int64) Option { return func(s *settings.Settings) { s.Budget = bytes } }

// WithThreads limits how many threads one operator uses. The default is GOMAXPROCS.
func WithThreads(n int) Option { return func(s *settings.Settings) { s.Threads = n } }

// Precision is the type in which products and convolutions multiply.
type Precision string

const (
	// PrecisionFloat32 is the default.
	PrecisionFloat32 Precision = "f32"
	// PrecisionBFloat16 rounds the operands of large layers to bfloat16, and adds their products in float32.
	// It halves the memory of those layers' weights, and is faster on processors with bfloat16 instructions.
	// Results keep about two significant digits.
	PrecisionBFloat16 Precision = "bf16"
)

// WithPrecision chooses the precision in which models run. Eager operations, and anything whose gradient
// is taken, always use float32. [New] refuses an unknown precision, and [PrecisionBFloat16] on a GPU.
func WithPrecision(p Precision) Option {
	return func(s *settings.Settings) { s.Precision = run.Precision(p) }
}

// WithWait limits how long work waits for memory. The default is 10 s, and 0 means not at all.
func WithWait(limit time.Duration) Option { return func(s *settings.Settings) { s.Wait = limit } }

// WithBatchedRelease frees released memory once that many bytes have gathered, or as soon
// as any work lacks memory. By default it is freed at once.
func WithBatchedRelease(bytes int64) Option { return func(s *settings.Settings) { s.Batch = bytes } }

// WithSynchronous makes each operation finish before it returns, for debugging.
func WithSynchronous() Option { return func(s *settings.Settings) { s.Synchronous = true } }

// WithTracking records where each tensor is made, for the leaks that [Runtime.Close] reports
// and for [Runtime.WriteMemoryProfile].
func WithTracking() Option { return func(s *settings.Settings) { s.TrackLeaks = true } }

// WithSeed chooses the random numbers of dropout. The default is 0.
func WithSeed(seed uint64) Option { return func(s *settings.Settings) { s.Seed = seed } }
