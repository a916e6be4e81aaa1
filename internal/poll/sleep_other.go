//go:build !linux

package poll

import (
	"runtime"
	"time"
)

func sleep(d time.Duration) { time.Sleep(d) }

func yield() { runtime.Gosched() }
