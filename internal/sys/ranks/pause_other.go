//go:build !linux

package ranks

import "time"

func pause(d time.Duration) { time.Sleep(d) }
