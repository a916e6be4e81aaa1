package testenv

import (
	"runtime"
	"testing"
)

// Linear fails a test if four times the input takes over six times the memory. Memory
// stands in for time, since it is the same on a busy machine. prepare makes the input
// of a size, and returns the work. The test must not run beside others.
func Linear(t *testing.T, size int, prepare func(size int) (work func())) {
	t.Helper()
	allocated := func(work func()) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work()
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(prepare(size)), allocated(prepare(4*size)); large > 6*small {
		t.Errorf("size %d allocates %d bytes, and size %d allocates %d", size, small, 4*size, large)
	}
}
