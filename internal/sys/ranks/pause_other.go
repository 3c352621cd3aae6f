//go:build !linux

package ranks

import "time"

var pause = time.Sleep
