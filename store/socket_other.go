//go:build !linux

package store

import "net"

// A socket has a fast path only on Linux.
type socket struct{ net.Conn }

func newSocket(conn *net.TCPConn) socket { return socket{conn} }

func (socket) tryWrite([]byte) int { return 0 }
