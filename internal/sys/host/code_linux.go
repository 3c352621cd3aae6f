package host

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ShedCode unmaps the program's own code and constants, which come back from the page cache
// as they are used. The start of a program touches megabytes of them that it never needs again.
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
			if strings.TrimSpace(changed) == "0 kB" { // a loader's or a debugger's changes would be lost
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
			}
			to = 0
		}
	}
}
