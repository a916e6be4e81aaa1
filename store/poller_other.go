//go:build !linux

package store

import "net"

func (s *Server) start(listener *net.TCPListener) error { return s.startPlain(listener) }
