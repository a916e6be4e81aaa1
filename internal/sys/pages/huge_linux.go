package pages

import (
	"runtime"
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

// Prefault has another processor fault in the first bytes of a buffer, ahead of the
// one that will write to them. It changes no byte, and does not keep the buffer alive.
func Prefault(buf []byte, size int) {
	const page = 2 << 20
	if runtime.GOMAXPROCS(0) == 1 {
		return
	}
	start := uintptr(unsafe.Pointer(unsafe.SliceData(buf)))
	end := start + uintptr(min(size, len(buf)))
	go func() {
		for at := (start + page - 1) &^ (page - 1); at+page <= end; at += page {
			if _, _, err := unix.Syscall(unix.SYS_MADVISE, at, page, unix.MADV_POPULATE_WRITE); err != 0 {
				return // it came with Linux 5.14
			}
		}
	}()
}
