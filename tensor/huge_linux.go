package tensor

import (
	"os"
	"syscall"
	"unsafe"
)

// adviseHugePages spares a large tensor most of its page faults and TLB misses.
// It is only advice, so a refusal does not matter.
func adviseHugePages(data []byte) {
	if len(data) >= 4<<20 {
		page := uintptr(os.Getpagesize())
		_ = syscall.Madvise(data[-uintptr(unsafe.Pointer(&data[0]))%page:], syscall.MADV_HUGEPAGE)
	}
}
