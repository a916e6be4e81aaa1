package poll

import (
	"syscall"
	"time"
)

// sleep bypasses the runtime's timers, which round short sleeps up to a
// millisecond when the process is otherwise idle.
func sleep(d time.Duration) {
	t := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&t, nil) // waking early is harmless
}

// Yield offers the core to the library's threads, or to another rank's process.
// The call is raw, or the runtime would wake a thread to take the caller's place.
func Yield() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
