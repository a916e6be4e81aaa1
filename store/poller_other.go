//go:build !linux || noepoll

package store

import "net"

// The tag noepoll builds this on Linux too, for `make bench-store` to show what epoll gains.
func (s *Server) start(listener *net.TCPListener) error { return s.startPlain(listener) }
