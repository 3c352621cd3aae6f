//go:build !linux

package weight

import "io/fs"

func changeTime(fs.FileInfo) int64 { return 0 }
