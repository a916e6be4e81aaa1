//go:build !linux

package poll

import (
	"runtime"
	"time"
)

func sleep(d time.Duration) { time.Sleep(d) }

// Yield offers the core to other work.
func Yield() { runtime.Gosched() }
