//go:build !noepoll

package store

import (
	"cmp"
	"context"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Once a client has sent spinStreak requests, each within spinTime of the last, the
// poller looks for the next that long before it sleeps. Waking it takes longer than an answer.
const (
	spinStreak = 8
	spinTime   = 50 * time.Microsecond
)

// muted, as the events to watch for, lets through at most one hang-up.
const muted = unix.EPOLLONESHOT

// A poller serves every client from one goroutine, the leader, since a goroutine
// for each costs nearly as much as its few small requests do. A leader whose
// session needs longer starts a new leader, and stays with that session. For example,
// a client sends half of a large value: the leader waits for the rest, and the new
// leader serves everyone else meanwhile.
//
// Its system calls never block, so it makes them without telling the Go scheduler,
// which would wake its monitor thread for each request to an idle server.
type poller struct {
	*Server
	listener   syscall.RawConn
	listenerFD int
	epoll      syscall.RawConn // through which the leader sleeps in Go's own poller
	epollFD    int

	// These belong to the leader.
	buffer  [128]unix.EpollEvent
	pending []unix.EpollEvent
	last    *polledSocket // that had a turn
	streak  int           // of its turns that came promptly

	mu      sync.Mutex            // also guards each socket's state
	sockets map[int]*polledSocket // nil once stopped
}

func (s *Server) start(listener *net.TCPListener) error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "epoll")
	p := &poller{Server: s, epollFD: fd, sockets: map[int]*polledSocket{}}
	p.epoll, _ = file.SyscallConn() // which fail only for nil
	p.listener, _ = listener.SyscallConn()
	// Only a file that Go's poller has taken can have a deadline.
	err = cmp.Or(err, file.SetDeadline(time.Time{}))
	if err = cmp.Or(err, p.listener.Control(p.adopt), p.watchListener(unix.EPOLL_CTL_ADD, unix.EPOLLIN)); err != nil {
		_ = file.Close()
		return err
	}
	s.running.Go(p.lead)
	s.running.Add(1)
	context.AfterFunc(s.lifetime, func() {
		defer s.running.Done()
		p.stop()
		_ = file.Close()
	})
	return nil
}

// adopt sets, on the listener, the options that connections inherit. None is essential.
func (p *poller) adopt(fd uintptr) {
	p.listenerFD = int(fd)
	const probeSeconds = 15 // as package net has it
	for _, o := range [][3]int{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1}, // a client comes with its first request
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, probeSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, probeSeconds},
	} {
		_ = unix.SetsockoptInt(int(fd), o[0], o[1], o[2])
	}
}

// watch needs p.mu, and a poller that has not stopped.
func (p *poller) watch(op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl",
		unix.EpollCtl(p.epollFD, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}

func (p *poller) watchListener(op int, events uint32) error {
	err := net.ErrClosed
	_ = p.listener.Control(func(fd uintptr) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.sockets != nil {
			err = p.watch(op, int(fd), events)
		}
	})
	return err
}

// lead handles events until this goroutine has handed over the lead, or the server closes.
func (p *poller) lead() {
	for leading := true; leading; {
		if len(p.pending) == 0 && p.await() != nil {
			return
		}
		event := p.pending[0]
		p.pending = p.pending[1:]
		if int(event.Fd) == p.listenerFD {
			_ = p.listener.Control(p.accept) // fails only once the server has closed
		} else if s := p.claim(int(event.Fd)); s != nil {
			leading = s.turn(event.Events&^unix.EPOLLOUT != 0)
		}
	}
}

// await fetches some events.
func (p *poller) await() error {
	start, spin := time.Now(), p.streak > spinStreak && runtime.GOMAXPROCS(0) > 1
	err := p.epoll.Read(func(fd uintptr) bool {
		for p.fetch(fd); len(p.pending) == 0 && spin && time.Since(start) < spinTime; {
			p.fetch(fd)
		}
		return len(p.pending) > 0
	})
	if time.Since(start) > spinTime {
		p.streak = 0
	}
	return err
}

func (p *poller) fetch(epoll uintptr) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&p.buffer)),
		uintptr(len(p.buffer)), 0, 0, 0)
	if errno == 0 {
		p.pending = p.buffer[:n]
	}
}

// claim returns the socket that an event is for, unless a goroutine has it already.
// An event may be stale, which costs its socket one attempt to read or write.
func (p *poller) claim(fd int) *polledSocket {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sockets[fd]
	if s == nil {
		return nil
	}
	if !s.idle {
		_ = s.watch(muted)
		select {
		case s.ready <- struct{}{}:
		default:
		}
		return nil
	}
	p.streak++
	if s != p.last {
		p.last, p.streak = s, 0
	}
	s.idle, s.woken = false, false
	return s
}

// accept admits some new clients. Each has a turn at once, which gives a deadline
// to one that sends nothing.
func (p *poller) accept(listener uintptr) {
	for range len(p.buffer) {
		s, err := acceptSocket(p, listener)
		if err != nil {
			_ = p.watchListener(unix.EPOLL_CTL_MOD, muted)
			p.running.Go(func() {
				if p.pauseAccepting(err) {
					_ = p.watchListener(unix.EPOLL_CTL_MOD, unix.EPOLLIN)
				}
			})
		}
		if s == nil {
			return
		}
		s.session = p.admit(s)
		if s.session != nil {
			p.pending = append(p.pending, unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.fd)})
			s.release()
		}
	}
}

// stop ends the idle sessions. The others end when they next read, write or go idle.
func (p *poller) stop() {
	var idle []*polledSocket
	p.mu.Lock()
	for _, s := range p.sockets {
		if s.idle {
			idle = append(idle, s)
		}
	}
	p.sockets = nil
	p.mu.Unlock()
	for _, s := range idle {
		s.abandon(nil)
	}
}
