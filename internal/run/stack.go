package run

import (
	"runtime"
	"strings"
	"sync"
)

// callDepth is enough frames to get from inside ebb to the user's call.
const callDepth = 12

// A stack is the calls that led into this package.
type stack []uintptr

func capture(depth int) stack {
	calls := make([]uintptr, depth)
	return calls[:runtime.Callers(3, calls)]
}

// userFrames yields the frames that are neither ebb's nor Go's.
func (s stack) userFrames(yield func(runtime.Frame) bool) {
	frames := runtime.CallersFrames(s)
	for more := len(s) > 0; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if isUsers(frame) && !yield(frame) {
			return
		}
	}
}

func isUsers(frame runtime.Frame) bool {
	const module = "github.com/ebb/ebb"
	for _, prefix := range []string{"runtime.", module + ".", module + "/internal/", module + "/mem."} {
		if strings.HasPrefix(frame.Function, prefix) {
			return strings.HasSuffix(frame.File, "_test.go")
		}
	}
	return true
}

// userSites remembers for each program counter whether it is in the user's code, since finding out is slow.
var userSites sync.Map

// callSite returns the program counter of the user's innermost call.
func callSite() uintptr {
	var calls [callDepth]uintptr
	for _, pc := range calls[:runtime.Callers(3, calls[:])] {
		users, known := userSites.Load(pc)
		if !known {
			frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
			users, _ = userSites.LoadOrStore(pc, isUsers(frame))
		}
		if users.(bool) {
			return pc
		}
	}
	return 0
}
