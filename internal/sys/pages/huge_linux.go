package pages

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// UseHuge asks for a fresh buffer to be faulted in 2 MiB at a time, which
// most systems do only on request. It is advice, so failure is harmless.
func UseHuge[T any](buf []T) {
	start := unsafe.SliceData(buf)
	if size := uintptr(cap(buf)) * unsafe.Sizeof(*start); size >= 4<<20 { // such a buffer starts on a page of its own
		_ = unix.Madvise(unsafe.Slice((*byte)(unsafe.Pointer(start)), size), unix.MADV_HUGEPAGE)
	}
}
