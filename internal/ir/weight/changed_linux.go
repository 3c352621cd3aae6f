package weight

import (
	"io/fs"
	"syscall"
)

// changeTime returns when the file's contents or attributes last changed, which no program can set. It is 0 if that is unknown.
func changeTime(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}
