// Package host reports the memory use, memory limits and version of the running process.
package host

import (
	"os"
	"runtime/metrics"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Overhead is what a process needs beyond its budget: code, Go heap, stacks and cached plans.
const Overhead = 24 << 20

// FreeMemory returns the bytes that this process can still use for a budget, given its cgroup's
// limit and the machine's available memory.
func FreeMemory() int64 {
	free, known := readSize("/proc/meminfo", "MemAvailable:")
	if !known {
		free = 1 << 30
		if total, err := memlimit.FromSystem(); err == nil {
			free = int64(total / 2)
		}
	}
	if limit, err := memlimit.FromCgroup(); err == nil && limit < 1<<62 {
		free = min(free, int64(limit)-Resident())
	}
	return max(free-Overhead, free/2, 1<<20)
}

// Resident returns the process's resident bytes or, where that is unknown, those that Go has mapped.
func Resident() int64 {
	if bytes, known := readSize("/proc/self/status", "VmRSS:"); known {
		return bytes
	}
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// PeakResident returns the most bytes that the process has had resident, or 0 if the system does not report it.
func PeakResident() int64 {
	bytes, _ := readSize("/proc/self/status", "VmHWM:")
	return bytes
}

// readSize returns the bytes in a line of a file such as "VmRSS:  1234 kB".
func readSize(file, name string) (int64, bool) {
	text, err := os.ReadFile(file)
	_, rest, found := strings.Cut(string(text), name)
	number, _, _ := strings.Cut(rest, "kB")
	kib, parseErr := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	return kib << 10, err == nil && found && parseErr == nil
}
