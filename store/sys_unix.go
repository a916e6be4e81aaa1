//go:build unix && !aix

package store

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tryLock uses flock, as PyTorch does; an fcntl lock would not exclude it.
func tryLock(f *os.File, exclusive bool) (bool, error) {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return err == nil, err
}

func unlock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }

// pollRead reads without sleeping for up to limit. It returns 0 if nothing came,
// and leaves any error for an ordinary read to find.
func pollRead(conn net.Conn, p []byte, limit time.Duration) (n int) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Read(func(fd uintptr) bool {
		for start := time.Now(); ; {
			if n, err = unix.Read(int(fd), p); !errors.Is(err, unix.EAGAIN) || time.Since(start) > limit {
				return true
			}
		}
	})
	return max(n, 0)
}
