package timing

import (
	"context"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// bestRate calls work on all threads at once, and returns the highest amount per second of a few attempts.
func bestRate(threads int, work func(thread int) (amount int)) (rate float64) {
	const attempts, attemptTime = 8, 15 * time.Millisecond
	for range attempts {
		var all sync.WaitGroup
		amounts, began := make([]int, threads), time.Now()
		for thread := range threads {
			all.Go(func() {
				amount := 0
				for time.Since(began) < attemptTime {
					amount += work(thread)
				}
				amounts[thread] = amount
			})
		}
		all.Wait()
		total := 0
		for _, amount := range amounts {
			total += amount
		}
		rate = max(rate, float64(total)/time.Since(began).Seconds())
	}
	return rate
}

// PeakFlops returns the floating-point operations per second that the machine reaches on multiply-adds in registers.
func PeakFlops(isa *kernel.ISA, threads int) float64 {
	return bestRate(threads, func(int) int { return isa.Spin(10_000) })
}

// PeakBandwidth returns the bytes per second that the machine reads from a buffer far larger than its caches.
func PeakBandwidth(isa *kernel.ISA, threads int) (float64, error) {
	const total, row = 256 << 20, 4 << 10
	pool, err := mem.New(mem.Config{Budget: total})
	if err != nil {
		return 0, err
	}
	defer pool.Close()
	block, err := pool.Alloc(context.Background(), total, mem.Scratch)
	if err != nil {
		return 0, err
	}
	defer block.Free()
	clear(block.Bytes())
	data := tensor.As[float32](block.Bytes())
	rows := len(data) / row / threads
	return bestRate(threads, func(thread int) int {
		isa.Sum(kernel.Matrix{Data: make([]float32, 1)}, kernel.Matrix{Data: data[thread*rows*row:], Stride: row}, rows, row, 1)
		return 4 * rows * row
	}), nil
}
