package host

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ShedCode lowers resident memory by dropping the pages that hold the program's code and constants.
// Starting a program touches megabytes of them that are never needed again. Those that are needed
// are faulted back in from the page cache.
func ShedCode() {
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
			if strings.TrimSpace(changed) == "0 kB" { // dropping pages that a loader or debugger has modified would lose the changes
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
			}
			to = 0
		}
	}
}
