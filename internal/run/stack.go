package run

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// callDepth is enough frames to get from inside ebb to the user's call.
const callDepth = 16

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

// locate adds the user's line to the name of a call. A line in one of ebb's own libraries, such as
// that of a layer, serves only if the stack ends before it reaches their caller.
func (s stack) locate(call string) string {
	located := call
	for frame := range s.userFrames {
		located = fmt.Sprintf("%s at %s:%d", call, path.Base(frame.File), frame.Line)
		if !inLibrary(frame) {
			break
		}
	}
	return located
}

// inLibrary goes by the file, because a closure that is inlined gets the name of its caller's package.
func inLibrary(frame runtime.Frame) bool {
	_, thisFile, _, _ := runtime.Caller(0)
	file, inModule := strings.CutPrefix(frame.File, strings.TrimSuffix(thisFile, "internal/run/stack.go"))
	folder, _, _ := strings.Cut(path.Dir(file), "/")
	return inModule && slices.Contains([]string{".", "internal", "nn", "optim", "data", "checkpoint"}, folder) && !strings.HasSuffix(file, "_test.go")
}

func isUsers(frame runtime.Frame) bool {
	const module = "github.com/ebb/ebb"
	for _, prefix := range []string{"runtime.", "sync.", module + ".", module + "/internal/", module + "/mem."} {
		if strings.HasPrefix(frame.Function, prefix) {
			return strings.HasSuffix(frame.File, "_test.go")
		}
	}
	return true
}

// Finding the line of a program counter is slow, so sites remembers it, as 0 if it is not in the user's code.
// A line has several program counters if its function is inlined, and lines gives them one number.
var sites, lines sync.Map

// callSite returns a number for the line of the user's innermost call.
func callSite() uintptr {
	var calls [callDepth]uintptr
	for _, pc := range calls[:runtime.Callers(3, calls[:])] {
		site, known := sites.Load(pc)
		if !known {
			site = uintptr(0)
			if frame, _ := runtime.CallersFrames([]uintptr{pc}).Next(); isUsers(frame) {
				site, _ = lines.LoadOrStore(fmt.Sprint(frame.File, ":", frame.Line), pc)
			}
			sites.Store(pc, site)
		}
		if site != uintptr(0) {
			return site.(uintptr)
		}
	}
	return 0
}

// goroutine returns the number of the current goroutine, which Go gives only in a stack trace, or else 0.
// It is a hint by which admission tells that one scope is used inside another, and nothing else depends on it.
func goroutine() uint64 {
	var trace [32]byte
	number, _, _ := strings.Cut(strings.TrimPrefix(string(trace[:runtime.Stack(trace[:], false)]), "goroutine "), " ")
	id, _ := strconv.ParseUint(number, 10, 64)
	return id
}
