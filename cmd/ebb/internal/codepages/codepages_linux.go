package codepages

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var pieceBytes = uintptr(max(16<<10, os.Getpagesize()))

// codeMappings returns the start and end of each mapping of the program's code and constants. It leaves out
// those with pages that a loader or a debugger has modified, since dropping these would lose the changes.
var codeMappings = sync.OnceValue(func() (mappings [][2]uintptr) {
	program, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/smaps")
	var from, to uintptr
	for line := range strings.Lines(string(maps)) {
		if program != "" && strings.HasSuffix(line, " "+program+"\n") {
			var access string
			if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &access); err != nil || strings.Contains(access, "w") {
				to = 0
			}
		} else if changed, found := strings.CutPrefix(line, "Anonymous:"); found && to > 0 {
			if strings.TrimSpace(changed) == "0 kB" {
				mappings = append(mappings, [2]uintptr{from, to})
			}
			to = 0
		}
	}
	return mappings
})

func advise(from, to, advice uintptr) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, advice) // it only saves memory
}

// Shed lowers resident memory by dropping the pages that hold the program's code and constants. Each stage of a command
// touches megabytes of them that are never needed again. Those that are needed are faulted back in from the page cache.
func Shed() {
	for _, m := range codeMappings() {
		advise(m[0], m[1], unix.MADV_DONTNEED)
	}
}

// On a fault, Linux maps up to megabytes of neighbouring pages, which soon makes nearly all of the program resident. It
// stops at the end of a mapping, so this divides the mappings by giving every other piece an advice of its own.
// It cannot wait for main, since the initializers of the other packages would set a small job's peak.
func init() {
	for _, m := range codeMappings() {
		for at := m[0]; at < m[1]; at += 2 * pieceBytes {
			advise(at, min(at+pieceBytes, m[1]), unix.MADV_DONTDUMP) // a core dump leaves out a program's unchanged pages anyway
		}
	}
	Shed()
}
