package graphfile

import "golang.org/x/sys/unix"

// useHugePages asks for a fresh buffer to be faulted in 2 MiB at a time, which
// most systems do only on request. It is advice, so failure is harmless.
func useHugePages(buf []byte) {
	if len(buf) >= 4<<20 { // such a buffer starts on a page of its own
		_ = unix.Madvise(buf, unix.MADV_HUGEPAGE)
	}
}
