package ranks

import (
	"syscall"
	"time"
)

// pause asks the kernel directly, because an idle Go program sleeps for at least a millisecond,
// which is many times the latency of a message. Tests replace it.
var pause = func(d time.Duration) {
	_ = syscall.Nanosleep(new(syscall.NsecToTimespec(int64(d))), nil) // a signal only ends it early
}
