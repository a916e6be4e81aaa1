package store

import (
	"net"
	"syscall"
	"unsafe"
)

// A socket makes its non-blocking calls without telling the Go scheduler, which
// would otherwise wake its monitor thread for each request to an idle server.
type socket struct {
	net.Conn
	raw syscall.RawConn
}

func newSocket(conn *net.TCPConn) socket {
	raw, _ := conn.SyscallConn() // fails only for a nil conn
	return socket{conn, raw}
}

// transfer moves at most 64 KiB, since the goroutine cannot be preempted meanwhile.
func transfer(trap, fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(min(len(p), 64<<10)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

func (s socket) Read(p []byte) (n int, err error) {
	var errno syscall.Errno
	err = s.raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	if err != nil || n > 0 {
		return n, err
	}
	if errno != 0 && errno != syscall.EINTR {
		return 0, errno
	}
	return s.Conn.Read(p) // reports the end of the stream
}

// tryWrite writes as much of p as can be written without waiting.
func (s socket) tryWrite(p []byte) (n int) {
	_ = s.raw.Write(func(fd uintptr) bool {
		n, _ = transfer(syscall.SYS_WRITE, fd, p)
		return true
	})
	return n
}
