//go:build !noepoll

package store

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// turnTransfers bounds the reads and writes that a session makes on the leader's time.
const turnTransfers = 4

// A polledSocket belongs to its poller while it is idle, and otherwise to the
// goroutine that is giving it a turn.
type polledSocket struct {
	poller  *poller
	session *session
	fd      int
	peer    unix.RawSockaddrAny
	ready   chan struct{} // hears the events that come during a turn

	// These describe the turn.
	readable   bool // a request may have come
	handedOver bool // its goroutine is not the leader
	transfers  int

	// Guarded by poller.mu.
	events      uint32 // that it is watched for; 0 until it is first released
	idle, woken bool
}

// acceptSocket returns nil if no client is there after all.
func acceptSocket(p *poller, listener uintptr) (*polledSocket, error) {
	s := &polledSocket{poller: p, ready: make(chan struct{}, 1)}
	size := uint32(unix.SizeofSockaddrAny)
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, listener, uintptr(unsafe.Pointer(&s.peer)),
		uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	switch errno {
	case 0:
		s.fd = int(fd)
		return s, nil
	case unix.EAGAIN, unix.EINTR, unix.ECONNABORTED:
		return nil, nil
	}
	return nil, os.NewSyscallError("accept4", errno)
}

// turn serves the session until it is idle or has ended. The caller leads, and
// turn reports whether it still does.
func (s *polledSocket) turn(readable bool) (leading bool) {
	s.readable, s.handedOver, s.transfers = readable, false, 0
	idle := s.session.serve()
	leading = !s.handedOver
	if idle {
		s.release()
	}
	return leading
}

// release gives the socket to its poller.
func (s *polledSocket) release() {
	events := uint32(unix.EPOLLIN)
	s.poller.mu.Lock()
	if s.woken {
		events |= unix.EPOLLOUT
	}
	err := s.watch(events)
	s.idle = err == nil
	s.poller.mu.Unlock()
	if err != nil {
		s.abandon(err)
	}
}

// abandon ends the session outside a turn, where there is no lead to pass on.
func (s *polledSocket) abandon(cause error) {
	s.handedOver = true
	s.session.end(cause)
}

// watch needs poller.mu.
func (s *polledSocket) watch(events uint32) error {
	p, op := s.poller, unix.EPOLL_CTL_MOD
	switch {
	case p.sockets == nil:
		return net.ErrClosed
	case s.events == events:
		return nil
	case s.events == 0:
		op, p.sockets[s.fd] = unix.EPOLL_CTL_ADD, s
	}
	s.events = events
	return p.watch(op, s.fd, events)
}

// wake asks for a turn as soon as the socket can be written.
func (s *polledSocket) wake() {
	s.poller.mu.Lock()
	defer s.poller.mu.Unlock()
	s.woken = true
	if s.idle {
		_ = s.watch(unix.EPOLLIN | unix.EPOLLOUT) // fails only once the server has closed
	}
}

func (s *polledSocket) handOverLead() {
	if !s.handedOver {
		s.handedOver = true
		s.poller.running.Go(s.poller.lead)
	}
}

// transfer moves at most 64 KiB, since the goroutine cannot be preempted meanwhile.
func (s *polledSocket) transfer(trap uintptr, p []byte, flags uintptr) (int, error) {
	if s.poller.lifetime.Err() != nil {
		return 0, net.ErrClosed
	}
	s.transfers++
	if s.transfers > turnTransfers {
		s.handOverLead()
	}
	n, _, errno := unix.RawSyscall6(trap, uintptr(s.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(min(len(p), 64<<10)),
		flags, 0, 0)
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, errIdle
	}
	return 0, errno
}

// await waits for the client to move.
func (s *polledSocket) await(events uint32, deadline time.Time) error {
	s.handOverLead()
	s.poller.mu.Lock()
	err := s.watch(events)
	s.poller.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case <-s.ready:
		return nil
	case <-s.poller.lifetime.Done():
		return net.ErrClosed
	case <-time.After(time.Until(deadline)):
		return os.ErrDeadlineExceeded
	}
}

// read starts at most one batch of requests in a turn, so that clients take turns.
func (s *polledSocket) read(p []byte, deadline time.Time) (int, error) {
	if !s.readable && deadline.IsZero() {
		return 0, errIdle
	}
	for s.readable = false; ; {
		n, err := s.transfer(unix.SYS_RECVFROM, p, 0)
		if n == 0 && err == nil {
			return 0, io.EOF
		}
		if !errors.Is(err, errIdle) || deadline.IsZero() {
			return n, err
		}
		if err := s.await(unix.EPOLLIN, deadline); err != nil {
			return 0, err
		}
	}
}

func (s *polledSocket) Write(p []byte) (sent int, err error) {
	for deadline := s.poller.stallDeadline(); sent < len(p) && err == nil; {
		var n int
		if n, err = s.transfer(unix.SYS_SENDTO, p[sent:], unix.MSG_NOSIGNAL); errors.Is(err, errIdle) {
			err = s.await(unix.EPOLLOUT, deadline)
		}
		sent += n
	}
	return sent, err
}

// Close must be called once, since the descriptor is then another's to use.
func (s *polledSocket) Close() error {
	s.poller.mu.Lock()
	delete(s.poller.sockets, s.fd)
	s.poller.mu.Unlock()
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(s.fd), 0, 0)
	return nil
}

func (s *polledSocket) RemoteAddr() net.Addr {
	v4, v6 := (*unix.RawSockaddrInet4)(unsafe.Pointer(&s.peer)), (*unix.RawSockaddrInet6)(unsafe.Pointer(&s.peer))
	port := int(binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, v4.Port)))
	if v4.Family == unix.AF_INET {
		return &net.TCPAddr{IP: v4.Addr[:], Port: port}
	}
	return &net.TCPAddr{IP: v6.Addr[:], Port: port}
}
