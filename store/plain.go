package store

import (
	"context"
	"net"
	"time"
)

// startPlain serves each client from a goroutine of its own, as any system can.
func (s *Server) startPlain(listener *net.TCPListener) error {
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				s.running.Go(func() { s.servePlain(conn) })
			case !s.pauseAccepting(err):
				return
			}
		}
	})
	return nil
}

func (s *Server) servePlain(conn net.Conn) {
	defer context.AfterFunc(s.lifetime, func() { _ = conn.Close() })()
	link := &plainSocket{Conn: conn, server: s}
	link.session = s.admit(link)
	if link.session != nil {
		link.session.serve()
	}
}

// A plainSocket blocks, and so is never idle.
type plainSocket struct {
	net.Conn
	server  *Server
	session *session
}

func (s *plainSocket) read(p []byte, deadline time.Time) (int, error) {
	_ = s.SetReadDeadline(deadline)
	return s.Read(p)
}

func (s *plainSocket) Write(p []byte) (int, error) {
	_ = s.SetWriteDeadline(s.server.stallDeadline())
	return s.Conn.Write(p)
}

func (s *plainSocket) wake() {
	s.server.running.Go(func() {
		if s.session.flush() != nil {
			_ = s.Close()
		}
	})
}
